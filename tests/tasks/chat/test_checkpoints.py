import json

import pytest

from mmpre.checkpoints.processors import recipe_text
from mmpre.cli.main import main
from mmpre.errors import ConfigError
from tests.pages import Page
from tests.tasks.chat.chats import chat, video
from tools.parity_checks import tiny_chat

ROWS = [chat("<image><b>Hi", "<i>Ho", images=["tall.png"]), chat(video("clip.mp4", video_end=2.5), "a"), chat("a", "b")]


def test_an_old_qwen_checkpoint_gives_its_budgets_to_videos_too(tmp_path):
    name = tiny_chat.write(tmp_path, "qwen2_5_vl", {"min_pixels": 3136, "max_pixels": 12845056, "size": None})
    (tmp_path / "video_preprocessor_config.json").unlink()
    assert {"VIDEO_MAX_PIXELS = 12845056", "FPS = 2", "qwen_vl.tokens_per_second = 2"} < {
        *recipe_text(name).split("\n")
    }


def test_smolvlm2_enlarges_frames_to_its_size_whatever_its_video_size(tmp_path):
    sampling = {"fps": 3, "max_frames": 5, "video_size": {"longest_edge": 64}}
    name = tiny_chat.write(tmp_path, "smolvlm", {"video_sampling": sampling})
    (tmp_path / "video_preprocessor_config.json").unlink()
    assert {"smolvlm.video_longest_edge = 192", "FPS = 3", "MAX_FRAMES = 5"} < {*recipe_text(name).split("\n")}


@pytest.mark.parametrize(
    ("model_type", "image", "of_video", "message"),
    [
        ("qwen3_vl", {"do_resize": False}, {}, "sets do_resize = false"),
        ("qwen3_vl", {}, {"patch_size": 14}, "patch_size = 14.* the same value as images"),
        ("smolvlm", {"size": {"height": 4, "width": 4}}, {}, "It implements a longest_edge"),
        ("smolvlm", {}, {"image_std": [1, 1, 1]}, "image_std = "),
        ("idefics3", {"do_sharpen": True}, {}, "sets do_sharpen = true"),
    ],
)
def test_a_setting_that_is_not_implemented_is_refused(tmp_path, model_type, image, of_video, message):
    with pytest.raises(ConfigError, match=message):
        recipe_text(tiny_chat.write(tmp_path, model_type, image, of_video))


def test_a_checkpoint_without_a_template_is_refused(tmp_path):
    name = tiny_chat.write(tmp_path, "qwen2_vl")
    (tmp_path / "chat_template.jinja").unlink()
    with pytest.raises(ConfigError, match="has no chat template"):
        recipe_text(name)


@pytest.mark.parametrize(("model_type", "binding"), [("qwen3_vl", "FPS = 2"), ("smolvlm", "MEAN = 0.4")])
def test_parity_compares_ids_grids_and_pixels(checkpoint, manifest, capsys, model_type, binding):
    flags = ["--manifest", str(manifest(ROWS)), "--gin", "SEQUENCE_LENGTH = 512", "--gin", binding]
    main(["check", checkpoint(model_type), "--parity", "--json", *flags])
    verdicts = {key: each["ok"] for key, each in json.loads(capsys.readouterr().out)["parity"]["features"].items()}
    if model_type == "smolvlm":
        assert verdicts == {"input_ids": True, "attention_mask": True, "pixel_values": False}
    else:
        assert all(verdicts.values()) and {"input_ids", "video_grid_thw", "pixel_values_videos"} < {*verdicts}


def test_the_preview_shows_times_and_the_loss_of_each_packed_row(checkpoint, manifest, tmp_path):
    flags = ["--manifest", str(manifest(ROWS)), "--gin", "SEQUENCE_LENGTH = 512", "--out", str(tmp_path / "p.html")]
    assert main(["preview", checkpoint("qwen2_vl"), "--pack", *flags]) == 0
    page = Page(tmp_path / "p.html")
    assert all(words in page.text for words in ("0.60 s", "4 frames of 84x56", "<b>Hi", "<i>Ho", "Example 2"))
    assert len([each for each in page.find("span") if each.get("class") == "loss"]) == 3
