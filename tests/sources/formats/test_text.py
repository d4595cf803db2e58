import bz2
import codecs
import gzip
import lzma
import os
import unicodedata
from pathlib import Path

import pytest

from mmpre.errors import ManifestError
from mmpre.sources.chat.conversations import read_conversations
from mmpre.sources.clips import read_clips
from mmpre.sources.formats.text import load_json, read_text, split_lines
from tests.manifest_samples import TEXT_SAMPLES, values, write, write_sample

SAVED_AS = {
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "utf-16 big-endian without a mark": lambda text: text.encode("utf-16-be"),
    "utf-32 without a mark": lambda text: text.encode("utf-32-le"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode("utf-16")),
    "xz": lambda text: lzma.compress(text.encode()),
    "utf-32": lambda text: text.encode("utf-32"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
    "empty lines": lambda text: f"\n \n{text}\n\n".encode(),
    "no last newline": lambda text: text.rstrip("\n").encode(),
}


@pytest.mark.parametrize("name", TEXT_SAMPLES)
def test_every_format_reads_alike_however_it_was_saved(tmp_path, name):
    reader, path = write_sample(tmp_path, name)
    clean, text = reader(path, split="train"), Path(path).read_text("utf-8")
    backslashes = text.replace("/", "\\\\" if ".json" in name else "\\").encode()
    for how, data in {**{how: save(text) for how, save in SAVED_AS.items()}, "backslashes": backslashes}.items():
        rows = reader(write(tmp_path, name, data), split="train")
        assert (values(rows), rows.class_names) == (values(clean), clean.class_names), how


def test_windows_encoding_is_announced(tmp_path, caplog):
    assert read_text(write(tmp_path, "a.csv", "a\n\u201ccafé\u201d".encode("cp1252"))) == "a\n\u201ccafé\u201d"
    assert "a.csv:2: is not UTF-8, so it is read as Windows-1252" in caplog.text


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a\nфильм.mp4".encode("cp1251"), ":2: is not UTF-8, and its encoding cannot be told"),
        ("猫の動画.mp4".encode("shift_jis"), "encoding cannot be told"),
        ("café.mp4".encode("mac_roman"), "encoding cannot be told"),
        ("café.mp4".encode("cp850"), "encoding cannot be told"),
        ("é.mp4\n".encode() + "é.mp4".encode("cp1252"), ":2: is not UTF-8"),
        (b"a.mp4,cat\0\nb.mp4,dog", "zero byte"),
        ("a.mp4".encode("utf-16")[:-1], "not valid UTF-16"),
        (b"PK\x03\x04", "spreadsheet"),
        (gzip.compress(b"a.mp4\n" * 9, mtime=0)[:-9], "compressed, but damaged or cut short"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"\0\0\0\x18ftypmp42\0\0\0\0", "not a text file"),
        (b"a.mp4\n" * 1000 + b"\0\0", ":1001: holds a zero byte"),
        (b"", "has no rows"),
        (b"path,label\n", "has no rows"),
        (b'[{"path": "a"},\n{"path"', ":2: is not valid JSON"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, data, message):
    with pytest.raises(ManifestError, match=message):
        read_clips(write(tmp_path, "a.csv", data), split="train")


@pytest.mark.parametrize("text", ["é.mp4", "BMW/café.mp4", "ID3,größe", "x,5 €", "001 3"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_short_files(tmp_path, text, encoding):
    assert read_text(write(tmp_path, "a.csv", text.encode(encoding))) == text


def test_a_pipe_serves_every_split():
    reading, writing = os.pipe()
    os.write(writing, b"path,split\n" + b"a.mp4,train\n" * 1000 + b"b.mp4,val\n")
    os.close(writing)
    assert [len(read_clips(f"/dev/fd/{reading}", split=split)) for split in ("train", "val")] == [1000, 1]
    os.close(reading)


def test_missing_file(tmp_path):
    with pytest.raises(ManifestError, match=r"nope\.csv: there is no such file"):
        read_clips(tmp_path / "nope.csv", split="train")


def test_lines_are_whole_across_blocks():
    lines = [f"line {number}" if number % 7 else "" for number in range(1, 80_001)]
    assert list(split_lines("\n".join(lines) + "\n", "a")) == lines


def test_line_limit(tmp_path, monkeypatch):
    path = write(tmp_path, "a.csv", f"path,caption\na.jpg,{'x' * 200_000}\n")
    assert len(read_conversations(path, split="train")) == 1
    monkeypatch.setenv("MMPRE_MAX_MANIFEST_LINE_BYTES", "1000")
    with pytest.raises(ManifestError, match=r"a\.csv:2: .* raise MMPRE_MAX_MANIFEST_LINE_BYTES"):
        read_conversations(path, split="train")


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_nesting_limit(tmp_path, name):
    with pytest.raises(ManifestError, match=r"nesting is 100,001.*MMPRE_MAX_JSON_DEPTH"):
        read_clips(write(tmp_path, name, '{"path": ' + "[" * 100_000), split="train")


def test_brackets_in_strings_are_not_nesting():
    assert load_json(r'["[[[\"[[[", "\\", "", "{{{"]', 1) == ['[[["[[[', "\\", "", "{{{"]
