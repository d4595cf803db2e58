import numpy as np

from mmpre import media
from mmpre.media.synthetic import write_video
from mmpre.media.video import video_index


def test_a_vp9_file_is_indexed_without_decoding_a_frame(tmp_path, monkeypatch):
    frames = np.random.default_rng(0).integers(0, 256, (3, 48, 80, 3), np.uint8)
    write_video(tmp_path / "clip.webm", frames)
    monkeypatch.delattr(video_index, "stub")
    monkeypatch.delattr(video_index, "_first_frames")
    info = media.probe(tmp_path / "clip.webm")
    assert (info.video_codec, info.num_frames, info.height, info.width) == ("vp9", 3, 48, 80)
