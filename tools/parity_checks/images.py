"""Image classification, CLIP and SigLIP: published checkpoints, every class at its defaults, and old layouts."""

import functools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tokenizers
import transformers
from PIL import Image, ImageOps

from tools.parity_checks import Case, write_checkpoint

_PUBLISHED = ("google/vit-base-patch16-224", "microsoft/resnet-50", "facebook/dinov2-small")
CLASSES = ["Beit", "Bit", "CLIP", "ConvNext", "DeiT", "DINOv3ViT", "MobileNetV1", "MobileNetV2", "Pvt", "Siglip"]
CLASSES += ["Siglip2", "ViT"]
BY_HAND: dict[str, dict[str, Any]] = {
    "deit": {"feature_extractor_type": "DeiTFeatureExtractor", "size": 255, "crop_size": 224, "resample": 3},
    "convnext": {"size": 200, "crop_pct": 0.9, "resample": 1},
    "swin": {"size": {"height": 96, "width": 160}, "do_normalize": False},
    "vit": {"size": 128, "do_center_crop": True, "crop_size": [101, 77], "rescale_factor": 1 / 127.5, "image_mean": 1},
}
_CAPTIONS = (
    "A dog's day: 3 cats/dogs <b>&amp;</b> one naïve café!",
    "夜の東京 🌃 at  night",
    "a very long caption " * 40,
    "?!",
)


def _files(folder: Path, media: Path) -> list[Path]:
    """Returns real images, and crops of one that are tiny or very narrow. transformers clips 16-bit samples."""
    real = [*sorted(media.glob("images/*")), *sorted(media.glob("coco/val2017/*"))]
    real = [path for path in real if "16bit" not in path.name]
    with Image.open(real[-1]) as image:
        for box in ((0, 0, 37, 23), (100, 0, 131, 400)):
            real.append(folder / f"{box[2]}.png")
            image.crop(box).save(real[-1])
    return real


def opened(path: str) -> Image.Image:
    """Returns an image upright and on white, which is a deliberate difference from some processors."""
    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")


def _classifier(name: str, source: str | Path, files: list[Path]) -> Case:
    load = functools.cache(lambda: transformers.AutoImageProcessor.from_pretrained(source))

    def expected(row: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value[0] for key, value in load()(opened(row["path"]), return_tensors="pt").items()}

    return Case(name, f"hf:{source}", [{"path": str(path)} for path in files], expected)


def _pair(name: str, source: str | Path, rows: list[dict[str, str]], length: int) -> Case:
    load = functools.cache(lambda: transformers.AutoProcessor.from_pretrained(source))

    def expected(row: Mapping[str, Any]) -> dict[str, Any]:
        text = {"text": [row["caption"]], "padding": "max_length", "truncation": True, "max_length": length}
        return {key: value[0] for key, value in load()(images=opened(row["path"]), return_tensors="pt", **text).items()}

    return Case(name, f"hf:{source}", rows, expected)


def write_clip(folder: Path) -> Path:
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    pieces = [*letters, *(f"{letter}</w>" for letter in letters), "do", "dog</w>", "<|startoftext|>", "<|endoftext|>"]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    tokenizer = transformers.CLIPTokenizer(vocabulary, [("d", "o"), ("do", "g</w>")])
    transformers.CLIPProcessor(transformers.CLIPImageProcessor(), tokenizer).save_pretrained(folder)
    transformers.CLIPConfig().save_pretrained(folder)
    return folder


def write_naflex(folder: Path) -> Path:
    pieces = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "▁", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokenizer = transformers.Siglip2Tokenizer(
        {piece: number for number, piece in enumerate(pieces)}, add_eos_token=True
    )
    transformers.Siglip2Processor(transformers.Siglip2ImageProcessor(), tokenizer).save_pretrained(folder)
    transformers.Siglip2Config().save_pretrained(folder)
    return folder


def cases(folder: Path, media: Path) -> Iterator[Case]:
    files = _files(folder, media)
    for name in _PUBLISHED:
        yield _classifier(name, name, files)
    for name in CLASSES:
        named = {"image_processor_type": f"{name}ImageProcessor"}
        yield _classifier(f"{name} at its defaults", write_checkpoint(folder / name, preprocessor_config=named), files)
    for model, settings in BY_HAND.items():
        written = write_checkpoint(folder / f"own_{model}", preprocessor_config=settings, config={"model_type": model})
        yield _classifier(f"{model} with {settings}", written, files)
    coco = json.loads((media / "coco/annotations/captions_val2017.json").read_text())
    captions = [*_CAPTIONS, *(each["caption"].strip() for each in coco["annotations"])]
    rows = [{"path": str(path), "caption": caption} for path, caption in zip(files, captions, strict=False)]
    for name in ("google/siglip-base-patch16-224", "google/siglip2-base-patch16-224"):
        yield _pair(f"{name}, with text", name, rows, 64)
    yield _pair("CLIP, with text", write_clip(folder / "clip_pair"), rows, 77)
    yield _pair("SigLIP 2 NaFlex, with text", write_naflex(folder / "naflex_pair"), rows, 64)
