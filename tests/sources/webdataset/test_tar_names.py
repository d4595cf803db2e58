import pytest

from mmpre.errors import ManifestError
from mmpre.sources.clips import read_clips
from mmpre.sources.webdataset.tar_names import find_tars
from tests.manifest_samples import write, write_tar

FILES = ["s-08.tar", "s-09.tar", "s-10.tar", "s-10_stats.json", ".s-11.tar", "a/9.tar", "a/10.tar", "b/c/9.tar"]


@pytest.mark.parametrize(
    ("pattern", "inner", "expected"),
    [
        ("s-{08..10}.tar", "", FILES[:3]),
        ("s-{10,08,10}.tar", "", ["s-10.tar", "s-08.tar"]),
        ("a/{9..10}.tar", "a", ["9.tar", "10.tar"]),
        ("{a,b/c}/9.tar", "", ["a/9.tar", "b/c/9.tar"]),
        ("*s-*", "", FILES[:3]),
        ("s-0[89].tar", "", FILES[:2]),
        ("**/9.tar", "", ["a/9.tar", "b/c/9.tar"]),
    ],
)
def test_patterns_in_a_folder_whose_own_name_looks_like_one(tmp_path, pattern, inner, expected):
    folder = tmp_path / "set [v1] {a,b}"
    for name in FILES:
        write(folder, name)
    assert find_tars(f"{folder}/{pattern}") == (str(folder / inner), expected)


def test_a_pattern_follows_links(tmp_path):
    write(tmp_path, "disk/part/0.tar")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/part").symlink_to(tmp_path / "disk/part")
    assert find_tars(f"{tmp_path}/data/*/*.tar")[1] == find_tars(f"{tmp_path}/data/**/*.tar")[1] == ["part/0.tar"]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("s-{0..1}.tar", r"s-1\.tar: there is no such file"),
        ("t-*.tar", r"t-\*\.tar: matches no \.tar file"),
        ("s-{0..99999999999}.tar", "stands for over 1,000,000 files"),
        ("*.csv", "matches no file"),
    ],
)
def test_missing_shards(tmp_path, monkeypatch, pattern, message):
    write_tar(tmp_path, "s-0.tar", {"a.mp4": ""})
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ManifestError, match=message):
        read_clips(pattern, split="train")
