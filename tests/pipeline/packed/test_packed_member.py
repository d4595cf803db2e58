import collections
import itertools
import json
import pathlib

import gin
import numpy as np
import pytest
import seqio
import tensorflow as tf

import mmpre
from mmpre.core import seeds
from tests.packed_rows import BAD, Data, good_rows, rows_of, sequences

GOOD = 60


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    rows = [{**row, "score": n / 2} for n, row in enumerate([*good_rows(GOOD), *BAD])]
    return Data(tmp_path_factory.mktemp("packed"), rows)


@pytest.fixture(scope="module")
def stream(data):
    return data.load(batch_size=6, epochs=2, keep="score")


@pytest.fixture(scope="module")
def batches(stream):
    return list(stream)


def valid_slots(batches):
    slots = ({key: x[place] for key, x in batch.items()} for batch in batches for place in range(len(batch["valid"])))
    return [slot for slot in slots if slot["valid"]]


def test_each_epoch_holds_each_row_once_in_other_sequences(stream, batches):
    first, second = batches[: stream.batches_per_epoch], batches[stream.batches_per_epoch :]
    assert len(stream) == len(batches) == 2 * len(first)
    assert rows_of(first) == rows_of(second) == list(range(GOOD))
    assert len({*map(frozenset, sequences(second))} - {*map(frozenset, sequences(first))}) > 5
    assert np.mean([slot["target_tokens"] >= 0 for slot in valid_slots(first)]) > 0.94  # One sequence is 4%.
    assert stream.skipped == 2 * len(BAD)


def test_a_packed_row_has_the_features_that_it_has_alone(data, batches):
    alone = next(data.load(split="validation", pack=False, batch_size=GOOD))
    for slot in valid_slots(batches):
        for number in np.flatnonzero(slot["packed_valid"]):
            row, places = slot["packed_row"][number], np.flatnonzero(slot["sequence_ids"] == number)
            assert len(places) == np.sum(alone["target_tokens"][row] >= 0)
            for key in ("input_tokens", "target_tokens", "loss_masks", "position_ids"):
                np.testing.assert_array_equal(slot[key][places], alone[key][row, : len(places)])
            crops = np.isin(slot["image_input_idx"], places).any(axis=1)
            own = (alone["image_input_idx"][row] >= 0).any(axis=1)
            np.testing.assert_array_equal(slot["images"][crops], alone["images"][row][own])
            assert slot["packed_score"][number] == row / 2


def test_a_run_stops_on_three_ranks_and_resumes_on_two(data, batches):
    before = data.load(batch_size=2, shard=(2, 3), epochs=2, keep="score")
    for batch, whole in zip(itertools.islice(before, 2), batches, strict=False):
        np.testing.assert_equal(batch, {key: x[4:] for key, x in whole.items()})
    state = json.loads(json.dumps(before.state()))
    after = [data.load(batch_size=3, shard=(rank, 2), epochs=2, keep="score", state=state) for rank in range(2)]
    resumed = [batch for pair in zip(*after, strict=True) for batch in pair]
    np.testing.assert_equal(valid_slots(resumed), valid_slots(batches[2:]))
    with pytest.raises(mmpre.ConfigError, match="token_counts was '01234567'"):
        before.seek({**state, "token_counts": "01234567"})


def test_bad_rows_are_named_by_line(data, stream, caplog):
    list(stream)
    for line, cause in enumerate(["absent.png", "cut.png", "a sequence holds 400"], GOOD + 1):
        assert sum(cause in text and f"rows.jsonl:{line})" in text for text in caplog.messages) == 2
    with pytest.raises(mmpre.DataError, match=r"rows\.jsonl:6[12]\)"):
        list(data.load(split="validation"))


def test_an_export_gives_the_same_batches(data, batches, tmp_path):
    options = {"manifest": data.manifest, "bindings": data.bindings, "keep": "score", "epochs": 2}
    out = mmpre.export("molmo", out=tmp_path, pack=True, **options)
    np.testing.assert_equal(list(mmpre.read(out, 6, threads=1)), batches)
    skipped = [json.loads(line) for line in (tmp_path / "skipped.jsonl").read_text().splitlines()]
    assert sorted((each["epoch"], each["line"]) for each in skipped) == [*itertools.product((0, 1), (61, 62, 63))]


