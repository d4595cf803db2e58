"""Each family's training recipe, from files to batch, against `tests/tasks/spec.py`.

The inputs are lossless noise, so only the right frame, crop and flip can match. A random choice is read from the batch,
or found by trying all that the original can make.
"""

import itertools
import json

import av
import numpy as np
import pycocotools.mask
import pytest
from PIL import Image

import mmpre
from tests.tasks import spec

# Levels in 0..255 that went through a few operations in float32.
FLOAT_LEVELS = 0.01


def noise(seed, *shape):
    return np.random.RandomState(seed).randint(256, size=(*shape, 3)).astype(np.uint8)


def write_frames(folder, frames):
    folder.mkdir()
    for number, frame in enumerate(frames, 1):
        Image.fromarray(frame).save(folder / f"img_{number:05}.png")


def train(recipe, folder, rows, *bindings, epochs=1):
    """Returns the batches. Each holds all rows."""
    (folder / "rows.json").write_text(json.dumps(rows))
    size = len(rows["images"] if isinstance(rows, dict) else rows)
    options = {"batch_size": size, "epochs": epochs, "seed": 1, "on_error": "raise", "bindings": bindings}
    return list(mmpre.load(recipe, "train", manifest=folder / "rows.json", **options))


def slots(batches):
    return [
        {key: value[slot] for key, value in batch.items()} for batch in batches for slot in range(len(batch["row"]))
    ]


def closest(found, candidates):
    """Returns the key of the candidate that is nearest to `found` in most of its values."""
    return min(candidates, key=lambda key: np.quantile(np.abs(candidates[key] - found), 0.6))


def assert_close(found, expected, tolerance):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, atol=tolerance, rtol=0)


