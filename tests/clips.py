"""Small real clips, and the `av_sync` recipe shrunk to fit them."""

import numpy as np

from mmpre.cli.main import main
from mmpre.media.synthetic import write_video

TINY_AV = ["probe_clip.short_side = 32", "crop_or_zoom.size = 24", "NUM_SEGMENTS = 2"]


def write_clips(folder, count, *, bad=(), seconds=8):
    """Writes clips of moving noise with sound, some of them empty files, and returns their manifest."""
    folder.mkdir(exist_ok=True)
    for number in range(count):
        path = folder / f"clip{number}.mp4"
        if number in bad:
            path.touch()
            continue
        random = np.random.default_rng(number)
        picture = np.kron(random.integers(60, 200, (4, 6, 1)), np.ones((8, 8, 3))).astype(np.uint8)
        frames = (np.roll(picture, shift, axis=1) for shift in range(25 * seconds))
        write_video(path, frames, audio=random.uniform(-0.3, 0.3, 16000 * seconds))
    manifest = folder / "clips.csv"
    manifest.write_text("path,label\n" + "".join(f"clip{number}.mp4,{'ab'[number % 2]}\n" for number in range(count)))
    return manifest


def command(*words, bindings=TINY_AV):
    """Runs `mmpre` in this process, and returns its exit status."""
    return main([*map(str, words), *(f"--gin={binding}" for binding in bindings)])


def assert_same_batches(got, expected):
    got, expected = list(got), list(expected)
    assert len(got) == len(expected) > 0
    for one, other in zip(got, expected, strict=True):
        assert one.keys() == other.keys()
        for key in one:
            np.testing.assert_array_equal(one[key], other[key], err_msg=key, strict=True)


def shard_bytes(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*-of-*")}
