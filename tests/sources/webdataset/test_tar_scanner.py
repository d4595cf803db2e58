import gzip
import lzma
import tarfile

import pytest

from mmpre.errors import ManifestError
from mmpre.sources.clips import read_clips
from mmpre.sources.webdataset.tar_scanner import scan
from tests.manifest_samples import contents, tar_bytes, write

# Headers at bytes 0 and 1536; the end mark at 2560.
WHOLE = tar_bytes({"a.mp4": "A" * 600, "b.mp4": "B"})


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_in_every_dialect(tmp_path, form):
    members = {"é" * 60 + "/" + "n" * 90 + ".mp4": "A" * 70_000, "b.mp4": "B"}
    rows = read_clips(write(tmp_path, "s.tar", tar_bytes(members, form)), split="train")
    assert rows.columns["path"].tolist() == [f"s.tar/{name}" for name in members]
    assert contents(rows) == [content.encode() for content in members.values()]


def test_hard_links_are_followed_and_symbolic_ones_refused(tmp_path):
    write(tmp_path, "in/a.mp4", "A")
    (tmp_path / "in/b.mp4").hardlink_to(tmp_path / "in/a.mp4")
    with tarfile.open(tmp_path / "s.tar", "w") as archive:
        archive.add(tmp_path / "in", ".")
    assert contents(read_clips(tmp_path / "s.tar", split="train")) == [b"A", b"A"]
    (tmp_path / "in/c.mp4").symlink_to("a.mp4")
    with tarfile.open(tmp_path / "t.tar", "w") as archive:
        archive.add(tmp_path / "in", ".")
    with pytest.raises(ManifestError, match=r"'c\.mp4' is a link.*--dereference"):
        read_clips(tmp_path / "t.tar", split="train")


BROKEN = {
    "is compressed.*with gunzip": ("s.tar", gzip.compress(WHOLE)),
    "is compressed.*with unxz": ("s.tar", lzma.compress(WHOLE)),
    "is compressed": ("s.tar.gz", gzip.compress(WHOLE)),
    "is empty": ("s.tar", b""),
    "is not a tar file.*html": ("s.tar", b"<html>Not found</html>"),
    "is truncated: it ends inside 'a.mp4'": ("s.tar", WHOLE[:1000]),
    "is truncated: it ends after 'a.mp4'": ("s.tar", WHOLE[:1536]),
    "is damaged: the header at byte 1,536, after 'a.mp4'": ("s.tar", WHOLE[:1536] + b"x" + WHOLE[1537:]),
    "is damaged: it has a gap of zeros at byte 1,536": ("s.tar", WHOLE[:1536] + bytes(512) + WHOLE[2048:]),
    "is damaged.*tar --concatenate": ("s.tar", WHOLE + WHOLE),
    "has no sample": ("s.tar", tar_bytes({})),
    "is a tar file.*suffix": ("shard", WHOLE),
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_tar_that_cannot_be_read(tmp_path, message):
    name, data = BROKEN[message]
    with pytest.raises(ManifestError, match=f"{name}: {message}"):
        read_clips(write(tmp_path, name, data), split="train")


def test_no_cut_or_changed_header_passes_for_a_shorter_tar(tmp_path):
    whole = tar_bytes({"a.mp4": "A", "é.mp4": "B"})  # Headers at 0, 1024 (extended) and 2048; the end mark at 3072.
    changed = [
        whole[:byte] + b"\x7f" + whole[byte + 1 :]
        for start in (0, 1024, 2048)
        for byte in range(start, start + 512, 13)
    ]
    for data in [*(whole[:length] for length in range(0, 3584, 64)), *changed]:
        with pytest.raises(ManifestError, match=r"truncated|damaged|empty|not a tar"):
            scan(write(tmp_path, "s.tar", data), len(data))
