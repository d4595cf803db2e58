"""Media that reveals its origin: each frame shows its number as a bar code, and the sound clicks at known times."""

import av
import numpy as np

from mmpre.media.synthetic import write_video

PATCHES = np.array([[200, 40, 40], [40, 180, 60], [40, 60, 200], [32, 32, 32], [224, 224, 224]], np.uint8)
CLICK_SECONDS = (0.4, 1.2, 1.8)


def picture(number, height=48, width=80):
    """Two bands of bar code, a band that moves, and five colour patches."""
    bits = np.array([1, *np.unpackbits(np.uint8(number % 256)), 0])[np.arange(width) * 10 // width]
    pixels = np.zeros((height, width, 3), np.uint8)
    band = height // 4
    pixels[:band] = 255 * bits[:, None]
    pixels[band : 2 * band] = 255 * (1 - bits[:, None])
    pixels[2 * band : 3 * band] = (128 + 100 * np.sin((np.arange(width) + number) / 3))[:, None]
    pixels[3 * band :] = PATCHES[np.arange(width) * 5 // width]
    return pixels


def cells(frame, band, count):
    height, width = frame.shape[:2]
    return frame[int((band + 0.5) * height / 4), ((np.arange(count) + 0.5) * width / count).astype(int)].astype(int)


def bar_code(frame):
    bits, inverse = (cells(frame, band, 10).mean(axis=1) > 128 for band in (0, 1))
    assert bits[0] and not bits[9] and (bits != inverse).all()
    return int(np.packbits(bits[1:9])[0])


def clicks(seconds, rate, times=CLICK_SECONDS):
    """10 ms bursts at 1500 Hz over faint noise."""
    samples = np.random.default_rng(0).normal(0, 0.01, round(seconds * rate))
    burst = 0.7 * np.sin(2 * np.pi * 1500 * np.arange(rate // 100) / rate)
    for time in times:
        if time + 0.01 < seconds:
            samples[round(time * rate) :][: len(burst)] = burst
    return samples.astype(np.float32)


def click_times(samples, rate):
    loud = np.flatnonzero(np.abs(samples) > np.abs(samples).max() / 2)
    return loud[np.diff(loud, prepend=-rate) > rate // 10] / rate


def write(path, count=60, *, sound=True, sample_rate=48000, fps=25, **options):
    audio = clicks(count / fps, sample_rate) if sound else None
    write_video(path, map(picture, range(count)), fps=fps, audio=audio, sample_rate=sample_rate, **options)
    return path


def write_sound(path, samples, rate, codec):
    with av.open(str(path), "w") as container:
        samples = np.atleast_2d(samples)
        layout = av.AudioLayout(f"{len(samples)}c").name
        stream = container.add_stream(codec, rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(samples.astype(np.float32), "fltp", layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def remux(source, target, change, **options):
    """Copies the packets for which `change(packet, number in its stream)`, which may alter them, is not False."""
    with av.open(str(source)) as old, av.open(str(target), "w", container_options=options) as new:
        streams = [new.add_stream_from_template(stream) for stream in old.streams]
        counts = [0] * len(streams)
        for packet in old.demux():
            number = counts[packet.stream_index]
            counts[packet.stream_index] += 1
            if packet.size and change(packet, number) is not False:
                packet.stream = streams[packet.stream_index]
                new.mux(packet)
    return target


def plain_frames(path):
    """What PyAV gives when it decodes the file from start to end."""
    with av.open(path, metadata_errors="ignore") as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def _x264(params):
    return {"video_options": {"x264-params": f"keyint=12:min-keyint=12:scenecut=0:b-adapt=0:{params}"}}


_B_FRAMES = {"video_options": {"g": "12", "bf": "2"}}
_SHORT_GROUPS = {"video_options": {"g": "12"}}
KINDS = {
    "closed.mp4": _x264("bframes=3"),
    "open.mp4": _x264("bframes=3:open-gop=1:keyint=14"),
    "refresh.mp4": _x264("bframes=0:intra-refresh=1"),
    "front.mp4": {**_x264("bframes=2"), "container_options": {"movflags": "faststart"}},
    "negative.mp4": {**_x264("bframes=3"), "container_options": {"movflags": "negative_cts_offsets"}},
    "fragments.mp4": {**_x264("bframes=2"), "container_options": {"movflags": "frag_keyframe+delay_moov"}},
    "hevc.mp4": {"video_codec": "libx265", "video_options": {"x265-params": "log-level=none:pools=none:keyint=14"}},
    "mpeg4.mp4": {"video_codec": "mpeg4", **_B_FRAMES},
    "prores.mov": {"video_codec": "prores", "audio_codec": "pcm_s24le"},
    "raw.mov": {"video_codec": "qtrle", "audio_codec": "alac", **_SHORT_GROUPS},
    "open.mkv": {**_x264("bframes=3:open-gop=1:keyint=14"), "audio_codec": "flac"},
    "ntsc.mkv": {**_x264("bframes=2"), "fps": 29.97, "sample_rate": 44100},
    "vp9.webm": _SHORT_GROUPS,
    "vp8.webm": {"video_codec": "libvpx", "video_options": {"g": "20", "auto-alt-ref": "1", "b": "300k"}},
    "open.ts": _x264("bframes=3:open-gop=1:keyint=14"),
    "interlaced.ts": {**_x264("bframes=2:tff=1"), "audio_codec": "mp2"},
    "mpeg2.ts": {"video_codec": "mpeg2video", **_B_FRAMES},
    "mpeg2.mpg": _B_FRAMES,
    "simple.avi": _SHORT_GROUPS,
    "reordered.avi": _B_FRAMES,
    "h264.avi": {"video_codec": "libx264", **_x264("bframes=3")},
    "mjpeg.avi": {"video_codec": "mjpeg"},
    "h264.flv": {**_x264("bframes=2"), "sample_rate": 44100},
    "wmv.wmv": {"video_codec": "wmv2", "sound": False, **_SHORT_GROUPS},
    "bare.h264": {**_x264("bframes=3"), "sound": False},
}
