import math

import clu.metrics
import jax
import numpy as np
import pytest

from mmpre.errors import ConfigError
from mmpre.ops.image import coco_masks
from mmpre.tasks.referring_segmentation import letterbox
from mmpre.tasks.referring_segmentation.metrics import LogitIoU, MaskIoU, OverallIoU, SampleIoU


def covering(pixels):
    """Logits of a 40x40 square whose first pixels are foreground."""
    return np.where(np.arange(1600) < pixels, 20.0, -20.0).reshape(40, 40)


def batch_of(slots):
    """Slots whose true mask is the first 1000 pixels of a 40x40 image."""
    truth = covering(1000) > 0
    return {
        "mask_rle": np.array([coco_masks.encode_rle(truth).encode()] * slots, object),
        "inverse": np.array([letterbox.matrices(40, 40, 40)[1]] * slots),
        "target": np.array([truth] * slots, np.float32),
    }


def test_mask_iou_scores_the_real_sentences_of_valid_slots():
    logits = np.array([[covering(n) for n in row] for row in ([700, 950], [550, 0], [0, 0])])
    batch = batch_of(3) | {"valid": [True, True, False], "sentence_mask": [[1, 1], [1, 0], [1, 1]]}
    batch["mask_rle"][2] = b""
    scores = MaskIoU.from_model_output(logits[:, :, None], **batch).compute()
    # 700 of 1000 is not above 0.7.
    expected = {"iou": 2.2 / 3, "pr@50": 1, "pr@60": 2 / 3, "pr@70": 1 / 3, "pr@80": 1 / 3, "pr@90": 1 / 3}
    assert scores == pytest.approx(expected)


@pytest.mark.parametrize("metric", [MaskIoU, LogitIoU, SampleIoU, OverallIoU])
def test_merged_parts_equal_the_whole_and_padding_counts_for_nothing(metric):
    logits = np.array([covering(n) for n in (400, 800, 1300)])
    whole = metric.from_model_output(logits, **batch_of(3)).compute()
    parts = [
        metric.from_model_output(logits[:2], **batch_of(2)),
        metric.from_model_output(logits[[2, 0]], valid=[True, False], **batch_of(2)),
        metric.from_model_output(logits[:1], valid=[False], **batch_of(1)),
    ]
    assert metric.empty().merge(parts[0]).merge(parts[1]).merge(parts[2]).compute() == pytest.approx(whole)
    assert jax.tree.map(lambda *ranks: np.stack(ranks), *parts).reduce().compute() == pytest.approx(whole)
    assert parts[0].compute() != pytest.approx(whole)


def test_the_metrics_work_in_a_clu_collection():
    collection = clu.metrics.Collection.create(mask=MaskIoU, logit=LogitIoU, sample=SampleIoU, overall=OverallIoU)
    update = collection.single_from_model_output(logits=covering(600)[None], **batch_of(1))
    scores = collection.empty().merge(update).compute()
    assert (scores["mask"]["iou"], scores["sample"], scores["overall"]) == pytest.approx((0.6, 0.6, 0.6))
    assert scores["logit"] == pytest.approx({"iou": 60, "precision": 100})
    assert update.compute_values()["mask"]["pr@50"].value == 1


def test_nothing_scored_is_not_a_score_of_zero():
    assert math.isnan(MaskIoU.empty().compute()["iou"])


def test_logits_of_the_wrong_shape_are_explained():
    with pytest.raises(ConfigError, match="sentence_mask"):
        MaskIoU.from_model_output(np.zeros((2, 3, 10, 10)), **batch_of(2))
    with pytest.raises(ConfigError, match="Resize one"):
        LogitIoU.from_model_output(np.zeros((2, 10, 10)), **batch_of(2))
