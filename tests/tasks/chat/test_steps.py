import re

import numpy as np
import pytest
import transformers

from mmpre.core.rejection import Rejection
from mmpre.errors import ConfigError
from tests.tasks.chat.chats import chat, video


@pytest.fixture(scope="module")
def spell(checkpoint):
    """Returns an example's text with the length of each run of media tokens, or the text that has a loss."""
    tokenizers = {}

    def run(model_type, example, key="input_ids"):
        if model_type not in tokenizers:
            tokenizers[model_type] = transformers.AutoTokenizer.from_pretrained(checkpoint(model_type)[3:])
        assert not example["error"], example["error"]
        text = tokenizers[model_type].decode(example[key][(example["attention_mask"] > 0) & (example[key] >= 0)])
        return re.sub(r"(<\|\w+_pad\|>|<image>)\1+", lambda run: f"[{run[0].count(run[1])}]", text)

    return run


def frame_numbers(example):
    """Reads them from the levels of Qwen3-VL's patches."""
    steps, rows, columns = example["video_grid_thw"][0]
    patches = example["pixel_values_videos"][: steps * rows * columns].reshape(steps, -1, 3, 2, 256)
    return np.rint((patches.mean((1, 2, 4)).ravel() + 1) * 127.5 / 2)


def test_the_three_dialects_give_the_same_example(examples, spell):
    llava = [{"from": "human", "value": "<image>Hi<video>"}, {"from": "gpt", "value": "A <image>."}]
    typed = [
        {"type": "image", "url": "wide.png"},
        {"type": "text", "text": "Hi"},
        {"type": "video", "path": "clip.mp4"},
    ]
    rows = [
        {"conversations": llava, "image": "wide.png", "video": "clip.mp4"},
        chat("<image>Hi<video>", "A <image>.", images=["wide.png"], videos=["clip.mp4"]),
        {
            "prompt": [{"role": "user", "content": typed}],
            "completion": [{"role": "assistant", "content": "A <image>."}],
        },
    ]
    first, *others = examples("smolvlm", rows, "MAX_FRAMES = 2", "LONGEST_EDGE = 128")
    edge, whole = "<fake_token_around_image>", "<fake_token_around_image><global-img>[4]<fake_token_around_image>"
    assert spell("smolvlm", first) == (
        f"<|im_start|>User:{edge}<row_1_col_1>[4]{edge}<row_1_col_2>[4]\n\n{whole}HiYou are provided the following "
        f"series of two frames from a 0:00:10 [H:MM:SS] video.\n\nFrame from 00:01:{whole}\nFrame from 00:09:{whole}"
        "\n\n<end_of_utterance>\nAssistant: A <image>.<end_of_utterance>\n"
    )
    assert spell("smolvlm", first, "labels") == " A <image>.<end_of_utterance>"
    assert first["tile_mask"].sum() == 5 and not first["pixel_values"][5:].any()
    np.testing.assert_allclose((first["pixel_values"][3:5].mean((1, 2, 3)) + 1) * 127.5, [20, 180], atol=2)
    for key in ("input_ids", "labels", "pixel_values"):
        assert all(np.array_equal(first[key], other[key]) for other in others)


def test_frames_are_those_of_their_times(examples, spell):
    rows = [
        chat(video("clip.mp4", video_start=2, video_end=4.5), "a"),
        chat("What?", "a", video="clip.mp4", start_seconds=2, end_seconds=4.5),
        chat(video("varying.mp4"), "a"),
        chat(video(["frame0.png", "frame1.png", "frame2.png"]), "a"),
    ]
    ranged, by_columns, varying, listed = examples("qwen3_vl", rows, "MAX_FRAMES = 6")

    def times(example):
        return list(map(float, re.findall(r"<([\d.]+) seconds>", spell("qwen3_vl", example))))

    np.testing.assert_allclose(frame_numbers(ranged), [20, 26, 32, 38, 44, 44], atol=1)
    assert times(ranged) == [0.3, 1.5, 2.4] and np.array_equal(ranged["input_ids"], by_columns["input_ids"])
    # By index, five of the six would lie in the first two seconds.
    shown = [0, 40, 40, 41, 42, 43]
    np.testing.assert_allclose(frame_numbers(varying), shown, atol=1)
    assert times(varying) == [1, 3, 7]
    np.testing.assert_allclose(frame_numbers(listed), [0, 10, 20, 20], atol=0.5)
    assert times(listed) == [0.2, 1]


