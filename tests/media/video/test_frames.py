import concurrent.futures

import av
import numpy as np
import pytest
from PIL import Image

from mmpre import ConfigError, MediaError, media
from mmpre.media.opener import open_clip
from mmpre.media.synthetic import write_video
from mmpre.media.video import frames as frame_decoding
from tests.media import marked


def numbers_shown(path, numbers):
    return [marked.bar_code(frame) for frame in media.read_frames(path, numbers)]


@pytest.mark.parametrize("kind", marked.KINDS)
def test_any_frames_equal_those_of_a_plain_decode(sample, kind, capfd):
    path = sample(kind)
    plain = marked.plain_frames(path)
    capfd.readouterr()
    info = media.probe(path)
    assert (info.num_frames, info.height, info.width, info.constant_rate) == (60, 48, 80, True)
    assert info.fps == (30000 / 1001 if kind == "ntsc.mkv" else 25)
    assert info.frame_seconds == pytest.approx(np.arange(60) / info.fps)
    assert numbers_shown(path, range(60)) == list(range(60))
    random = np.random.default_rng(0)
    for numbers in [*np.arange(60)[:, None], *random.integers(60, size=(8, 5))]:
        np.testing.assert_array_equal(media.read_frames(path, numbers), plain[numbers], f"frames {numbers}")
    np.testing.assert_array_equal(media.read_frames(path.read_bytes(), [41, 7, 41]), plain[[41, 7, 41]])
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("kind", [kind for kind in marked.KINDS if kind != "refresh.mp4"])
def test_a_frame_costs_only_its_own_group(sample, kind, monkeypatch):
    clip = open_clip(sample(kind))
    read = frame_decoding.PacketReader.read
    runs = []
    monkeypatch.setattr(frame_decoding.PacketReader, "read", lambda self, *run: runs.append(run) or read(self, *run))
    for number in range(36, 60):
        runs.clear()
        list(clip.frames([number]))
        assert runs and all(stop - start <= 20 for start, stop in runs), (number, runs)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "webm", "ts"])
def test_variable_rate(tmp_path, suffix):
    seconds = np.cumsum([0] + [1 / 25] * 15 + [1 / 10] * 10 + [1 / 50] * 14)
    path = marked.write(tmp_path / f"a.{suffix}", 40, sound=False, frame_seconds=seconds, video_options={"g": "9"})
    info = media.probe(path)
    assert not info.constant_rate
    assert info.frame_seconds == pytest.approx(seconds, abs=0.001)
    assert info.fps == pytest.approx(39 / seconds[-1])
    assert numbers_shown(path, [39, 16, 3, 26]) == [39, 16, 3, 26]


@pytest.mark.parametrize("hidden", [5, 17])
def test_an_edit_list_hides_the_lead_in(sample, tmp_path, hidden):
    def shift(packet, number):
        ticks = round(hidden / 25 / packet.time_base)
        packet.pts, packet.dts = packet.pts - ticks, packet.dts - ticks

    path = marked.remux(sample("closed.mp4"), tmp_path / "a.mp4", shift)
    assert media.probe(path).num_frames == 60 - hidden
    assert numbers_shown(path, [30, 0, 1]) == [30 + hidden, hidden, 1 + hidden]
    expected = [time - hidden / 25 for time in marked.CLICK_SECONDS if time > hidden / 25]
    assert marked.click_times(media.read_audio(path), 16000) == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize("kind", ["open.ts", "mpeg2.ts"])
@pytest.mark.parametrize("dropped", [5, 10, 13])
def test_a_stream_that_starts_inside_a_group_begins_with_its_first_whole_frame(sample, tmp_path, kind, dropped):
    path = marked.remux(sample(kind), tmp_path / "a.ts", lambda p, n: p.stream.type == "audio" or n >= dropped)
    count = media.probe(path).num_frames
    assert 36 <= count <= 48
    np.testing.assert_array_equal(media.read_frames(path, range(count)), marked.plain_frames(sample(kind))[-count:])


def test_joined_recordings_play_in_turn(sample, tmp_path):
    path = tmp_path / "a.ts"
    path.write_bytes(sample("open.ts").read_bytes() * 2)
    assert media.probe(path).frame_seconds == pytest.approx(np.arange(120) / 25)
    assert numbers_shown(path, [119, 61, 59]) == [59, 1, 59]
    times = marked.click_times(media.read_audio(path), 16000)
    assert times == pytest.approx([*marked.CLICK_SECONDS, *np.add(marked.CLICK_SECONDS, 2.4)], abs=0.003)


def test_timestamps_that_ignore_reordering_are_not_trusted(sample, tmp_path):
    def flatten(packet, number):
        if packet.stream.type == "video":
            packet.pts = packet.dts = round(number / 25 / packet.time_base)

    path = marked.remux(sample("closed.mp4"), tmp_path / "a.mp4", flatten)
    assert numbers_shown(path, [50, 2, 1, 27]) == [50, 2, 1, 27]


