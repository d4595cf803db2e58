import json
from fractions import Fraction

import av
import numpy as np
import pytest

from mmpre import MediaError, media
from mmpre.media.images import image_size
from mmpre.media.opener import open_clip
from tests.media import marked


@pytest.fixture
def files(shared):
    expected = json.loads((shared / "media/expected.json").read_text())["files"]

    def of_kind(*kinds):
        found = [(shared / "media" / name, facts) for name, facts in expected.items() if facts["kind"] in kinds]
        assert found
        return found

    return of_kind


def test_videos_are_described_rightly(files):
    for path, facts in files("video"):
        info, video = media.probe(path), facts["video"][0]
        assert (info.num_frames, info.height, info.width) == (video["frames"], video["height"], video["width"]), path
        assert (info.constant_rate, info.video_codec) == (video["constant_rate"], video["codec"]), path
        assert info.has_audio == bool(facts["audio"]), path
        last = video["last_frame_time"] - video["first_frame_time"]
        assert info.frame_seconds[[0, -1]] == pytest.approx([0, last], abs=0.003), path
        if video["constant_rate"]:
            assert info.fps == float(Fraction(video["frame_rate"])), path
        else:
            assert info.frame_seconds == pytest.approx(video["frame_times"], abs=0.003), path


def test_frames_in_random_order_are_those_of_a_plain_decode(files):
    random = np.random.default_rng(0)
    for path, facts in files("video"):
        video = facts["video"][0]
        numbers = [*random.integers(video["frames"], size=6), video["frames"] - 1, 0]
        frames = media.read_frames(path, numbers)
        np.testing.assert_array_equal(media.read_frames(path, numbers[:1]), frames[:1], str(path))
        if "first_bar_code" in video:
            assert [marked.bar_code(frame) - video["first_bar_code"] for frame in frames] == numbers, path
            assert np.abs(marked.cells(frames[0], 3, 5) - marked.PATCHES).max() <= 6, path
        if "size_changes" not in video:
            with av.open(str(path), metadata_errors="ignore") as container:
                decoded = enumerate(container.decode(video=0))
                plain = {number: frame.to_ndarray(format="rgb24") for number, frame in decoded if number in numbers}
            upright = [np.rot90(plain[number], video["rotation_ccw"] // 90) for number in numbers]
            np.testing.assert_array_equal(frames, upright, str(path))


def test_sound_has_its_length_level_and_clicks(files):
    for path, facts in files("video", "audio"):
        info = media.probe(path)
        assert info.has_video == bool(facts["video"]), path
        for audio in facts["audio"][:1]:
            rate, video = audio["sample_rate"], (facts["video"] or [{}])[0]
            assert (info.sample_rate, info.channels, info.audio_codec) == (rate, audio["channels"], audio["codec"])
            origin = video.get("first_frame_time", audio["first_sample_time"])
            samples = media.read_audio(path, rate)
            assert abs(len(samples) - audio["samples"] - (audio["first_sample_time"] - origin) * rate) <= 2048, path
            # The level is given over all channels, and only one of the six in the surround file has sound.
            level = audio["rms"] / (6**0.5 if audio["channels"] == 6 else 1)
            assert np.sqrt(np.square(samples).sum() / audio["samples"]) == pytest.approx(level, rel=0.05), path
            if "click_times" in audio:
                flashes = (
                    info.frame_seconds[video["flash_frames"]] if video else np.array(audio["click_times"]) - origin
                )
                assert marked.click_times(media.read_audio(path), 16000) == pytest.approx(flashes, abs=0.003), path


def test_images(files):
    for path, facts in files("image"):
        pixels = media.read_image(path, alpha="drop")  # As the recorded means were taken.
        assert pixels.shape == (*image_size(path), 3) == (facts["height"], facts["width"], 3), path
        assert pixels.mean(axis=(0, 1)) == pytest.approx(facts["mean_rgb"], abs=2), path
        if difference := facts.get("mean_abs_diff_to_Landscape_1"):
            upright = media.read_image(path.with_name("Landscape_1.jpg"))
            assert np.abs(pixels.astype(np.int16) - upright).mean() == pytest.approx(difference, abs=0.5)


def test_bad_files_are_reported(files):
    kinds = {}
    for path, _ in files("damaged", "unreadable"):
        with pytest.raises(MediaError, match=path.name) as caught:
            media.probe(path)
        kinds[path.stem] = caught.value.kind
    assert kinds == {
        "truncated_tail": "truncated",
        "truncated_no_index": "truncated",
        "zero_bytes": "empty",
        "html_error_page": "not_media",
    }


@pytest.mark.parametrize(("pattern", "length", "priming"), [("vggsound*", 160768, 1024), ("lrs3*", 251904, 0)])
def test_windows_of_sync_clips_are_exactly_those_of_a_plain_decode(shared, pattern, length, priming):
    paths = list((shared / "media/av_sync").glob(f"{pattern}.mp4"))
    assert paths
    for path in paths:
        clip = open_clip(path)
        assert (clip.audio_length(16000), clip.info.audio_priming) == (length, priming)
        with av.open(str(path)) as container:
            plain = np.concatenate([frame.to_ndarray().mean(axis=0) for frame in container.decode(audio=0)])
        for start in (0, 14080, 74241):
            np.testing.assert_array_equal(clip.audio(16000, start, 80000), plain[start : start + 80000])
