"""Files that break a rule of their format, but lack nothing, are read as clean ones are."""

import gc
import io
import struct

import av
import numpy as np
import pytest

from mmpre import MediaError, media
from tests.media import marked

SAMPLES = marked.clicks(0.5, 16000)
CODECS = {"wav": "pcm_s16le", "w64": "pcm_s16le", "aiff": "pcm_s16be", "au": "pcm_s16be", "caf": "pcm_s16le"}
CODECS |= {"flac": "flac", "ogg": "libopus", "mp3": "libmp3lame", "mka": "flac", "m4a": "aac"}


def audio_file(tmp_path, suffix):
    return marked.write_sound(tmp_path / f"a.{suffix}", SAMPLES, 16000, CODECS[suffix]).read_bytes()


def piped(data, format_name, **options):
    """Copies a file's packets into what cannot be rewound to write their length."""
    output = io.BytesIO()
    pipe = type("Pipe", (), {"write": staticmethod(output.write)})()
    with av.open(io.BytesIO(data)) as source, av.open(pipe, "w", format_name, options) as target:
        streams = [target.add_stream_from_template(stream) for stream in source.streams]
        for packet in source.demux():
            if packet.size:
                packet.stream = streams[packet.stream_index]
                target.mux(packet)
    return output.getvalue()


@pytest.mark.parametrize("length", [0, 10**9, 2 * 10**9, 0x3FFFFFFF, 0x7F000008, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF])
@pytest.mark.parametrize(("suffix", "chunk", "layout"), [("wav", b"data", "<I"), ("aiff", b"SSND", ">I")])
def test_a_length_that_was_written_to_a_pipe(tmp_path, suffix, chunk, layout, length):
    clean = audio_file(tmp_path, suffix)
    data = bytearray(clean)
    struct.pack_into(layout, data, 4, min(length + 36, 0xFFFFFFFF))
    struct.pack_into(layout, data, data.index(chunk) + 4, length)
    np.testing.assert_array_equal(media.read_audio(data), media.read_audio(clean))


@pytest.mark.parametrize("name", ["wav", "rf64", "w64", "aiff", "au", "caf", "flac"])
def test_audio_that_ffmpeg_wrote_to_a_pipe(tmp_path, name):
    suffix = name.replace("rf64", "wav")
    clean = audio_file(tmp_path, suffix)
    data = piped(clean, suffix, **({"rf64": "always"} if name == "rf64" else {}))
    np.testing.assert_array_equal(media.read_audio(data), media.read_audio(clean))


def test_rf64_with_unknown_lengths(tmp_path):
    clean = audio_file(tmp_path, "wav")
    data = piped(clean, "wav", rf64="always")
    np.testing.assert_array_equal(media.read_audio(data[:20] + b"\xff" * 24 + data[44:]), media.read_audio(clean))


def test_a_wav_that_lacks_only_tags_is_whole_but_a_large_one_that_was_cut_is_not(tmp_path):
    data = bytearray(audio_file(tmp_path, "wav"))
    struct.pack_into("<I", data, 4, len(data) + 500)
    assert len(media.read_audio(data)) == 8000
    struct.pack_into("<I", data, data.index(b"data") + 4, 1_234_567_890)
    with pytest.raises(MediaError, match="truncated"):
        media.probe(data)


@pytest.mark.parametrize("suffix", CODECS)
@pytest.mark.parametrize("trailer", [b"\r\n", b"TAG".ljust(128, b" ")])
def test_bytes_after_audio(tmp_path, suffix, trailer):
    clean = audio_file(tmp_path, suffix)
    np.testing.assert_array_equal(media.read_audio(clean + trailer)[:8000], media.read_audio(clean)[:8000])


@pytest.mark.parametrize("kind", ["closed.mp4", "open.mkv", "simple.avi", "open.ts", "h264.flv", "streamed"])
@pytest.mark.parametrize("trailer", [b"", b"\r\n", b"</html>" * 9])
def test_bytes_after_video(sample, kind, trailer):
    clean = sample(kind.replace("streamed", "vp9.webm")).read_bytes()
    data = (piped(clean, "webm") if kind == "streamed" else clean) + trailer
    assert media.probe(data).num_frames == 60
    np.testing.assert_array_equal(media.read_frames(data, [0, 59]), media.read_frames(clean, [0, 59]))


def test_ogg_without_a_marked_last_page(tmp_path):
    data = marked.write_sound(tmp_path / "a.ogg", marked.clicks(2.5, 16000), 16000, "libopus").read_bytes()
    assert media.probe(data[: data.rindex(b"OggS")]).duration_seconds == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize(("tag", "name"), [("ycgco", "YCgCo"), ("ictcp", "ICtCp")])
def test_a_colour_matrix_that_cannot_be_converted_is_named(tmp_path, tag, name):
    path = marked.write(tmp_path / "a.mp4", 2, video_options={"colorspace": tag})
    with pytest.raises(MediaError, match=f"has the colour matrix {name}") as caught:
        media.read_frames(path, [0])
    assert caught.value.kind == "unsupported"


@pytest.mark.parametrize("kind", ["closed.mp4", "vp9.webm", "open.ts", "h264.avi"])
def test_reading_leaves_nothing_to_the_garbage_collector(sample, kind):
    data = sample(kind).read_bytes()
    media.read_frames(data, [3]), media.read_audio(data, 22050)
    gc.collect(0)
    gc.disable()
    try:
        media.read_frames(data, [3]), media.read_audio(data, 22050)
        assert gc.collect(0) == 0
    finally:
        gc.enable()