def test_turns_weights_and_other_kinds_of_row(examples, spell):
    unweighted = chat("a", "b", "c", "d", system="Be brief.")
    unweighted["messages"][1]["loss"] = False
    llava_video = {"conversations": [{"from": "human", "value": "Hi<image>"}, {"from": "gpt", "value": "a"}]}
    rows = [
        unweighted,
        {"text": "Plain."},
        {"path": "clip.mp4", "caption": "Grey."},
        llava_video | {"video": "clip.mp4"},
    ]
    turns, plain, caption, tagged = examples("qwen2_vl", rows, "MAX_FRAMES = 2")
    assert spell("qwen2_vl", turns).startswith("<|im_start|>system\nBe brief.<|im_end|>")
    assert spell("qwen2_vl", turns, "labels") == "d<|im_end|>"
    assert (spell("qwen2_vl", plain), spell("qwen2_vl", plain, "labels")) == ("Plain.<|im_end|>", "lain.<|im_end|>")
    assert "user\n<|vision_start|>[6]<|vision_end|>Describe this video.<|im_end|>" in spell("qwen2_vl", caption)
    assert "user\nHi<|vision_start|>[6]<|vision_end|><|im_end|>" in spell("qwen2_vl", tagged)


def test_training_samples_one_of_several_captions(examples, spell):
    rows = [{"path": "wide.png", "caption": ["one", "two"]}] * 8
    answers = {spell("qwen2_vl", each, "labels") for each in examples("qwen2_vl", rows, split="train")}
    assert answers == {"one<|im_end|>", "two<|im_end|>"}


def test_what_cannot_be_honoured_is_a_bad_row(examples):
    halved = chat("a", "b")
    halved["messages"][1]["weight"] = 0.5
    cases = {
        "more tags or parts of the kind <image> than files": chat("<image><image>", "a", images=["wide.png"]),
        "more files than <image> tags": chat("<image>", "a", images=["wide.png", "tall.png"]),
        "has audio": chat("<audio>", "a", audios=["a.wav"]),
        "an answer holds an image": chat("q", [{"type": "image", "image": "wide.png"}]),
        "the weight 0.5": halved,
        "no answer to train on": chat("q"),
        "takes only images": chat(video("clip.mp4"), "a"),
        "absent.png": chat("<image>", "a", images=["absent.png"]),
        "cut.png: is truncated": chat("<image>", "a", images=["cut.png"]),
        "does not fit in its 10.00 s": chat(video("clip.mp4", video_start=11), "a"),
        "Set SEQUENCE_LENGTH = 1122, or shorten the text": chat("q" * 1100, "a"),
    }
    for message, example in zip(cases, examples("idefics3", list(cases.values()), split="train"), strict=True):
        assert message in str(Rejection.decode(example["error"].decode()))


@pytest.mark.parametrize(
    ("on_long", "steps", "is_smaller"), [("fewer_frames", 5, False), ("fewer_pixels", 10, True), ("shrink", 5, False)]
)
def test_a_long_row_is_reduced_if_asked(examples, on_long, steps, is_smaller):
    (example,) = examples("qwen2_vl", [chat(video("clip.mp4"), "a")], "SEQUENCE_LENGTH = 80", f"ON_LONG = '{on_long}'")
    grid = example["video_grid_thw"][0]
    assert not example["error"] and (grid[0], grid[2] < 6) == (steps, is_smaller)
    assert (example["mm_token_type_ids"] == 2).sum() * 4 == grid.prod()


def test_a_long_row_is_otherwise_bad(examples):
    (example,) = examples("qwen2_vl", [chat(video("clip.mp4"), "a")], "SEQUENCE_LENGTH = 80")
    rejection = Rejection.decode(example["error"].decode())
    assert (rejection.kind, example["attention_mask"].sum()) == ("too_large", 0)
    assert f"SEQUENCE_LENGTH = {example['needed_tokens']}, lower MAX_FRAMES or VIDEO_MAX_PIXELS" in rejection.remedy


def test_inference_ends_with_the_generation_prompt(examples, spell):
    answered, asked = examples("idefics3", [chat("a", "b", "c", "d"), chat("a", "b", "c")], "INFERENCE = True")
    assert spell("idefics3", answered).endswith("Assistant: b<end_of_utterance>\nUser: c<end_of_utterance>\nAssistant:")
    assert answered["attention_mask"][[0, -1]].tolist() == [0, 1] and (answered["labels"] == -100).all()
    np.testing.assert_array_equal(answered["input_ids"], asked["input_ids"])


@pytest.mark.parametrize(
    ("binding", "message"),
    [("FPS = 0", "FPS must be"), ("MAX_PIXELS = 448", "are areas"), ("ON_LONG = 'cut'", "fewer_frames")],
)
def test_wrong_settings_are_refused(examples, binding, message):
    with pytest.raises(ConfigError, match=message):
        examples("qwen2_vl", [chat("a", "b")], binding)
