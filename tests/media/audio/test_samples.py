import wave

import av
import numpy as np
import pytest

from mmpre import MediaError, media
from mmpre.media.opener import open_clip
from tests.media import marked

SOUNDS = {
    "wav": "pcm_s16le",
    "u8.wav": "pcm_u8",
    "law.wav": "pcm_mulaw",
    "adpcm.wav": "adpcm_ms",
    "aiff": "pcm_s16be",
    "flac": "flac",
    "mp3": "libmp3lame",
    "m4a": "aac",
    "opus": "libopus",
    "ogg": "flac",
    "mka": "ac3",
}


@pytest.mark.parametrize("kind", [kind for kind, options in marked.KINDS.items() if options.get("sound", True)])
def test_clicks_lie_on_the_videos_clock(sample, kind):
    samples = media.read_audio(sample(kind))
    assert samples.dtype == np.float32 and len(samples) == open_clip(sample(kind)).audio_length(16000)
    assert marked.click_times(samples, 16000) == pytest.approx(marked.CLICK_SECONDS, abs=0.002)


@pytest.mark.parametrize("suffix", SOUNDS)
def test_a_window_is_exactly_a_slice_of_the_whole(tmp_path, suffix):
    times = (0.4, 11.0, 17.5)  # Long enough for the decoder to start afresh on the way.
    clip = open_clip(
        marked.write_sound(tmp_path / f"a.{suffix}", marked.clicks(18, 48000, times), 48000, SOUNDS[suffix])
    )
    assert not clip.info.has_video and clip.info.duration_seconds == pytest.approx(18, abs=0.05)
    for rate in (48000, 16000, 22050):
        whole = clip.audio(rate)
        assert marked.click_times(whole, rate) == pytest.approx(times, abs=0.001)
        padded = np.pad(whole, 10 * rate)
        for start in (-100, 1, 10 * rate + 7, 13 * rate + 1, len(whole) - 50, len(whole) + 50):
            np.testing.assert_array_equal(clip.audio(rate, start, 2 * rate), padded[10 * rate + start :][: 2 * rate])


@pytest.mark.parametrize("suffix", ["mp3", "m4a", "opus", "flac"])
def test_starting_afresh_leaves_no_seam(tmp_path, suffix):
    tone = 0.5 * np.sin(np.arange(14 * 48000) * 0.05)
    path = marked.write_sound(tmp_path / f"a.{suffix}", tone, 48000, SOUNDS[suffix])
    with av.open(str(path)) as container:
        plain = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    # The substituted noise of AAC differs, and it is this faint.
    np.testing.assert_allclose(media.read_audio(path, 48000), plain / (1 if suffix != "flac" else 32768), atol=0.002)


def test_mono_is_the_unclamped_mean(tmp_path):
    channels = np.random.default_rng(0).normal(0, 2, (6, 500)).astype(np.float32)
    path = marked.write_sound(tmp_path / "a.wav", channels, 16000, "pcm_f32le")
    np.testing.assert_allclose(media.read_audio(path), channels.mean(axis=0), atol=1e-6)


@pytest.mark.parametrize(("rate", "new_rate"), [(44100, 16000), (8000, 16000), (48000, 44100), (22051, 16000)])
def test_resampling_keeps_phase_and_removes_aliases(tmp_path, rate, new_rate):
    def tone(hertz, rate):
        return 0.4 * np.sin(2 * np.pi * hertz * np.arange(rate) / rate)

    too_high = tone(10500, rate) if rate > 21000 > new_rate else 0
    clip = open_clip(marked.write_sound(tmp_path / "a.wav", tone(1000, rate) + too_high, rate, "pcm_f32le"))
    whole = clip.audio(new_rate)
    np.testing.assert_allclose(whole[100:-100], tone(1000, new_rate)[100:-100], atol=0.001)
    np.testing.assert_array_equal(clip.audio(new_rate, 5003, 999), whole[5003:6002])


def shifting_sound(seconds_of):
    def change(packet, number):
        if packet.stream.type == "audio":
            packet.pts = packet.dts = packet.pts + round(seconds_of(number) / packet.time_base)

    return change


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_late_sound_and_gaps_are_filled_with_silence(sample, tmp_path, suffix):
    change = shifting_sound(lambda number: 0.3 if number < 40 else 0.5)
    samples = media.read_audio(marked.remux(sample("closed.mp4"), tmp_path / f"a.{suffix}", change))
    assert marked.click_times(samples, 16000) == pytest.approx([0.7, 1.7, 2.3], abs=0.002)
    assert not samples[:4000].any() and not samples[18500:21000].any()


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_jitter_invents_no_gaps(sample, tmp_path, suffix):
    jitter = np.random.default_rng(0).uniform(-0.009, 0.009, 200)
    change = shifting_sound(lambda number: jitter[number] if number > 1 else 0)
    path = marked.remux(sample("closed.mp4"), tmp_path / f"a.{suffix}", change)
    steady = marked.remux(sample("closed.mp4"), tmp_path / f"b.{suffix}", lambda packet, number: True)
    np.testing.assert_array_equal(media.read_audio(path), media.read_audio(steady))


def test_a_wav_written_to_a_pipe_is_whole(tmp_path):
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(np.arange(5000, dtype="<i2").tobytes())
    data = bytearray((tmp_path / "a.wav").read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    np.testing.assert_array_equal(media.read_audio(data) * 32768, np.arange(5000))


def test_asking_for_what_is_not_there(sample, tmp_path):
    with pytest.raises(MediaError, match="has no audio") as caught:
        media.read_audio(sample("bare.h264"))
    assert caught.value.kind == "no_audio"
    with av.open(str(tmp_path / "a.mp3"), "w") as container:
        sound = container.add_stream("libmp3lame", 16000, layout="mono")
        cover = container.add_stream("png", width=80, height=48, pix_fmt="rgb24")
        container.mux(cover.encode(av.VideoFrame.from_ndarray(marked.picture(0), "rgb24")))
        frame = av.AudioFrame.from_ndarray(marked.clicks(2, 16000)[None], "fltp", "mono")
        frame.sample_rate = 16000
        container.mux([*sound.encode(frame), *sound.encode(None)])
    assert b"APIC" in (tmp_path / "a.mp3").read_bytes()
    with pytest.raises(MediaError, match="has no video") as caught:
        media.read_frames(tmp_path / "a.mp3", [0])
    assert caught.value.kind == "no_video"
