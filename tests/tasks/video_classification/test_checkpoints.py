import pytest
import transformers

import mmpre
import mmpre.torch
from mmpre.cli.main import main
from tests.clips import write_clips
from tools.parity_checks import write_checkpoint

TINY = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return write_clips(tmp_path_factory.mktemp("clips"), 2, seconds=1)


@pytest.fixture(scope="module")
def checkpoint(manifest):
    settings = {"feature_extractor_type": "VideoMAEFeatureExtractor", "size": 20, "crop_size": 16}
    config = {"model_type": "videomae", "num_frames": 4}
    return f"hf:{write_checkpoint(manifest.parent / 'model', preprocessor_config=settings, config=config)}"


@pytest.mark.parametrize("split", ["train", "test"])
def test_the_model_takes_every_split(checkpoint, manifest, split):
    (batch,) = mmpre.load(checkpoint, split, manifest=manifest, batch_size=2, epochs=1)
    assert batch["pixel_values"].shape == (2, 4, 3, 16, 16)
    config = transformers.VideoMAEConfig(image_size=16, patch_size=8, num_frames=4, **TINY)
    assert transformers.VideoMAEForVideoClassification(config)(**mmpre.torch.model_inputs(batch)).loss.isfinite()


def test_parity_gives_the_processor_the_same_frames(checkpoint, manifest, capsys):
    assert main(["check", checkpoint, "--manifest", str(manifest), "--split", "test", "--parity"]) == 0
    assert "on 2 rows, as in evaluation:\n  pixel_values " in capsys.readouterr().out