@pytest.mark.parametrize("kind", ["closed.mp4", "mpeg4.mp4", "hevc.mp4", "vp9.webm"])
def test_false_key_frames_are_not_trusted(sample, tmp_path, kind):
    path = marked.remux(sample(kind), tmp_path / kind, lambda packet, _: setattr(packet, "is_keyframe", True))
    plain = marked.plain_frames(sample(kind))
    for number in range(20, 40):
        np.testing.assert_array_equal(media.read_frames(path, [number])[0], plain[number])


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "webm"])
@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_rotation_comes_before_size_and_box(tmp_path, suffix, degrees):
    path = tmp_path / f"a.{suffix}"
    write_video(path, [np.rot90(marked.picture(n), -degrees // 90) for n in range(3)], rotation_degrees=degrees)
    clip = open_clip(path)
    assert (clip.info.height, clip.info.width) == (48, 80)
    assert numbers_shown(path, [2]) == [2]
    scaled = next(clip.frames([2], size=(24, 60))).copy()
    assert scaled.shape == (24, 60, 3) and marked.bar_code(scaled) == 2
    np.testing.assert_array_equal(next(clip.frames([2], size=(24, 60), box=(1, 3, 9, 7))), scaled[1:10, 3:10])


def test_mirroring(sample, tmp_path):
    path = tmp_path / "a.mp4"
    data = sample("closed.mp4").read_bytes()
    matrix = data.index(b"tkhd") + 44
    path.write_bytes(data[:matrix] + (-65536).to_bytes(4, signed=True) + data[matrix + 4 :])
    assert marked.bar_code(media.read_frames(path, [5])[0, :, ::-1]) == 5


def test_the_size_is_the_first_frames_whatever_follows_or_the_header_says(tmp_path):
    for name, scale in (("a.ts", 1), ("b.ts", 2)):
        write_video(tmp_path / name, [marked.picture(n + 10 * scale, 48 * scale, 80 * scale) for n in range(10)])
    joined = (tmp_path / "a.ts").read_bytes() + (tmp_path / "b.ts").read_bytes()
    assert media.read_frames(joined, [15]).shape == (1, 48, 80, 3)
    assert numbers_shown(joined, range(20)) == list(range(10, 30))
    data = marked.write(tmp_path / "c.mp4", 3, sound=False).read_bytes()
    size = data.index(b"avc1", data.index(b"stsd")) + 28
    assert media.read_frames(data[:size] + b"\1\0\1\0" + data[size + 4 :], [1]).shape == (1, 48, 80, 3)


@pytest.mark.parametrize(("codec", "suffix"), [("libx264", "mp4"), ("libvpx-vp9", "webm"), ("ffv1", "mkv")])
@pytest.mark.parametrize("color_range", [1, 2])
def test_colour_matrix_and_range(tmp_path, codec, suffix, color_range):
    path = tmp_path / f"a.{suffix}"
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, width=80, height=48, pix_fmt="yuv420p")
        stream.codec_context.colorspace, stream.codec_context.color_range = 1, color_range
        frame = av.VideoFrame.from_ndarray(marked.picture(0), "rgb24")
        frame = frame.reformat(format="yuv420p", dst_colorspace="ITU709", dst_color_range=color_range)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    for size in (None, (36, 60)):
        assert np.abs(marked.cells(next(open_clip(path).frames([0], size=size)), 3, 5) - marked.PATCHES).max() <= 6


def test_scaling_down_is_antialiased(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(128, 128, 1), dtype=np.uint8).repeat(3, axis=2)
    write_video(tmp_path / "a.mp4", [noise])
    whole = Image.fromarray(media.read_frames(tmp_path / "a.mp4", [0])[0])
    scaled = next(open_clip(tmp_path / "a.mp4").frames([0], size=(32, 32)))
    assert np.abs(scaled - np.asarray(whole.resize((32, 32), Image.Resampling.BILINEAR), int)).mean() < 2


@pytest.mark.parametrize("size", [(32, 54), (32, 53), (31, 47), (96, 161)])
def test_scaling_fills_every_row_and_column(sample, size):
    scaled = next(open_clip(sample("closed.mp4")).frames([3], size=size))
    assert scaled.shape == (*size, 3) and marked.bar_code(scaled) == 3
    assert np.abs(scaled[-1, [0, -1]] - marked.PATCHES[[0, -1]].astype(int)).max() <= 8


def test_a_palette_is_not_lost_by_seeking(tmp_path):
    with av.open(str(tmp_path / "a.avi"), "w") as container:
        stream = container.add_stream("rawvideo", 25, width=80, height=48, pix_fmt="pal8")
        palette = np.random.default_rng(0).integers(256, size=(256, 4), dtype=np.uint8)
        for number in range(40):
            container.mux(stream.encode(av.VideoFrame.from_ndarray((marked.picture(number)[..., 0], palette), "pal8")))
    expected = palette[marked.picture(35)[..., 0], 1:]
    np.testing.assert_array_equal(media.read_frames(tmp_path / "a.avi", [35])[0], expected)


def test_an_animated_gif_is_a_video(tmp_path):
    images = [Image.fromarray(marked.picture(number)) for number in range(9)]
    images[0].save(tmp_path / "a.gif", save_all=True, append_images=images[1:], duration=100)
    assert media.probe(tmp_path / "a.gif").fps == 10
    assert numbers_shown(tmp_path / "a.gif", [8, 3]) == [8, 3]


def test_threads_share_a_clip(sample):
    path = sample("open.mkv")
    requests = np.random.default_rng(0).integers(60, size=(32, 4)).tolist()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda numbers: numbers_shown(path, numbers), requests)) == requests


def test_bad_requests(sample):
    path = sample("closed.mp4")
    assert media.read_frames(path, []).shape == (0, 48, 80, 3)
    for number in (-1, 60):
        with pytest.raises(MediaError, match=f"no frame {number}. Ask for frames 0 to 59"):
            media.read_frames(path, [3, number])
    with pytest.raises(ConfigError, match="whole frame numbers"):
        media.read_frames(path, [0.5])
    with pytest.raises(ValueError, match="does not fit"):
        next(open_clip(path).frames([0], box=(40, 0, 16, 16)))
