import pytest

from mmpre.errors import ManifestError
from mmpre.sources.clips import read_clips
from mmpre.sources.labels import read_classes
from tests.manifest_samples import values, write

NAMES = ("zip, fast", "air drum")


@pytest.mark.parametrize(
    "content",
    [
        "zip, fast\r\n\r\nair drum\r\n",
        '"zip, fast"\nair drum',
        "1 zip, fast\n2 air drum\n",
        "1: air drum\n0: zip, fast\n",
        "air drum\t1\nzip, fast\t0\n",
        'Classes of May\nID,Name\n1,air drum\n0,"zip, fast"\n',
        'index,mid,display_name\n0,/m/01,"zip, fast"\n1,/m/02,air drum\n',
        '0,/m/01,"zip, fast"\n1,/m/02,"air drum"\n',
        list(NAMES),
        {"air drum": "1", "zip, fast": "0"},
        {"1": "air drum", "0": "zip, fast"},
        [{"id": 1, "name": "air drum"}, {"id": 0, "name": "zip, fast"}],
        {"categories": [{"id": 10, "name": "air drum"}, {"id": 9, "name": "zip, fast"}]},
    ],
)
def test_class_list_forms(tmp_path, content):
    assert read_classes(write(tmp_path, "classes.txt", content)).names == NAMES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cat\ndog\ncat\n", "'cat', id 2, is empty or listed twice"),
        ("0 cat\n1 dog\nemu\n", "but 'emu' does not"),
        ("label\ncat\n", "could be a header or a class"),
        ({"cat": 10**9}, "has the id 1000000000"),
        ("", "lists no classes"),
    ],
)
def test_bad_class_lists(tmp_path, content, message):
    with pytest.raises(ManifestError, match=message):
        read_classes(write(tmp_path, "classes.txt", content))


def ids(folder, written, **options):
    text = "path,label\n" + "".join(f"{number}.mp4,{label}\n" for number, label in enumerate(written))
    return values(read_clips(write(folder, "a.csv", text), split="train", **options))["label"]


def test_a_class_list_gives_the_ids(tmp_path, caplog):
    assert ids(tmp_path, ["air drum", "Air_Drum", "0", "-1"], labels=NAMES) == [1, 1, 0, -1]
    assert ids(tmp_path, ["dog"], labels={"cat": 1, "dog": 5}) == [5]
    assert ids(tmp_path, ["2", "cat"], labels=write(tmp_path, "classes.txt", "1 cat\n2 dog\n")) == [1, 0]
    assert not caplog.records


@pytest.mark.parametrize(
    ("labels", "classes", "message"),
    [
        (["air drun"], NAMES, ":2: the label 'air drun' is not in the class list. Did you mean 'air drum'"),
        (["2"], NAMES, "numbers them 0 to 1"),
        (["1", "2", "1O"], None, ":4: the label '1O' is not a whole number"),
        (["1.5"], None, "not a whole number"),
        (["-2"], None, "they count from 0"),
    ],
)
def test_bad_labels(tmp_path, labels, classes, message):
    with pytest.raises(ManifestError, match=message):
        ids(tmp_path, labels, labels=classes)


def test_text_labels_are_sorted_over_the_whole_manifest(tmp_path, caplog):
    path = write(
        tmp_path, "a.csv", "path,label,split\na,zebra,val\nb,ant,train\nc,big\u00a0cat,train\nd,big cat,test\n"
    )
    rows = read_clips(path, split="val")
    assert (values(rows)["label"], rows.class_names) == ([2], ("ant", "big cat", "zebra"))
    assert not caplog.records


def test_separate_split_files_get_a_warning(tmp_path, caplog):
    assert ids(tmp_path, ["dog", "cat"]) == [1, 0]
    assert [(record.name, "--labels" in record.message) for record in caplog.records] == [("mmpre", True)]