def test_seqio_gives_the_same_sequences(data, batches, global_gin):
    gin.parse_config([*data.bindings, f"MANIFEST = {data.manifest!r}", "mmpre.recipe.pack = True"])
    dataset = seqio.get_mixture_or_task("molmo").get_dataset(None, "train", seed=0, num_epochs=2)
    for example, slot in zip(dataset.as_numpy_iterator(), valid_slots(batches), strict=True):
        np.testing.assert_array_equal(example["target_tokens"], slot["target_tokens"])
        assert example.keys() == slot.keys() - {"score", "packed_score"}


def test_the_service_gives_the_same_batches(data, batches):
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    worker = service.WorkerServer(service.WorkerConfig(dispatcher.target.partition("://")[2]))
    with data.load(batch_size=6, epochs=2, keep="score", service=dispatcher.target) as served:
        np.testing.assert_equal(list(served), batches)
    del worker


def test_a_mixture_keeps_its_rates_in_rows(data, tmp_path):
    short, long = ([{"messages": [f"{n}", "x" * length]} for n in range(40)] for length in (15, 170))
    manifest = {"short": data.write("short.jsonl", short), "long": data.write("long.jsonl", long)}
    rates = "mixture.rates = {'short': 3, 'long': 1}"
    mixed = list(data.load(rates, manifest=manifest, epochs=2))
    seen = collections.Counter(name for batch in mixed for name in batch["packed_member"][batch["packed_valid"]])
    assert seen["short"] / seen["long"] == pytest.approx(3, rel=0.1)
    out = mmpre.export("molmo", out=tmp_path, manifest=manifest, bindings=[*data.bindings, rates], pack=True, epochs=3)
    np.testing.assert_equal(list(mmpre.read(out, 2, epochs=1, threads=1)), mixed[: len(mixed) // 2])


def test_rows_are_sampled_by_weight_before_they_are_packed(data):
    rows = [{**row, "share": [0, 1, 3, 0][n % 4]} for n, row in enumerate(good_rows(40))]
    stream = data.load(manifest=data.write("weighted.jsonl", rows), weights="share", epochs=2)
    seen = collections.Counter(row % 4 for row in rows_of(stream))
    assert seen == {1: 20, 2: 60}


def test_a_sampled_prompt_never_overflows(data, caplog):
    rows = [{"path": "2.png", "caption": "x" * n} for n in range(1, 25)]
    prompts = "read_conversations.prompt = ['Say.', 'Describe what is in the image, at length.']"
    stream = data.load(prompts, manifest=data.write("prompts.jsonl", rows), epochs=2)
    slots = valid_slots(stream)
    lengths = {
        (row, np.sum(x["sequence_ids"] == n)) for x in slots for n, row in enumerate(x["packed_row"]) if row >= 0
    }
    assert sum(slot["packed_valid"].sum() for slot in slots) == 48
    assert len(lengths) > 30
    assert not caplog.messages


@mmpre.step("plan")
def _lengthen_at_random(example, *, seed):
    return {**example, "text": tf.strings.reduce_join(tf.fill([seeds.integer(seed, 1, 200)], "x"))}


def test_lengths_that_depend_on_the_seed_lose_no_row(data, caplog):
    steps = "@_lengthen_at_random, @probe_images, @tokenize_conversation, @insert_image_tokens, @fit_sequence"
    stream = data.load(f"recipe.plan = [{steps}]", manifest=data.write("random.jsonl", good_rows(20)), epochs=2)
    assert rows_of(stream) == sorted([*range(20)] * 2)
    assert "the same seed in every epoch" in caplog.text


def test_what_cannot_be_packed_is_refused(data):
    with pytest.raises(mmpre.ConfigError, match=r"sets no recipe\.packer"):
        mmpre.load("kinetics", manifest="absent.csv", pack=True)
    with pytest.raises(mmpre.ConfigError, match="pack must be True or False, not 'yes'"):
        data.load(pack="yes")
    with pytest.raises(mmpre.ConfigError, match="To generate, leave out `pack`"):
        data.load("INFERENCE = True", split="validation", manifest=data.write("asked.jsonl", good_rows(2)))
    with pytest.raises(mmpre.DataError, match=r"1 of the 1 rows .* the first .*absent\.png.*lost\.jsonl:1"):
        data.load(manifest=data.write("lost.jsonl", BAD[:1]))


def test_a_stored_packed_export_opens():
    batches = list(mmpre.read(pathlib.Path(__file__).parents[2] / "formats/export_v2_packed", 2, threads=1))
    assert rows_of(batches[:1]) == rows_of(batches[1:]) == [0, 1, 2, 3]
    assert (batches[0]["target_tokens"] >= 0).sum(axis=1).tolist() == [64, 64]
