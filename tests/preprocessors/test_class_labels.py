import pytest

from mmpre.pipeline import members


@pytest.mark.parametrize(("labels", "classes", "warns"), [("abc", 400, True), ("012", 400, True), ("abc", 3, False)])
def test_fewer_classes_than_the_recipe_is_set_for_give_a_warning(tmp_path, caplog, labels, classes, warns):
    (tmp_path / "clips.csv").write_text("path,label\n" + "".join(f"{label}.mp4,{label}\n" for label in labels))
    members.select("kinetics", "train", bindings=[f"NUM_CLASSES = {classes}"]).read(tmp_path / "clips.csv")
    assert ("NUM_CLASSES" in caplog.text) == warns
    assert ("has 3 classes, but the recipe is set for 400" in caplog.text) == warns
