"""The data that the manual's examples name: a few tiny files for each kind."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.io.wavfile
from PIL import Image

from mmpre.media.synthetic import write_video

_CLASSES = ("cat", "dog") * 4
_HEIGHT, _WIDTH = 36, 48


def write(folder):
    random = np.random.default_rng(0)
    pixels = random.integers(0, 256, (_HEIGHT, _WIDTH, 3), np.uint8)
    audio = random.uniform(-0.3, 0.3, 8 * 16000)
    write_video(folder / "clip.mp4", (np.roll(pixels, shift, 1) for shift in range(8 * 25)), audio=audio)
    Image.fromarray(pixels).save(folder / "photo.jpg")
    Image.fromarray(pixels[..., 0] > 127).save(folder / "mask.png")
    scipy.io.wavfile.write(wav := io.BytesIO(), 16000, (audio[:16000] * 32767).astype(np.int16))
    clip, photo = (folder / "clip.mp4").read_bytes(), (folder / "photo.jpg").read_bytes()
    videos = _by_class(folder, "videos", "mp4", clip)
    photos = _by_class(folder, "photos", "jpg", photo)
    sounds = _by_class(folder, "sounds", "wav", wav.getvalue())

    (folder / "classes.txt").write_text("cat\ndog\n")
    _write_csv(folder / "clips.csv", "path,label,caption", [f"{path},{label},A {label}." for path, label in videos[:4]])
    _write_csv(folder / "sounds.csv", "path,label", [f"{path},{label}" for path, label in sounds])
    _write_csv(folder / "speech.csv", "path,text", [f"{path},a {label}" for path, label in sounds])
    _write_lines(folder / "captions.jsonl", [{"path": path, "caption": f"A {label}."} for path, label in photos])
    _write_lines(folder / "referring.jsonl", [{"path": path, "mask": "mask.png", "sentence": x} for path, x in photos])
    chats = [_chat("video", *row) for row in videos[:2]] + [_chat("image", *row) for row in photos[:2]]
    (folder / "chats.json").write_text(json.dumps(chats))
    (folder / "instances.json").write_text(json.dumps(_instances(photos)))
    (folder / "shards").mkdir()
    table = pa.table({"video": [{"bytes": clip, "path": "a.mp4"}], "label": [0]})
    pq.write_table(table, folder / "shards/train-00000-of-00001.parquet")


def _by_class(folder, name, suffix, content):
    rows = [(f"{name}/{label}/{number // 2}.{suffix}", label) for number, label in enumerate(_CLASSES)]
    for path, _ in rows:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    return rows


def _write_csv(path, header, lines):
    path.write_text("".join(f"{line}\n" for line in [header, *lines]))


def _write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def _chat(modality, path, label):
    turns = [{"from": "human", "value": f"<{modality}>What is it?"}, {"from": "gpt", "value": f"A {label}."}]
    return {modality: path, "conversations": turns}


def _instances(photos):
    size = {"height": _HEIGHT, "width": _WIDTH}
    box = {"category_id": 1, "bbox": [4, 4, 20, 20], "segmentation": [[4, 4, 24, 4, 24, 24]]}
    return {
        "categories": [{"id": 1, "name": "cat"}],
        "images": [{"id": number, "file_name": path, **size} for number, (path, _) in enumerate(photos)],
        "annotations": [{"id": number, "image_id": number, **box} for number in range(len(photos))],
    }
