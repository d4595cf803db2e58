import itertools
import json
import logging
import random

import numpy as np
import pytest

import mmpre
from tests import toy


def ranks_of(folder, rows, ranks, global_batch, split="train", **options):
    size = global_batch // ranks
    return [toy.load(folder, rows, split, batch_size=size, shard=(rank, ranks), **options) for rank in range(ranks)]


@pytest.mark.parametrize("ranks", [1, 2, 3, 5])
def test_each_row_comes_once_per_epoch_as_the_same_example_whatever_the_ranks_and_threads(tmp_path, ranks):
    options = {"epochs": 2, "drop_remainder": False, "seed": 4}
    alone = toy.valid_examples(toy.load(tmp_path, 47, batch_size=7, threads=1, **options))
    streams = ranks_of(tmp_path, 47, ranks, 30, threads=ranks, **options)
    assert [len(stream) for stream in streams] == [4] * ranks
    together = toy.valid_examples(toy.joined(streams))
    assert together == alone
    first, second = dict(together[:47]), dict(together[47:])
    assert sorted(first) == sorted(second) == list(range(47))
    assert list(first) != list(second) and not set(first.values()) & set(second.values())


def test_another_seed_gives_another_order_and_other_draws(tmp_path):
    one, other = (dict(toy.valid_examples(toy.load(tmp_path, 16, seed=seed))) for seed in (0, 1))
    assert list(one) != list(other) and not set(one.values()) & set(other.values())


def test_evaluation_keeps_order_and_pads_with_copies(tmp_path):
    (first, last), (_, empty) = map(list, ranks_of(tmp_path, 10, 2, 8, "val"))
    assert first["id"].tolist() == ["good0.mp4", "good1.mp4", "good2.mp4", "good3.mp4"]
    assert last["valid"].tolist() == [True, True, False, False]
    assert last["row"].tolist() == [8, 9, 8, 9]
    np.testing.assert_array_equal(last["large"][:, 0], last["row"] + 1)
    assert not any(empty[key].any() for key in ("valid", "row", "draw", "large"))


def test_training_drops_the_remainder_and_refuses_an_empty_epoch(tmp_path):
    assert len(list(toy.load(tmp_path, 11, batch_size=4))) == 2
    with pytest.raises(mmpre.ConfigError, match="3 rows, too few for one global batch of 8"):
        toy.load(tmp_path, 3)


def test_a_stream_resumed_anywhere_on_any_ranks_equals_an_unbroken_one(tmp_path):
    options = {"epochs": 3, "drop_remainder": False, "bad": (3, 40), "seed": 9}
    unbroken = toy.load(tmp_path, 70, batch_size=30, **options)
    states, batches = [unbroken.state()], []
    for batch in unbroken:
        batches.append(batch)
        states.append(json.loads(json.dumps(unbroken.state())))
    assert len(json.dumps(states[-1])) < 1000
    rank_counts = {ranks: ranks_of(tmp_path, 70, ranks, 30, **options) for ranks in (1, 2, 3, 5)}
    for position, state in enumerate(states):
        streams = rank_counts[random.Random(position).choice([1, 2, 3, 5])]
        for stream in streams:
            stream.seek(state)
        assert toy.valid_examples(toy.joined(streams)) == toy.valid_examples(batches[position:])
    resumed = toy.load(tmp_path, 70, batch_size=30, state=states[4], **options)
    assert toy.valid_examples(resumed) == toy.valid_examples(batches[4:])


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"batch_size": 4}, "global_batch_size was 8 and is now 4"),
        ({"split": "test"}, "split was 'train' and is now 'test'"),
        ({"rows": 17}, "rows was 16 and is now 17"),
        ({"bad": (2,)}, "manifest rows differs"),
        ({"bindings": "toy_draw.scale = 3"}, r"toy_draw.scale differs \(now 3\)"),
        ({"bindings": ()}, r"toy_draw.scale differs \(now 1\)"),
        ({"bindings": "recipe.plan = [@toy_draw, @toy_draw]"}, "recipe.plan differs"),
    ],
)
def test_a_state_from_another_stream_is_refused_with_the_difference(tmp_path, change, named):
    options = {"rows": 16, "bindings": "toy_draw.scale = 2"}
    state = toy.load(tmp_path, **options).state()
    with pytest.raises(mmpre.ConfigError, match=named):
        toy.load(tmp_path, state=state, **options | change)


@pytest.mark.parametrize(("state", "message"), [({}, "not a stream's state"), ({"version": 99}, "newer mmpre")])
def test_something_else_is_not_taken_for_a_state(tmp_path, state, message):
    with pytest.raises(mmpre.ConfigError, match=message):
        toy.load(tmp_path, 8, state=state)


def test_a_loop_goes_on_after_a_break_and_starts_again_after_the_end(tmp_path):
    stream = toy.load(tmp_path, 6, "test", batch_size=2)
    assert next(iter(stream))["row"].tolist() == [0, 1]
    assert stream.state()["position"] == 1
    assert [batch["row"][0] for batch in stream] == [2, 4]
    assert [batch["row"][0] for batch in stream] == [0, 2, 4]


