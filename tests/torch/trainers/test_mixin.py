"""What one process shows. test_two_ranks.py has the rest."""

import accelerate
import pytest
import torch
import transformers

import mmpre
import mmpre.torch as mt
from mmpre.torch.trainers import inputs
from tests import toy


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.zeros((), dtype=torch.float64)), []

    def forward(self, draw, row):
        self.seen.append(row.tolist())
        return {"loss": self.weight * len(draw)}


@pytest.fixture
def loader(tmp_path):
    def make(split="train", *, bad=(), **options):
        manifest = toy.write_manifest(tmp_path, 6, bad=bad)
        return mt.loader(toy.write_recipe(tmp_path), split, manifest=manifest, batch_size=2, workers=0, **options)

    return make


def arguments(folder, **settings):
    plain = {"optim": "sgd", "learning_rate": 1, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    return transformers.TrainingArguments(str(folder), use_cpu=True, disable_tqdm=True, **plain, **settings)


def test_bad_rows_carry_no_loss_even_with_a_subclasss_own_loss(loader, tmp_path):
    class Own(mt.Trainer):
        def __init__(self, *arguments, extra, **keywords):
            super().__init__(*arguments, **keywords)

        def compute_loss(self, model, inputs, **_):
            return model(**inputs)["loss"]

    model, batches = Model(), loader(bad=(1, 2, 3), shuffle=False)
    Own(model, arguments(tmp_path, num_train_epochs=1), train_dataset=batches, extra=1).train()
    assert (model.seen[0], model.seen[2], model.weight.item()) == ([0], [4, 5], -3)


def test_an_endless_loader_resumes_from_the_checkpoint(loader, tmp_path):
    def train(resume=None, accumulation=2):
        args = arguments(tmp_path, max_steps=4, save_steps=2, gradient_accumulation_steps=accumulation)
        trainer = mt.Trainer(Model(), args, train_dataset=loader(epochs=None))
        trainer.train(resume)
        return trainer.model.seen

    unbroken, checkpoint = train(), tmp_path / "checkpoint-2"
    assert len(unbroken) == 8 and train(str(checkpoint)) == unbroken[4:]
    with pytest.raises(mmpre.ConfigError, match="saved with gradient_accumulation_steps=2"):
        train(str(checkpoint), accumulation=1)
    (checkpoint / "loader_state_0.json").unlink()
    with pytest.raises(mmpre.ConfigError, match="ignore_data_skip=True"):
        train(str(checkpoint))


def test_a_wrapped_loader_is_refused_where_rank_0_would_deal_out_its_own_rows(loader):
    """That is what Trainer does with an IterableDataset by default. The other ranks never read theirs."""

    class Wrapped(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(loader(shard=(0, 2)))

    accelerate.PartialState(cpu=True)
    with pytest.raises(mmpre.ConfigError, match="Do not wrap it in a dataset"):
        list(accelerate.data_loader.DataLoaderDispatcher(Wrapped(), batch_size=None))


def test_settings_without_effect_and_partial_evaluations_are_refused(loader, tmp_path):
    batches = loader(epochs=2)
    with pytest.raises(mmpre.ConfigError, match="per_device_train_batch_size is 4, but the loader's batch_size is 2"):
        mt.Trainer(Model(), arguments(tmp_path, per_device_train_batch_size=4), train_dataset=batches)
    with pytest.raises(mmpre.ConfigError, match="data_collator would have no effect"):
        mt.Trainer(Model(), arguments(tmp_path), list, batches)
    with pytest.raises(mmpre.ConfigError, match="each row once"):
        mt.Trainer(Model(), arguments(tmp_path)).evaluate({"twice": batches})


@pytest.mark.parametrize(
    ("forward", "remove_unused", "keys", "rows"),
    [
        (lambda _, video, labels=None, **more: 0, True, ["video", "labels"], 1),
        (lambda _, video, **more: 0, False, ["video", "label", "caption"], 1),
        (lambda _, **batch: 0, True, ["video", "label", "caption"], 1),
        (lambda _, video, valid: 0, True, ["valid", "video"], 2),
    ],
)
def test_features_go_by_name(forward, remove_unused, keys, rows):
    model = type("Model", (torch.nn.Module,), {"forward": forward})()
    batch = {"id": ["a", "b"], "row": torch.arange(2), "valid": torch.tensor([False, True])}
    batch |= {"video": torch.tensor([5, 6]), "label": torch.arange(2), "caption": ["x", "y"]}
    given, valid = inputs.for_model(batch, inputs.Signature.of(model, [], remove_unused=remove_unused))
    assert (list(given), given["video"].tolist()) == (keys, [5, 6][-rows:])
    assert {len(value) for value in given.values()} == {len(valid)} == {rows}
    with pytest.raises(mmpre.ConfigError, match="takes labels, pixel_values, but the batch has id, row"):
        inputs.for_model(batch, inputs.Signature(frozenset({"pixel_values", "labels"}), False))
