import pytest

from mmpre.tasks.chat.frame_sampling import RULES, Sampling, Timeline


@pytest.mark.parametrize(
    ("rule", "total", "count", "head", "last"),
    [
        ("qwen2", 300, 20, [0, 15, 30], 285),
        ("qwen3", 300, 20, [0, 16, 31], 299),
        ("qwen3", 315, 21, [0, 16, 31], 314),
        ("qwen_vl_utils", 315, 20, [0, 17, 33], 314),
        ("smolvlm", 300, 20, [0, 15, 31], 299),
        ("smolvlm", 9000, 64, [30, 171, 313], 8970),
    ],
)
def test_each_rule_picks_what_its_tool_does(rule, total, count, head, last):
    ticks = Sampling(rule, 2, 4, 64).ticks(Timeline(0, total, 30, (8, 8))).tolist()
    assert (len(ticks), ticks[:3], ticks[-1]) == (count, head, last)


@pytest.mark.parametrize("rule", RULES)
def test_a_video_of_one_frame_gives_it(rule):
    assert Sampling(rule, 2, 4, 64).ticks(Timeline(0, 1, 30, (8, 8))).tolist() == [0]
