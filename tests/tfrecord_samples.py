"""TFRecords as TensorFlow's own writer makes them."""

import io

import numpy as np
import tensorflow as tf
from PIL import Image


def encoded(pixels, kind="PNG"):
    output = io.BytesIO()
    Image.fromarray(pixels).save(output, kind)
    return output.getvalue()


def frames(count, seed=0, kind="JPEG"):
    random = np.random.default_rng(seed)
    return [encoded(random.integers(0, 256, (16, 24, 3), np.uint8), kind) for _ in range(count)]


def feature(value):
    values = [each.encode() if isinstance(each, str) else each for each in np.array(value, object, ndmin=1)]
    if values and isinstance(values[0], float):
        return tf.train.Feature(float_list={"value": values})
    return tf.train.Feature(
        **{"int64_list" if values and isinstance(values[0], int) else "bytes_list": {"value": values}}
    )


def example(cells, sequences=None):
    """Returns an Example, or with `sequences` of steps a SequenceExample. A cell that is None is left out."""
    features = {"feature": {key: feature(value) for key, value in cells.items() if value is not None}}
    if sequences is None:
        return tf.train.Example(features=features).SerializeToString()
    lists = {key: {"feature": list(map(feature, steps))} for key, steps in sequences.items()}
    return tf.train.SequenceExample(context=features, feature_lists={"feature_list": lists}).SerializeToString()


def write_records(path, records, compression=""):
    """Takes dicts, or records that are serialised already."""
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(example(record) if isinstance(record, dict) else record)
    return path


def prepare_tfds(data_dir, features, splits):
    """Uses TFDS's own writer, which unlike a builder asks no bucket about the data set. Shards have two records."""
    import tensorflow_datasets as tfds

    folder = data_dir / "pets" / "1.0.0"
    folder.mkdir(parents=True)
    identity = tfds.core.DatasetIdentity("pets", tfds.core.Version("1.0.0"), str(folder), "pets")
    info = tfds.core.DatasetInfo(builder=identity, features=tfds.features.FeaturesDict(features))
    writer = tfds.core.SequentialWriter(info, 2)
    writer.initialize_splits(list(splits))
    writer.add_examples(splits)
    writer.close_all()
    return folder
