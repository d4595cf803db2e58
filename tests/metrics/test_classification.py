import functools
import pickle

import clu.metrics
import numpy as np
import pytest

from mmpre.errors import ConfigError
from mmpre.metrics import MultiViewAccuracy
from mmpre.metrics.classification import accuracy

score = MultiViewAccuracy.from_model_output


def test_views_are_averaged_after_the_softmax():
    # The mean of the logits would choose class 0.
    logits = np.array([[[100, 0], [0, 4], [0, 4]]])
    assert score(logits, label=[1], row=[0]).compute() == {"top1": 100, "top5": 100}


def test_a_mixtures_members_may_share_row_numbers():
    first = score([[1, 0], [1, 0]], label=[0, 1], row=[0, 0], member=np.array(["b", "a"], object))
    both = first.merge(score([[0, 1]], label=[1], row=[0], member=["longer"])).merge(first)
    assert both.compute()["top1"] == pytest.approx(200 / 3)
    assert (both.scores()["member"].tolist(), both.scores()["label"].tolist()) == (["a", "b", "longer"], [1, 0, 1])


def test_a_models_own_tensors_are_taken():
    torch = pytest.importorskip("torch")
    logits = torch.eye(2, dtype=torch.bfloat16, requires_grad=True)
    batch = {"label": torch.tensor([0, 0]), "row": torch.arange(2), "valid": torch.tensor([True, True])}
    assert score(logits, **batch).compute()["top1"] == 50


def test_top1_and_top5_count_ranks():
    logits = np.tile(-np.arange(8), (4, 1))
    assert score(logits, label=[0, 1, 4, 5], row=range(4), id="ignored").compute() == {"top1": 25, "top5": 75}


def test_ranks_merge_to_the_whole_and_padding_is_ignored():
    random = np.random.default_rng(0)
    logits, labels = random.normal(size=(10, 6, 9)), random.integers(0, 9, 10)
    whole = score(logits, label=labels, row=np.arange(10))
    padding = score(logits[:2], label=[0, 99], row=[0, 77], valid=[False, False])
    ranks = [score(logits[rank::3], label=labels[rank::3], row=np.arange(10)[rank::3]) for rank in range(3)]
    merged = functools.reduce(MultiViewAccuracy.merge, pickle.loads(pickle.dumps([padding, *ranks])), whole.empty())
    assert merged.compute() == whole.compute()
    np.testing.assert_allclose(merged.scores()["probabilities"], whole.scores()["probabilities"])


def test_the_first_result_of_a_view_and_crop_counts():
    logits = np.log([[0.9, 0.1], [0.5, 0.5], [0.01, 0.99]])
    metric = score(logits, label=[0] * 3, row=[5] * 3, view=[1, 11, 1], crop=[11, 1, 11])
    np.testing.assert_allclose(metric.scores()["probabilities"], [[0.7, 0.3]])


def test_unlabelled_videos_get_scores_but_do_not_count():
    metric = score([[1, 0], [0, 1]], label=[-1, 1], row=[8, 3])
    assert metric.scores()["row"].tolist() == [3, 8]
    assert metric.compute()["top1"] == 100


def test_nothing_scored_is_nan_and_nan_logits_are_wrong():
    assert np.isnan(MultiViewAccuracy.empty().compute()["top1"])
    assert np.isnan(score([[1, 0]], label=[0], row=[0], valid=[False]).compute()["top5"])
    assert score([[np.nan, 0]], label=[0], row=[0]).compute() == {"top1": 0, "top5": 0}


def test_it_works_in_a_collection():
    collection = clu.metrics.Collection.create(accuracy=MultiViewAccuracy)
    update = collection.single_from_model_output(logits=np.eye(2), label=[0, 0], row=[0, 1])
    assert collection.empty().merge(update).compute()["accuracy"] == {"top1": 50, "top5": 100}


def test_logits_that_do_not_fit_are_refused():
    with pytest.raises(ConfigError, match=r"shape \(12, 5\), label \(2,\)"):
        score(np.zeros((12, 5)), label=[0, 1], row=[0, 1])
    with pytest.raises(ConfigError, match="label is 7, but the logits have only 5"):
        score(np.zeros((1, 5)), label=[7], row=[0])


def test_mean_average_precision_with_ties_an_unused_class_and_unlabelled_rows():
    rng = np.random.RandomState(0)
    labels, logits = (rng.rand(60, 5) < [0.1, 0.3, 0.5, 0.9, 0]).astype(np.float32), rng.randint(-3, 4, (60, 5))
    found = accuracy([*labels, np.full(5, -1.0)], [*logits, np.zeros(5)])
    assert found["mAP"] == pytest.approx(41.7736, abs=1e-3)  # From torchmetrics, on the first four classes.
    assert accuracy([0.5, np.nan], [[1.5], [0.0]]) == {"mse": 1}
