"""With real weights: ViT and ResNet give the same top class for COCO's images, and SigLIP ranks captions the same."""

from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

import mmpre.torch
from mmpre.tasks.image_encoders.captions import read_captions


def _batch(name: str, manifest: Path, size: int) -> dict[str, Any]:
    (batch,) = mmpre.torch.loader(f"hf:{name}", "validation", manifest=manifest, batch_size=size + 1, workers=0)
    return mmpre.torch.model_inputs(batch)


def _same_classes(name: str, folder: Path) -> bool:
    images = [Image.open(path).convert("RGB") for path in sorted(folder.iterdir())]
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    theirs = model(**transformers.AutoImageProcessor.from_pretrained(name)(images, return_tensors="pt")).logits
    ours = model(**_batch(name, folder, len(images))).logits
    same = torch.equal(ours.argmax(1), theirs.argmax(1))
    classes = "; ".join(model.config.id2label[number] for number in ours.argmax(1).tolist())
    print(f"{'ok  ' if same else 'FAIL'} {name}: logits differ by {(ours - theirs).abs().max():.2g}. {classes}")
    return same


def _same_ranking(name: str, manifest: Path) -> bool:
    rows = read_captions(manifest, split="validation")
    images = [Image.open(rows.files(row)[0][1]).convert("RGB") for row in range(len(rows))]
    captions = [rows.cells(row)["caption_list"][0] for row in range(len(rows))]
    model, processor = transformers.AutoModel.from_pretrained(name), transformers.AutoProcessor.from_pretrained(name)
    theirs = model(**processor(images=images, text=captions, padding="max_length", return_tensors="pt"))
    ours = model(**_batch(name, manifest, len(rows))).logits_per_image
    same = torch.equal(ours.argsort(1), theirs.logits_per_image.argsort(1))
    gap, right = (ours - theirs.logits_per_image).abs().max(), (ours.argmax(1) == torch.arange(len(rows))).sum()
    print(f"{'ok  ' if same else 'FAIL'} {name}: logits differ by {gap:.2g}. {right} of {len(rows)} pick their caption")
    return same


@torch.no_grad()
def check(media: Path) -> bool:
    classifiers = ("google/vit-base-patch16-224", "microsoft/resnet-50")
    results = [_same_classes(name, media / "coco/val2017") for name in classifiers]
    return _same_ranking("google/siglip-base-patch16-224", media / "coco/annotations/captions_val2017.json") and all(
        results
    )
