import numpy as np

import mmpre
from mmpre.media.opener import open_clip
from mmpre.pipeline.members import select
from tests.clips import assert_same_batches
from tests.tasks.chat.chats import chat, video


def test_a_video_cache_keeps_the_sampled_frames_at_the_models_size_and_the_same_tokens(checkpoint, manifest, tmp_path):
    rows = manifest(
        [chat(video("clip.mp4", video_start=2, video_end=6), "A."), chat("<image>Hi", "B.", images=["wide.png"])]
    )
    recipe = checkpoint("qwen3_vl")
    bindings = ["SEQUENCE_LENGTH = 256", "VIDEO_MIN_PIXELS = 1024", "VIDEO_MAX_PIXELS = 16384"]
    mmpre.cache(recipe, manifest=rows, bindings=bindings, out=tmp_path, media="video")
    got, expected = (
        next(mmpre.load(recipe, bindings=bindings, batch_size=2, compact=True, **data))
        for data in ({"cache_dir": tmp_path}, {"manifest": rows})
    )
    # The sampled frames are about 10 levels apart.
    np.testing.assert_allclose(*(each.pop("pixel_values_videos").astype(int) for each in (got, expected)), atol=2)
    assert_same_batches([got], [expected])
    (member,) = select(recipe, "train", bindings=bindings).read(cache_dir=tmp_path)
    stored = open_clip(member.rows.files(0)[0][1]).packets.info
    assert stored.num_frames == 8 and stored.height * stored.width * 8 <= 16384
