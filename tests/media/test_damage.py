"""Cut and corrupted files give a right result or a MediaError: never another error, and never a made-up frame."""

import contextlib
import io

import av
import numpy as np
import pytest
from PIL import Image

from mmpre import MediaError, media
from mmpre.media.blobs import Blob, BlobFile
from mmpre.media.indexer import build_index
from mmpre.media.opener import open_clip
from tests.media import marked

# Streams without a length or an index: a cut between two packets leaves a valid, shorter file.
OPEN_ENDED = (".ts", ".mpg", ".h264", "fragments.mp4")
ATTEMPTS = 15


def video_packets(path):
    with av.open(str(path)) as container:
        return [bytes(packet) for packet in container.demux(video=0) if packet.size]


@pytest.mark.parametrize("kind", marked.KINDS)
def test_a_cut_file_is_reported(sample, kind, capfd):
    data, plain = sample(kind).read_bytes(), marked.plain_frames(sample(kind))
    capfd.readouterr()
    for length in np.random.default_rng(0).integers(1, len(data) * 0.98, 12):
        try:
            frames = media.read_frames(data[:length], range(media.probe(data[:length]).num_frames))
        except MediaError as error:
            assert error.kind == "truncated" or length < 1024 or kind.endswith(OPEN_ENDED), error
        else:
            assert kind.endswith(OPEN_ENDED), length
            assert all((frame == plain).all(axis=(1, 2, 3)).any() for frame in frames), length
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        *[("wav", "pcm_s16le"), ("aiff", "pcm_s16be"), ("w64", "pcm_s16le"), ("au", "pcm_s16be"), ("caf", "pcm_s16le")],
        *[("flac", "flac"), ("mp3", "libmp3lame"), ("opus", "libopus"), ("m4a", "aac"), ("mka", "ac3")],
    ],
)
def test_a_cut_sound_is_reported(tmp_path, suffix, codec):
    data = marked.write_sound(tmp_path / f"a.{suffix}", marked.clicks(3, 48000), 48000, codec).read_bytes()
    assert media.probe(data).duration_seconds == pytest.approx(3, abs=0.05)
    for length in np.random.default_rng(0).integers(len(data) // 5, len(data) * 0.95, 6):
        with pytest.raises(MediaError, match="truncated"):
            media.probe(data[:length])


@pytest.mark.parametrize("kind", marked.KINDS)
def test_random_damage_gives_a_result_or_a_media_error(sample, kind, capfd):
    original = sample(kind).read_bytes()
    capfd.readouterr()
    random = np.random.default_rng(1)
    for attempt in range(ATTEMPTS):
        data = np.frombuffer(original, np.uint8).copy()
        # Headers and indexes lie at the ends, and most can go wrong there.
        reach = min(len(data), 3000) if attempt % 3 else len(data)
        for place in random.integers(reach, size=random.integers(1, 6)):
            span = data[len(data) - 1 - place if attempt % 3 == 1 else place :][: random.choice([1, 4, 200])]
            span[:] = random.choice([0, 255, random.integers(256)])
        with contextlib.suppress(MediaError):
            clip = open_clip(data.tobytes())
            info = clip.info
            assert (np.diff(info.frame_seconds) > 0).all()
            numbers = range(0, info.num_frames, 7)
            assert [frame.shape for frame in clip.frames(numbers)] == [(info.height, info.width, 3)] * len(numbers)
            assert np.isfinite(clip.audio(16000, 0, 30000)).all()
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("kind", ["closed.mp4", "open.mkv", "hevc.mp4", "mpeg4.mp4", "simple.avi", "vp9.webm"])
def test_a_wiped_packet_never_gives_a_made_up_frame(sample, kind):
    original, plain = sample(kind).read_bytes(), marked.plain_frames(sample(kind))
    for packet in video_packets(sample(kind))[12:24]:
        start = original.index(packet)
        data = original[:start] + bytes(len(packet)) + original[start + len(packet) :]
        failures = 0
        for number in range(8, 32):
            with contextlib.suppress(MediaError):
                failures += 1
                np.testing.assert_array_equal(media.read_frames(data, [number])[0], plain[number])
                failures -= 1
        assert failures


def test_frames_predicted_from_a_concealed_one_are_withheld(tmp_path):
    random = np.random.default_rng(0)
    frames = [
        np.clip(marked.picture(n) + random.normal(0, 20, (48, 80, 3)), 0, 255).astype(np.uint8) for n in range(24)
    ]
    marked.write_video(tmp_path / "a.mp4", frames, **marked.KINDS["closed.mp4"])
    original, plain = (tmp_path / "a.mp4").read_bytes(), marked.plain_frames(tmp_path / "a.mp4")
    packet = video_packets(tmp_path / "a.mp4")[1]  # Frame 4, from which frames 1 to 3 are predicted.
    start = original.index(packet) + len(packet) // 4
    data = original[:start] + b"\0\0\1" * 20 + original[start + 60 :]
    assert (marked.plain_frames(io.BytesIO(data))[2] != plain[2]).any()
    for number in (2, 4, 9):
        with pytest.raises(MediaError, match=f"frame {number} cannot be decoded intact"):
            next(open_clip(data).frames([number]))
    np.testing.assert_array_equal(media.read_frames(data, [0, 12, 23]), plain[[0, 12, 23]])


@pytest.mark.parametrize("kind", ["closed.mp4", "open.mkv", "vp9.webm", "simple.avi", "reordered.avi", "h264.avi"])
def test_a_lost_first_frame_does_not_renumber_the_rest(sample, kind):
    original, packet = sample(kind).read_bytes(), video_packets(sample(kind))[0]
    data = original.replace(packet, b"\x55" * len(packet), 1)
    with contextlib.suppress(MediaError):
        assert media.probe(data).num_frames == 60
    with pytest.raises(MediaError):
        media.read_frames(data, [0])


@pytest.mark.parametrize("kind", ["closed.mp4", "hevc.mp4", "h264.avi"])
def test_zeros_inside_a_slice_are_found(sample, kind):
    original, packets = sample(kind).read_bytes(), video_packets(sample(kind))
    for packet in [packet for packet in packets[1:] if len(packet) > 80][:10]:
        start = original.index(packet) + len(packet) - 24
        with pytest.raises(MediaError, match="corrupt"):
            media.read_frames(original[:start] + bytes(16) + original[start + 16 :], range(60))


@pytest.mark.parametrize("kind", ["open.mkv", "vp9.webm", "simple.avi", "open.ts", "h264.flv"])
def test_a_hole_is_not_passed_off_as_fewer_frames(sample, kind):
    data = bytearray(sample(kind).read_bytes())
    start = len(data) // 2
    data[start : start + len(data) // 8] = bytes(len(data) // 8)
    with pytest.raises(MediaError, match="corrupt"):
        media.read_frames(data, range(media.probe(data).num_frames))


@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow's, about TIFF tags.
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF"])
def test_damaged_images(image_format):
    file = io.BytesIO()
    Image.fromarray(marked.picture(7)).save(file, image_format)
    original = file.getvalue()
    whole = media.read_image(original)
    random = np.random.default_rng(0)
    for length in random.integers(len(original), size=30):
        with contextlib.suppress(MediaError):
            np.testing.assert_array_equal(media.read_image(original[:length]), whole)
        data = bytearray(original)
        data[length % 200] ^= 0x55
        with contextlib.suppress(MediaError):
            assert media.read_image(data).shape[2] == 3


@pytest.mark.parametrize("kind", marked.KINDS)
def test_an_index_without_sound_has_the_same_frames_and_finds_the_same_cuts(sample, kind):
    def outcome(data, with_audio):
        try:
            return build_index(BlobFile(Blob.from_bytes(data)), with_audio=with_audio).describe().frame_seconds.tolist()
        except MediaError as error:
            return error.kind

    data = sample(kind).read_bytes()
    assert len(outcome(data, False)) == 60
    for length in (len(data), *np.random.default_rng(2).integers(1024, len(data), 4)):
        assert outcome(data[:length], False) == outcome(data[:length], True)