def test_av_sync(tmp_path):
    frames, samples = noise(0, 250, 12, 16), np.random.RandomState(0).uniform(-0.5, 0.5, 160000).astype(np.float32)
    with av.open(tmp_path / "clip.mov", "w") as file:
        video, audio = file.add_stream("png", rate=25), file.add_stream("pcm_f32le", rate=16000, layout="mono")
        video.pix_fmt, video.height, video.width = "rgb24", 12, 16
        for frame in frames:
            file.mux(video.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        whole = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        whole.sample_rate, whole.pts = 16000, 0
        file.mux([*video.encode(None), *audio.encode(whole), *audio.encode(None)])
    crops = set()
    for found in slots(train("av_sync", tmp_path, [{"path": "clip.mov"}], "SHORT_SIDE=12", "CROP_SIZE=8", epochs=5)):
        offset = round(-2 + 0.2 * int(found["offset_class"]), 2)
        assert found["offset_seconds"] == offset and abs(found["jitter_samples"]) <= 800
        window_frame = round(found["video_start_seconds"] * 25)
        window_sample = max(0, int((window_frame / 25 + offset) * 16000)) + found["jitter_samples"]
        slack = found["segment_first_frames"][0] - window_frame
        assert 0 <= slack <= 125 - 120
        clip = frames[window_frame + slack + 8 * np.arange(14)[:, None] + np.arange(16)]
        clip = (clip.astype(np.float16) / 255 - np.float16(0.5)) / np.float16(0.5)
        choices = itertools.product(range(5), range(9), (1, -1))
        views = {(y, x, way): clip[:, :, y : y + 8, x : x + 8][:, :, :, ::way] for y, x, way in choices}
        pixels = np.moveaxis(found["video"], 2, -1)
        crop = closest(pixels[0, 0], {key: view[0, 0] for key, view in views.items()})
        np.testing.assert_array_equal(pixels, views[crop], strict=True)
        crops.add(crop)
        starts = window_sample + int(slack / 25 * 16000) + 5120 * np.arange(14)
        # A float32 transform against a float64 one, after a logarithm that enlarges the error of faint bands.
        assert_close(found["audio"][:, 0], [spec.log_mel(samples[start:][:10240]) for start in starts], 1e-4)
    assert all(len(set(values)) > 1 for values in zip(*crops, strict=True))


LENGTH, HEIGHT, WIDTH, SIZE = 13, 24, 32, 20
# RandAugment has two layers of a fixed magnitude, so that all its choices can be tried.
SMALL = ("FRAMES = 3", f"CROP_SIZE = {SIZE}", "NUM_CLASSES = 5", "rand_augment_frames.config = 'rand-m7-n2-inc1'")
UNMIXED = "recipe.batch = [@flatten_repeats]"


def kinetics(folder, videos, *bindings):
    for number, frames in enumerate(videos):
        write_frames(folder / str(number), frames)
    rows = [{"path": str(number), "label": number + 1} for number in range(len(videos))]
    return train("kinetics", folder, rows, *SMALL, *bindings, epochs=6)


@pytest.fixture(scope="module")
def videos():
    return noise(0, 2, LENGTH, HEIGHT, WIDTH) // 4 * 3 + 20


@pytest.fixture(scope="module")
def unmixed(tmp_path_factory, videos):
    return kinetics(tmp_path_factory.mktemp("unmixed"), videos, UNMIXED)


@pytest.fixture(scope="module")
def plans(tmp_path_factory):
    """Each clip's frames, rows, columns and direction, read from videos whose pixels are their own (t, y, x)."""
    places = np.moveaxis(np.indices((LENGTH, HEIGHT, WIDTH), np.uint8), 0, -1)
    bare = (UNMIXED, "recipe.tensor = [@finish_crops]")

    def span(ramp):
        side = round(abs(ramp[-4] - ramp[3]) / (SIZE - 7) * SIZE)
        start = round(ramp.mean() - (side - 1) / 2)
        return slice(start, start + side)

    plans = []
    for found in slots(kinetics(tmp_path_factory.mktemp("places"), [places] * 2, *bare)):
        t, y, x = np.moveaxis(spec.to_levels(np.moveaxis(found["video"], 0, -1), spec.IMAGENET), -1, 0)
        way = 1 if x[0, 0, 0] < x[0, 0, -1] else -1
        plans.append((t[:, 0, 0].round().astype(int), span(y[0, :, 0]), span(x[0, 0]), way))
    return plans


def test_kinetics_frames_and_crops_are_the_originals(plans):
    for slot, (numbers, rows, columns, _) in enumerate(plans):
        assert all(4 * i <= number <= 4 * (i + 1) for i, number in enumerate(numbers))
        assert numbers.tolist() == plans[slot - slot % 2][0].tolist()  # A video's two repeats share their frames.
        height, width = rows.stop - rows.start, columns.stop - columns.start  # Each was rounded.
        assert (height + 0.5) * (width + 0.5) >= 0.08 * HEIGHT * WIDTH
        assert (width + 0.5) / (height - 0.5) >= 0.75 and (width - 0.5) / (height + 0.5) <= 1.3333
    assert {way for *_, way in plans} == {1, -1}


def test_kinetics_each_clip_is_augmented_cropped_flipped_and_erased(videos, plans, unmixed):
    operations, used, erased = spec.rand_augment_operations(0.7), set(), []
    for found, (numbers, rows, columns, way) in zip(slots(unmixed), plans, strict=True):
        frames = [Image.fromarray(frame) for frame in videos[found["row"]][numbers]]

        def finish(images, rows=rows, columns=columns, way=way):
            return spec.bilinear(np.stack(images)[:, rows, columns], SIZE)[:, :, ::way]

        normalized = np.moveaxis(found["video"], 0, -1)
        levels = spec.to_levels(normalized, spec.IMAGENET)
        once = {name: operation(frames[0]) for name, operation in operations.items()}
        pairs = list(itertools.product(operations, repeat=2))
        errors = np.abs(finish([operations[second](once[first]) for first, second in pairs]) - levels[0])
        first, second = pairs[np.minimum(errors, 8).mean(axis=(1, 2, 3)).argmin()]
        used |= {first, second}
        expected = finish([operations[second](operations[first](frame)) for frame in frames])
        # Each operation is within a level of Pillow's, and the second can enlarge the first one's error.
        wrong = np.abs(levels - expected).max(axis=(0, 3)) > 3
        if wrong.any():
            box = np.ix_(wrong.any(axis=1), wrong.any(axis=0))
            assert wrong[box].all() and 0.015 < wrong.mean() < 0.37
            erased += [normalized[:, wrong].ravel()]
    fill = np.concatenate(erased)
    assert len(used) > 8 and 2 <= len(erased) <= 12
    assert abs(fill.mean()) < 0.1 and abs(fill.std() - 1) < 0.1  # Standard normal, by over a thousand values.


def test_kinetics_clips_and_targets_are_mixed_alike(tmp_path, videos, unmixed):
    methods = set()
    for batch, before in zip(kinetics(tmp_path, videos), unmixed, strict=True):
        own, smooth = before["video"], np.eye(5)[before["row"] + 1] * 0.9 + 0.1 / 5
        share = (batch["target"][0, before["row"][0] + 1] - 0.1 / 5) / 0.9
        assert_close(batch["target"], share * smooth + (1 - share) * smooth[::-1], 1e-6)
        changed = (batch["video"] != own).any(axis=(0, 1, 2))
        if changed.all():
            methods.add("mixup")
            assert_close(batch["video"], share * own + (1 - share) * own[::-1], 1e-5)
        else:
            methods.add("cutmix")
            box = np.outer(changed.any(axis=1), changed.any(axis=0))
            np.testing.assert_array_equal(batch["video"], np.where(box, own[::-1], own))
            assert_close(share, 1 - box.mean(), 1e-6)
    assert methods == {"mixup", "cutmix"}


@pytest.mark.parametrize(
    ("recipe", "bindings", "offsets", "last_start", "tubelet", "patch"),
    [("videomae", ["FRAMES = 4"], [0, 5, 10, 15], 24 - 16 - 1, 2, 16), ("cwm", [], [0, 4, 8], 24 - 12, 1, 8)],
)
def test_masked_video(tmp_path, recipe, bindings, offsets, last_start, tubelet, patch):
    frames, size, boxes = noise(0, 24, 60, 85), 48, set()
    write_frames(tmp_path / "clip", frames)
    resized = [Image.fromarray(frame).resize((68, size), Image.BILINEAR) for frame in frames]

    def crop(number, box):
        return np.asarray(resized[number].crop(box).resize((size, size), Image.BILINEAR), float)

    choices = itertools.product(range(last_start + 1), spec.multiscale_boxes(size, 68, size))
    first_rows = {choice: crop(*choice)[0] for choice in choices}
    for found in slots(train(recipe, tmp_path, [{"path": "clip"}], f"CROP_SIZE = {size}", *bindings, epochs=4)):
        levels = spec.to_levels(np.moveaxis(found["video"], 0, -1), spec.IMAGENET)
        start, box = closest(levels[0, 0], first_rows)
        boxes.add(box)
        clip = np.stack([crop(start + offset, box) for offset in offsets])
        assert_close(levels, clip, FLOAT_LEVELS)
        hidden = found["mask"].reshape(-1, (size // patch) ** 2)
        assert hidden[-1].sum() == int(0.9 * hidden.shape[1])
        assert (hidden[:-1] == (hidden[-1] if recipe == "videomae" else False)).all()
        targets = spec.patchify(clip / 255, tubelet, patch)[found["mask"]]
        if recipe == "videomae":
            targets = (targets - targets.mean(1, keepdims=True)) / (targets.std(1, ddof=1, keepdims=True) + 1e-6)
        assert_close(found["targets"], targets.reshape(len(targets), -1), 1e-4)  # Sums of 512 values in float32.
    assert len(boxes) > 1


def test_molmo(tmp_path):
    tokenizer, length, most_crops = mmpre.ops.write_byte_tokenizer(str(tmp_path / "bytes.json")), 256, 5
    vocabulary, images = mmpre.ops.build_vocabulary(tokenizer), [noise(0, 70, 101), noise(1, 66, 30)]
    special, answers = vocabulary.image_token_ids, [["A dog."], ["Red.", "It is red."]]
    for number, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    rows = [{"path": "0.png", "question": "What?", "answer": "A dog."}]
    rows += [{"path": "1.png", "question": "What?", "answer": answers[1], "weight": 0.5}]
    layout = {"crop_size": 48, "patch_size": 4, "margins": (2, 2), "max_crops": most_crops - 1}
    bindings = [f"TOKENIZER = {tokenizer!r}", f"SEQUENCE_LENGTH = {length}"]
    bindings += [f"crop_layout.{name} = {value}" for name, value in layout.items()]

    def padded(values, count):
        return np.concatenate([values, np.full((count - len(values), *np.shape(values)[1:]), -1)])

    for found in slots(train("molmo", tmp_path, rows, *bindings)):
        row = found["row"]
        crops, grids = spec.molmo_crops(images[row], crop=48, patch=4, margin=2, max_crops=most_crops - 1)
        tokens, places = [], np.full(len(crops) * 36, -100)
        for grid in grids:
            tokens += [special.start]
            for cells in grid:
                places[cells] = 1 + len(tokens) + np.arange(len(cells))  # The inputs begin with BOS.
                tokens += [special.patch] * len(cells) + [special.column]
            tokens += [special.end]
        *prompt, last = vocabulary.encode(" User: What? Assistant:")
        tokens += prompt
        shared = len(answers[row]) > 1
        losses, parts = [0] * len(tokens), [10000 * shared] * len(tokens)
        for number, answer in enumerate(answers[row], 1):
            ids = [*vocabulary.encode(f" {answer}"), vocabulary.eos_id]
            tokens += [last, *ids]
            losses += [0] + [rows[row].get("weight", 1)] * len(ids)
            parts += [number * shared] * (1 + len(ids))
        parts = padded([parts[0], *parts], length)
        positions = [(parts[:place] >= parts[place]).sum() for place in range(len(tokens))]
        assert_close(found["target_tokens"], padded(tokens, length), 0)
        assert_close(found["input_tokens"], padded([vocabulary.bos_id, *tokens], length), 0)
        assert_close(found["loss_masks"], padded(losses, length), 0)
        assert_close(found["subsegment_ids"], parts, 0)
        assert_close(found["position_ids"][: len(tokens)], positions, 0)
        assert_close(found["image_input_idx"], padded(places.reshape(-1, 36), most_crops), 0)
        patches = spec.patchify(crops, 1, 4).reshape(len(crops), 144, 16, 4)
        assert_close(found["image_masks"], padded(patches[1:, ..., 3].mean(axis=-1), most_crops), 1e-6)
        pixels = spec.normalize(patches[..., :3], spec.CLIP).reshape(len(crops), 144, 48)
        assert_close(found["images"], padded(pixels, most_crops), FLOAT_LEVELS / 255 / min(spec.CLIP[1]))


def rasterize(polygon, height, width):
    return pycocotools.mask.decode(pycocotools.mask.frPyObjects([polygon], height, width))[..., 0]


def test_image_boxes(tmp_path):
    (height, width), size, cut = (90, 130), 96, set()
    image, boxes = noise(0, height, width), np.array([[5, 4, 25, 30], [30, 50, 85, 120]])
    polygons = [[x, y, right, y, x, bottom] for y, x, bottom, right in boxes.tolist()]
    Image.fromarray(image).save(tmp_path / "image.png")
    document = {
        "categories": [{"id": 9, "name": "b"}, {"id": 4, "name": "a"}],
        "images": [{"id": 1, "file_name": "image.png", "height": height, "width": width}],
        "annotations": [
            {"id": n, "image_id": 1, "category_id": (9, 4)[n], "bbox": [x, y, right - x, bottom - y]}
            | {"segmentation": [polygons[n]]}
            for n, (y, x, bottom, right) in enumerate(boxes.tolist())
        ],
    }
    for found in slots(train("image_boxes", tmp_path, document, f"IMAGE_SIZE = {size}", "MAX_OBJECTS = 2", epochs=8)):
        scale, (y, x, h, w) = 1 / found["image_info"][2], found["image_info"][7:].astype(int)
        assert 64 / height - 1e-6 <= scale <= 2 * size / width
        assert_close([h, w], [height * scale - 0.5, width * scale - 0.5], 0.501)  # They are truncated.
        assert 0 <= y <= max(0, h - size) and 0 <= x <= max(0, w - size)
        cut.add(bool(x))

        def place(pixels, y=y, x=x):
            return spec.centered(pixels[y : y + size, x : x + size], size, size)

        assert_close(spec.to_levels(found["image"], spec.CLIP), place(spec.antialiased(image, h, w)), FLOAT_LEVELS)
        assert_close(found["image_mask"], place(np.ones((h, w))), 0)
        shift = np.maximum(0, (size - np.array([h, w])) // 2) - [y, x]
        moved = np.clip(boxes * scale + np.tile(shift, 2), 0, size)
        kept = np.flatnonzero((moved[:, 2:] > moved[:, :2]).all(axis=1))
        assert found["object_valid"].sum() == len(kept)
        assert_close(found["boxes"][: len(kept)], moved[kept], 1e-4)
        assert_close(found["labels"][: len(kept)], 1 - kept, 0)
        for mask, number in zip(found["masks"], kept, strict=False):
            whole = place(spec.nearest(rasterize(polygons[number], height, width), h, w))
            assert_close(mask, spec.nearest(whole, size // 4, size // 4), 0)
    assert cut == {True, False}


def test_refcoco(tmp_path):
    images, size, seen = [noise(0, 31, 50), noise(1, 90, 67)], 48, set()
    polygon = [3, 4, 28, 9, 12, 27]
    (tmp_path / "merges.txt").write_text("t h\nth e</w>\n")
    # Byte b has the id b - 33, or 256 more at a word's end. Then come the two merges, the start and the end.
    sentences = {"The cat": (514, 513, 66, 64, 339, 515), "a": (514, 320, 515)}
    for number, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    rows = [{"path": f"{number}.png", "sentence": list(sentences), "segmentation": [polygon]} for number in range(2)]
    bindings = (f"TOKENIZER = {'clip-' + str(tmp_path / 'merges.txt')!r}", f"IMAGE_SIZE = {size}")
    for found in slots(train("refcoco", tmp_path, rows, *bindings, epochs=4)):
        image = images[found["row"]]
        levels = spec.to_levels(np.moveaxis(found["image"], 0, -1), spec.CLIP)
        error = np.abs(levels - spec.letterbox(image, size, cubic=True, outside=(123, 117, 104)))
        mask = spec.letterbox(255 * rasterize(polygon, *image.shape[:2])[..., None], size, cubic=False, outside=0)
        # A value close to half a level may round either way.
        assert error.max() < 1 + FLOAT_LEVELS and error.mean() < 0.05
        assert_close(found["mask"] * 255, mask[..., 0], 1 + FLOAT_LEVELS)
        assert found["tokens"].shape == (17,) and not found["tokens"][~found["token_mask"]].any()
        seen.add(tuple(found["tokens"][found["token_mask"]].tolist()))
    assert seen == set(sentences.values())
