import numpy as np
import pytest

from mmpre import ManifestError
from mmpre.tasks.speech.transcripts import read_transcripts


def read(path, text, split="train"):
    path.write_text(text)
    return read_transcripts(path, split=split)


def test_nemo(tmp_path):
    lines = (
        '{"audio_filepath": "a.wav", "offset": 1.5, "duration": 2, "text": "007", "lang": "de"}\n'
        '{"audio_filepath": "b.wav", "duration": 0, "text": "NA"}\n'
    )
    rows = read(tmp_path / "nemo.json", lines)
    keys = ("start_seconds", "end_seconds", "transcript_text", "spoken_language")
    found = [[rows.cells(row)[key] for key in keys] for row in range(2)]
    np.testing.assert_equal(found, [[1.5, 3.5, "007", "de"], [np.nan, np.nan, "NA", ""]])


def test_common_voice(tmp_path):
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips" / "a.mp3").touch()
    lines = (
        'client_id\tpath\tsentence\tlocale\tsegment\n1\ta.mp3\t"Stop, he said.\ten\t\n2\ta.mp3\t"No," I said.\ten\tx\n'
    )
    rows = read(tmp_path / "train.tsv", lines)
    assert [rows.cells(row)["transcript_text"] for row in range(len(rows))] == ['"Stop, he said.', '"No," I said.']
    assert [path for _, path in rows.files(0)] == [str(tmp_path / "clips" / "a.mp3")]


def test_a_duration_alone_is_no_time_range(tmp_path):
    assert np.isnan(read(tmp_path / "a.csv", "path,text,duration\na.wav,Hi,2\n").cells(0)["end_seconds"])


def test_only_training_needs_the_text(tmp_path):
    assert read(tmp_path / "a.csv", "path\na.wav\n", "test").cells(0)["transcript_text"] == ""
    with pytest.raises(ManifestError, match="text"):
        read(tmp_path / "a.csv", "path\na.wav\n")