def test_a_loop_that_takes_exactly_all_batches_has_reached_the_end(tmp_path):
    stream = toy.load(tmp_path, 4, batch_size=2)
    assert [len(list(itertools.islice(stream, len(stream)))) for _ in range(3)] == [2, 2, 2]
    stream.seek(stream.state())
    assert not list(stream)


def test_a_relative_root_holds_after_a_change_of_folder(tmp_path, monkeypatch):
    (tmp_path / "deep/inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to("deep/inner")
    monkeypatch.chdir(tmp_path)
    stream = toy.load(tmp_path, 1, "test", bad=(0,), root="link/../media", bindings=None)
    monkeypatch.chdir("deep")
    with pytest.raises(mmpre.MediaError) as caught:
        next(stream)
    assert caught.value.path == f"{tmp_path}/deep/media/bad0.mp4"


def test_kept_batches_are_writable_and_never_overwritten(tmp_path):
    batches = list(toy.load(tmp_path, 64, "test", batch_size=4))
    for batch in batches:
        assert (batch["large"] == batch["row"][:, None] + 1).all()
        batch["large"][:] = 0


def test_an_endless_stream_has_no_length(tmp_path):
    stream = toy.load(tmp_path, 4, batch_size=4, epochs=None)
    assert len(list(itertools.islice(stream, 9))) == 9
    with pytest.raises(TypeError, match="endless"):
        len(stream)


def test_a_stride_goes_on_across_epochs(tmp_path):
    stream = toy.load(tmp_path, 10, batch_size=2, epochs=2)
    start, whole = stream.state(), toy.valid_examples(stream)
    stream.seek(start)
    taken = [(batch, stream.state()["position"]) for batch in stream.strided(1, 3)]
    assert [position for _, position in taken] == [2, 5, 8]
    assert toy.valid_examples(batch for batch, _ in taken) == whole[2:4] + whole[8:10] + whole[14:16]


def test_skipping_logs_counts_and_copies(tmp_path, caplog):
    stream = toy.load(tmp_path, 4, "test", bad=(1,), batch_size=4, on_error="skip")
    with caplog.at_level(logging.WARNING, "mmpre"):
        (batch,) = stream
    assert batch["valid"].tolist() == [True, False, True, True]
    assert batch["large"][1, 0] == 1 and batch["draw"][1] == batch["draw"][0]
    assert stream.skipped == 1
    assert caplog.messages == [f"Skipped {tmp_path}/bad1.mp4: it is row 1. ({tmp_path}/toy.csv:3)"]


def test_evaluation_raises_at_the_bad_rows_batch(tmp_path):
    stream = toy.load(tmp_path, 6, "test", bad=(3,), batch_size=2)
    assert next(stream)["valid"].all()
    for _ in range(2):
        with pytest.raises(mmpre.MediaError, match=r"bad3.mp4: it is row 3. \(.*toy.csv:5\)"):
            next(stream)
    assert stream.state()["position"] == 1


def test_skipping_stops_when_most_rows_are_bad(tmp_path):
    assert len(list(toy.load(tmp_path, 200, bad=range(0, 200, 4)))) == 25
    with pytest.raises(mmpre.DataError, match="20 of the last 20 rows were bad"):
        list(toy.load(tmp_path, 200, bad=range(200)))


def test_the_dataset_gives_the_same_batches_and_errors(tmp_path):
    stream = toy.load(tmp_path, 8, batch_size=2)
    next(stream)
    dataset = stream.dataset
    assert dataset.element_spec == stream.element_spec and len(dataset) == 3
    assert toy.valid_examples(dataset.as_numpy_iterator()) == toy.valid_examples(stream)
    with pytest.raises(Exception, match="it is row 1"):
        list(toy.load(tmp_path, 2, "test", bad=(1,)).dataset)


def test_the_clu_iterator_saves_and_restores(tmp_path):
    iterator = toy.load(tmp_path, 8, batch_size=2).as_dataset_iterator()
    first = next(iterator)
    assert {key: spec.shape for key, spec in iterator.element_spec.items()} == {k: v.shape for k, v in first.items()}
    iterator.save(tmp_path / "state")
    rest = toy.valid_examples(iterator)
    iterator.restore(tmp_path / "state")
    assert len(rest) == 6 and toy.valid_examples(iterator) == rest
    iterator.reset()
    assert toy.valid_examples([next(iterator)]) == toy.valid_examples([first])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be a whole number of at least 1"),
        ({"shard": (2, 2)}, "shard must be"),
        ({"on_error": "skipp"}, "Did you mean 'skip'"),
        ({"split": "tain"}, "Did you mean 'train'"),
        ({"root": ["a", "b"]}, "root must be a path"),
        ({"labels": 3}, "labels must be a file, a list of names"),
        ({"root": {"web": "a"}}, "Only a mixture has members"),
        ({"bindings": [3]}, "bindings must"),
    ],
)
def test_bad_arguments(tmp_path, options, message):
    with pytest.raises(mmpre.ConfigError, match=message):
        toy.load(tmp_path, 8, **options)
