import json

import gin
import numpy as np
import pytest
import seqio
from PIL import Image

import mmpre
from mmpre import catalog
from mmpre.metrics.classification import accuracy
from mmpre.tasks.av_sync.metrics import offset_accuracy
from mmpre.tasks.vision_language import MolmoFeatureConverter
from tests.pipeline.adapters.conftest import TINY_KINETICS


def evaluate(name, converter=None, *, split="validation", target="targets", **model):
    converter = converter or mmpre.preprocessors.RecipeFeatureConverter()
    evaluator = seqio.Evaluator(name, converter, split, target_field_name=target)
    functions = {
        key: lambda dataset, each=each: [(number, each(x)) for number, x in dataset.as_numpy_iterator()]
        for key, each in model.items()
    }
    return evaluator.evaluate(compute_metrics=True, **functions)[0].result()[name]


def test_every_built_in_task_has_metrics():
    tasks = [seqio.get_mixture_or_task(name) for name in catalog.built_in()]
    assert seqio.evaluation.get_valid_eval_tasks(tasks, "validation") == tasks


def test_classification(clips, global_gin):
    gin.parse_config([*TINY_KINETICS, f"MANIFEST = '{clips}'"])
    scores = evaluate("kinetics", score_fn=lambda x: np.eye(2)[x["label"] if x["row"] else 1 - x["label"]])
    assert scores == {"top1": 75, "top5": 100}
    assert "label" in seqio.get_mixture_or_task("kinetics").output_features  # Or a Mixture would drop it.


def test_referring_segmentation(tmp_path, global_gin):
    mask = np.zeros((32, 32), np.uint8)
    mask[:, :16] = 255
    Image.fromarray(mask).save(tmp_path / "mask.png")
    (tmp_path / "rows.jsonl").write_text(json.dumps({"path": "mask.png", "mask": "mask.png", "sentences": ["left"]}))
    tokenizer = mmpre.ops.write_byte_tokenizer(str(tmp_path / "bytes.json"))
    gin.parse_config(["IMAGE_SIZE = 32", f"TOKENIZER = '{tokenizer}'", f"MANIFEST = '{tmp_path / 'rows.jsonl'}'"])
    assert evaluate("refcoco", score_fn=lambda _: np.full((32, 32), 9.0))["iou"] == pytest.approx(0.5)
    assert seqio.get_mixture_or_task("refcoco").output_features["tokens"].vocabulary.decode([78]) == "l"


def test_predictions_are_decoded_and_postprocessed(captions, global_gin):
    gin.parse_config(captions)
    mmpre.register_task(
        "molmo_scored",
        catalog.FOLDER / "molmo.gin",
        metric_fns=[lambda targets, predictions: {"pairs": list(zip(targets, predictions, strict=True))[:2]}],
        postprocess_fn=lambda text, example, is_target: text.split()[-1],
    )
    vocabulary = seqio.get_mixture_or_task("molmo_scored").output_features["target_tokens"].vocabulary
    scores = evaluate("molmo_scored", MolmoFeatureConverter(), predict_fn=lambda _: vocabulary.encode("say n1"))
    assert scores == {"pairs": [("n0", "n1"), ("n1", "n1")]}


def test_the_families_other_scores():
    logits = np.eye(8)[[3, 4, 7]]
    assert offset_accuracy([3, 3, 6], logits) == pytest.approx({"top1": 100 / 3, "top5": 200 / 3, "top1_within_1": 100})
    assert accuracy([[1.0, 1.0, 0.0], [1.0, 0.0, 0.0]], np.eye(3)[[1, 1]]) == {"top1": 50, "mAP": 75}
    assert accuracy([0.5, 2.0], [[0.5], [0.0]]) == {"mse": 2}
