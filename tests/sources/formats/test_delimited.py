import pytest

from mmpre.errors import ManifestError
from mmpre.sources.chat.conversations import read_conversations
from mmpre.sources.clips import read_clips
from tests.manifest_samples import values, write


def read(folder, text, **options):
    return read_clips(write(folder, "list.csv", text), split="train", **options)


@pytest.mark.parametrize(
    "text",
    [
        "path,label,start_seconds\na b.mp4,1,0.5\nc.mp4,2,3\n",
        "path;label;start_seconds\na b.mp4;1;0,5\nc.mp4;2;3\n",
        "path\tlabel\tstart_seconds\na b.mp4\t1\t0,5\nc.mp4\t2\t3\n",
        "path|label|start_seconds\na b.mp4|1|0.5\nc.mp4|2|3\n",
        "path label start_seconds\na b.mp4 1 0.5\nc.mp4   2 3\n",
        'label path start_seconds\n1 "a b.mp4" 0.5\n2 c.mp4 3\n',
        "sep=;\npath;label;start_seconds\na b.mp4;1;0,500\nc.mp4;2;3\n",
        '" Path " , "LABEL" , "Start Seconds"\n"a b.mp4" , "1" , "0,5"\n"c.mp4","2","3"\n',
        "My clips,,\nSplit:,train,\n,,\npath,label,start_seconds,\na b.mp4,1,0.5,\n,,,\nc.mp4,2,3,\n",
        "# made today\npath,label,start_seconds\na b.mp4,1.0,5e-1\n# a note\npath,label,start_seconds\nc.mp4,2e0,3\n",
        ",path,label,start_seconds\n0,a b.mp4,1,00:00:00.5\n1,c.mp4,2,0:00:03\n",
        "path,label,start_seconds,notes\na b.mp4,1,0.5\nc.mp4,2,3,fine\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    found = values(read(tmp_path, text))
    assert (found["path"], found["label"], found["start_seconds"]) == (["a b.mp4", "c.mp4"], [1, 2], [0.5, 3])


@pytest.mark.parametrize(
    ("text", "paths", "labels"),
    [
        ("007 3\n1e5 4\n", ["007", "1e5"], [3, 4]),
        ("take 2.mp4 3\nan old take.mp4 4\n", ["take 2.mp4", "an old take.mp4"], [3, 4]),
        ("an old take 3\nb 4\n", ["an old take", "b"], [3, 4]),
        ("yes, no.mp4 3\na, b.mp4 4\n", ["yes, no.mp4", "a, b.mp4"], [3, 4]),
        ("a.mp4 playing the drums\nb c.mp4 eating\n", ["a.mp4", "b c.mp4"], [1, 0]),
        ("one clip.mp4\nclip 2.mp4\n", ["one clip.mp4", "clip 2.mp4"], [-1, -1]),
        ("[HD] a.mp4 1\n#1.mp4 2\n", ["[HD] a.mp4", "#1.mp4"], [1, 2]),
        ("a.mp4 120 3\nb.mp4 90 4\n", ["a.mp4", "b.mp4"], [3, 4]),
        ("Training clips of May\n\na.mp4 3\nb.mp4 4\n", ["a.mp4", "b.mp4"], [3, 4]),
        ("Training clips\na.mp4,3\nb.mp4,4\n", ["a.mp4", "b.mp4"], [3, 4]),
        ("Video list\npath label\na 3\n", ["a"], [3]),
        ("12;Holding it, upright\n13;Dropping it\n", ["12", "13"], [1, 0]),
        ("a,video\nb,image\n", ["a", "b"], [1, 0]),
        ("path\nclip 1\nclip 2\n", ["clip 1", "clip 2"], [-1, -1]),
    ],
)
def test_lists_without_column_names(tmp_path, text, paths, labels):
    found = values(read(tmp_path, text))
    assert (found["path"], found["label"]) == (paths, labels)


@pytest.mark.parametrize(
    ("present", "path", "count", "label"),
    [("take/img_00001.jpg", "take", 2, 7), ("take 2.mp4", "take 2", -1, 7), ("take 2 7.mp4", "take 2 7", -1, -1)],
)
def test_the_files_settle_what_a_line_leaves_open(tmp_path, present, path, count, label):
    write(tmp_path, present)
    found = values(read(tmp_path, "take 2 7\n"))
    assert (found["path"], found["frame_count"], found["label"]) == ([path], [count], [label])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\na.mp4,1\nb,c.mp4,2\n", ":3: the row has 3 cells, where the others have 2"),
        ('path,label\na.mp4,1\n"b.mp4,2\nc.mp4,3\n', ":3: a quotation mark is not closed"),
        ('path,label\n"a.mp4,1\nb.mp4",2\n', ":2: the path .* holds a line break"),
        ("path,label,Label\na.mp4,1,2\n", "two columns named 'label'"),
        ("ptah,lable\na,1\n", "has a column 'ptah'. Did you mean 'path'"),
        ("foo,bar\na.mp4,1\n", "has no column 'path', only"),
        ("a.mp4,x,y\n", "has 3 columns and no header"),
        ("1,a.mp4\n2,b.mp4\n", "file name where the label belongs"),
        ("a.mp4 1\nb.mp4 2 3\nc.mp4 3\n", ":2: the row has 3 cells"),
        ("path,label\na.mp4,1\nTotal,1\n", ":3: the last row, 'Total', looks like a sum"),
        ("path,label\n#NAME?,1\n", ":2: .* took the name for a formula"),
    ],
)
def test_doubt_is_an_error(tmp_path, text, message):
    with pytest.raises(ManifestError, match=message):
        read(tmp_path, text)


def test_line_numbers_count_breaks_inside_cells_over_many_rows(tmp_path):
    text = "path,caption\n\n" + "".join(f'{n}.jpg,"one\ntwo"\n' for n in range(1500))
    assert read_conversations(write(tmp_path, "a.csv", text), split="train").lines.tolist() == list(range(3, 3003, 2))


def test_a_tsv_that_never_quotes_keeps_its_quotation_marks(tmp_path):
    path = write(tmp_path, "a.tsv", 'path\tcaption\na.jpg\t"Stop" it says\n')
    assert r"\"Stop\" it says" in read_conversations(path, split="train").columns["text"][0]
