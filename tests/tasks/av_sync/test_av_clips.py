import pytest

from mmpre.errors import ManifestError
from mmpre.tasks.av_sync.av_clips import read_av_clips
from tests.manifest_samples import values, write

VGGSOUND = 'a,1,zebra,train\nb,30,"dog, barking",train\nc,5,ant,test\nd,0,zebra,test\n'
HEADER = "path,offset_sec,vstart_sec\n"


def test_vggsound_ranks_classes_after_filtering(tmp_path):
    path = write(tmp_path, "vggsound.csv", VGGSOUND)
    found = values(read_av_clips(path, split="train"))
    assert (found["id"], found["label"]) == (["a_1000_11000", "b_30000_40000"], [2, 1])
    assert found["start_seconds"] == [None, None]
    write(tmp_path, "filtered/bad.txt", "c_5000_15000.mp4\n")
    write(tmp_path, "filtered/none.txt")
    assert values(read_av_clips(path, split="train", exclude=tmp_path / "filtered"))["label"] == [1, 0]


def test_sparse_classes_of_an_id_list(tmp_path):
    rows = read_av_clips(
        write(tmp_path, "vggsound_valid.txt", "a_1000_11000\nb_30000_40000\n"),
        split="valid",
        label_file=write(tmp_path, "vggsound.csv", VGGSOUND),
        sparse_classes=write(tmp_path, "picked.csv", "class\tis_sparse\nzebra\ty\ndog, barking\tn\nant\ty\n"),
    )
    assert (values(rows)["id"], values(rows)["label"], rows.class_names) == (["a_1000_11000"], [1], ("ant", "zebra"))


def test_audioset_with_its_labels_and_offsets(tmp_path):
    text = 'unbalanced/aaaaaaaaaaa,0.0,10.0,"0",train\nbalanced/bbbbbbbbbbb,30.000,36.5,"/m/02,/m/01",train\n'
    offsets = write(tmp_path, "offsets.csv", HEADER + "balanced/bbbbbbbbbbb_30000_36500,-0.2,1.16\n")
    labels = write(tmp_path, "audioset_labels.csv", "0,/m/01,Speech\n1,/m/02,Dog\n")
    found = values(read_av_clips(write(tmp_path, "audioset.csv", text), split="valid", labels=labels, offsets=offsets))
    assert found["path"] == ["balanced_train_segments/bbbbbbbbbbb_30000_36500"]
    assert (found["label"], found["offset_sec"], found["vstart_sec"]) == ([1], [-0.2], [1.16])
    assert values(read_av_clips(offsets, split="valid"))["path"] == found["path"]


def test_offset_files_are_merged_and_joined_outside_training(tmp_path):
    write(tmp_path, "fixed/test.csv", HEADER + "a,1.4,0.88\n")
    write(tmp_path, "fixed/valid.csv", "path,offset_sec,v_start_sec,oos_target\nb,-1,2,True\n")
    path = write(tmp_path, "ids.txt", "b\nvideos/a.mp4\n")
    found = values(read_av_clips(path, split="test", offsets=tmp_path / "fixed"))
    assert (found["offset_sec"], found["vstart_sec"], found["oos_target"]) == ([-1, 1.4], [2, 0.88], [1, None])
    assert values(read_av_clips(path, split="train", offsets=tmp_path / "fixed"))["offset_sec"] == [None, None]


@pytest.mark.parametrize(
    ("manifest", "offsets", "message"),
    [
        ("a\n", "a,1,2\na.mp4,1,3\n", r"o\.csv:3: the fixed offset of 'a' conflicts with the one at .*o\.csv:2"),
        ("a\nb\n", "a,1,2\n", r"m\.csv:2: 'b' has no fixed offset"),
        (HEADER + "a,1,3\n", "a,1,2\n", "conflicts with that in `offsets`"),
        (HEADER + "a,1,\n", "a,1,2\n", ":2: the row gives only one of"),
        ("path,offset_sec\na,1\n", "a,1,2\n", "has only one of the columns"),
        (HEADER + "a,1,-2\n", "a,1,2\n", "Times count from 0"),
    ],
)
def test_bad_offsets(tmp_path, manifest, offsets, message):
    with pytest.raises(ManifestError, match=message):
        read_av_clips(
            write(tmp_path, "m.csv", manifest), split="test", offsets=write(tmp_path, "o.csv", HEADER + offsets)
        )


def test_a_clip_without_an_offset_can_be_dropped_or_drawn(tmp_path, caplog):
    path, offsets = write(tmp_path, "m.csv", "a\nb\nc\n"), write(tmp_path, "o.csv", HEADER + "a,1,2\nc,-1,3\n")
    with pytest.raises(ManifestError, match=r"read_av_clips\.on_missing_offset to 'drop'"):
        read_av_clips(path, split="test", offsets=offsets)
    rows = read_av_clips(path, split="test", offsets=offsets, on_missing_offset="drop")
    assert (values(rows)["id"], values(rows)["offset_sec"], rows.lines.tolist()) == (["a", "c"], [1, -1], [1, 3])
    assert "1 of 3 clips, such as 'b', have no fixed offset in `offsets`, and are left out" in caplog.text
    rows = read_av_clips(path, split="test", offsets=offsets, on_missing_offset="draw")
    assert values(rows)["offset_sec"] == [1, None, -1]
    with pytest.raises(ManifestError, match="no row has an offset"):
        read_av_clips(write(tmp_path, "m.csv", "b\n"), split="test", offsets=offsets, on_missing_offset="draw")


def test_the_sparse_clean_file_keeps_clips_in_sync(tmp_path):
    text = "dataset_name,video_id,vstart_sec,offset_sec,is_sync\nv,a,4.64,-1.0,1\nv,b,0.12,1.2,0\n"
    found = values(read_av_clips(write(tmp_path, "clean.csv", text), split="test"))
    assert (found["path"], found["offset_sec"], found["vstart_sec"]) == (["a"], [-1], [4.64])


def test_published_files(shared):
    folder = shared / "media/annotations"
    assert values(read_av_clips(folder / "vggsound_test.txt", split="test"))["id"][0] == "---g-f_I2yQ_1000_11000"
    assert values(read_av_clips(folder / "vggsound_fixed_offsets.csv", split="test"))["vstart_sec"][:2] == [0.88, 0.6]
    assert len(read_av_clips(folder / "vggsound_sparse_clean_fixed_offsets.csv", split="test")) == 31
