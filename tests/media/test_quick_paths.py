"""MP3, WAV and FLAC are listed and decoded by short cuts, which must give what FFmpeg gives packet by packet."""

import av
import numpy as np
import pytest

from mmpre import MediaError, media
from mmpre.media.audio import resampler, samples
from mmpre.media.blobs import Blob, BlobFile
from mmpre.media.containers import scanner, wav
from tests.media import marked


def outcome(data):
    try:
        return media.read_audio(data).tobytes()
    except MediaError as error:
        return error.cause


def variants(data):
    yield from (data, data * 2, data[:-100], data[len(data) // 3 :], data + b"TAG".ljust(128), data + bytes(77))
    for place in np.random.RandomState(0).randint(len(data), size=6):
        yield data[:place] + b"\x5a\xff\xff" + data[place + 3 :]


@pytest.mark.parametrize(
    ("suffix", "codec", "rate", "channels"),
    [
        ("mp3", "libmp3lame", 44100, 2),
        ("mp3", "libmp3lame", 22050, 1),
        ("mp3", "libmp3lame", 8000, 2),
        ("wav", "pcm_s16le", 44100, 2),
        ("flac", "flac", 48000, 2),
        ("flac", "flac", 4000, 1),  # More frames than one byte can number.
    ],
)
def test_whole_and_damaged_files(tmp_path, monkeypatch, suffix, codec, rate, channels):
    noise = np.random.RandomState(0).normal(0, 0.1, (channels, 70001))
    data = marked.write_sound(tmp_path / f"a.{suffix}", noise, rate, codec).read_bytes()
    quick = list(map(outcome, variants(data)))
    with monkeypatch.context() as patch:
        patch.delattr(scanner, "_from_packets")
        patch.delattr(samples, "_joined_stretches" if suffix == "wav" else "_stretches")
        assert len(media.read_audio(data, rate)) == 70001
    monkeypatch.setattr(scanner, "_from_headers", lambda *_: None)
    monkeypatch.setattr(samples, "_JOINTS", {})
    for found, expected in zip(quick, map(outcome, variants(data)), strict=True):
        if suffix == "flac" and found != expected:  # FFmpeg's parser drops a damaged frame, which is another cause.
            assert "cannot be decoded" in found and expected != quick[0]
        else:
            assert found == expected


@pytest.mark.parametrize("frame", [1, 3, 20])
def test_a_flac_frame_with_a_damaged_header_is_not_left_out(tmp_path, frame):
    noise = np.random.RandomState(0).normal(0, 0.01, (1, 64000))
    path = marked.write_sound(tmp_path / "a.flac", noise, 16000, "flac")
    with av.open(path) as container:
        offset = [packet.pos for packet in container.demux()][frame]
    data = bytearray(path.read_bytes())
    data[offset + 5] ^= 0xFF  # The header's checksum.
    with pytest.raises(MediaError, match=r"has lost|cannot be decoded"):
        media.read_audio(bytes(data))


def test_a_resampler_that_was_used_gives_what_a_new_one_gives(monkeypatch):
    monkeypatch.setattr(resampler, "_idle", {})
    first, second = np.random.RandomState(0).normal(size=(2, 441 * 400)).astype(np.float32)
    fresh = resampler.resample(first, 44100, 16000)
    resampler.resample(second[:882], 44100, 16000)
    np.testing.assert_array_equal(resampler.resample(first, 44100, 16000)[resampler.REACH :], fresh[resampler.REACH :])


def test_ffmpeg_still_searches_a_wav_that_may_hold_dts():
    silence, dts = bytes(50002), bytes.fromhex("ff1f00e8")
    assert wav.may_hide_a_codec(BlobFile(Blob.from_bytes(silence + dts + silence)))
    assert not wav.may_hide_a_codec(BlobFile(Blob.from_bytes(silence)))
