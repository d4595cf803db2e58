"""`mmpre.torch.TrainerMixin`. It overrides only public methods, and leaves other data sets to the trainer."""

import contextlib
import functools
import inspect
import json
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from mmpre import storage
from mmpre.errors import ConfigError
from mmpre.torch.bridge.loaders import Loader
from mmpre.torch.trainers import inputs
from mmpre.torch.trainers.model_batches import ModelBatches, WithoutRows

if TYPE_CHECKING:
    from transformers import Trainer as _Base
else:
    _Base = object

_STATE_FILE = "loader_state_{}.json"  # By rank, since a packed stream has a state on each.
_DEFAULT_BATCH_SIZE = 8  # Of TrainingArguments, where it cannot be told from one that the user gave.


class TrainerMixin(_Base):
    """Lets a transformers `Trainer`, or a subclass such as TRL's `SFTTrainer`, take loaders as its data sets.

    List it first: `class Trainer(mmpre.torch.TrainerMixin, trl.SFTTrainer)`. The training loader's state is saved with
    each checkpoint, and evaluation counts each valid row once. Batch size, order and seed are the loader's.
    """

    train_dataset: Any
    eval_dataset: Any

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        call = inspect.signature(super().__init__).bind(*arguments, **keywords)
        # A subclass may take the data sets through its **kwargs.
        given: Any = next((each for name, each in call.arguments.items() if _is_keywords(call, name)), {})
        holders = {name: given if name in given else call.arguments for name in ("train_dataset", "eval_dataset")}
        datasets = {name: holder[name] for name, holder in holders.items() if _has_loader(holder.get(name))}
        if "train_dataset" in datasets:
            _adopt_settings(datasets["train_dataset"], {**call.arguments, **given})
        if any(each.__module__.startswith("trl.") for each in type(self).__mro__):
            for name in datasets:
                holders[name][name] = _stand_in()
        super().__init__(*call.args, **call.kwargs)
        for name, dataset in datasets.items():
            setattr(self, name, dataset)

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, Loader):
            return super().get_train_dataloader()
        return self._model_batches(self.train_dataset)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if not isinstance(self.train_dataset, Loader):
            return super().get_resumed_dataloader(dataloader, num_batches)
        return dataloader  # `train` has moved the loader, so nothing is skipped.

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        dataset = self.eval_dataset[dataset] if isinstance(dataset, str) else dataset
        return self._one_pass(dataset) if isinstance(dataset, Loader) else super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        is_loader = isinstance(test_dataset, Loader)
        return self._one_pass(test_dataset) if is_loader else super().get_test_dataloader(test_dataset)

    def num_examples(self, dataloader: Any) -> int:
        if not isinstance(dataloader, ModelBatches):
            return super().num_examples(dataloader)
        state, loader = dataloader.loader.state_dict(), dataloader.loader
        epochs = len(loader) // (loader.batches_per_epoch or 1)
        return min(epochs * state["rows"], len(loader) * state["global_batch_size"])

    def train(self, resume_from_checkpoint: Any = None, *arguments: Any, **keywords: Any) -> Any:
        if resume_from_checkpoint and isinstance(self.train_dataset, Loader) and not self.args.ignore_data_skip:
            from transformers.trainer_utils import get_last_checkpoint

            is_latest = resume_from_checkpoint is True
            if folder := get_last_checkpoint(self.args.output_dir) if is_latest else resume_from_checkpoint:
                self._load_loader_state(os.fspath(folder))
        return super().train(resume_from_checkpoint, *arguments, **keywords)

    def save_model(self, output_dir: str | None = None, *arguments: Any, **keywords: Any) -> None:
        # This is a checkpoint's first step, on every rank. A callback would run after the older ones are deleted.
        is_checkpoint = output_dir and os.path.basename(output_dir) == f"checkpoint-{self.state.global_step}"
        if output_dir and is_checkpoint and isinstance(self.train_dataset, Loader):
            saved = {"loader": self.train_dataset.state_dict(), "accumulation": self.args.gradient_accumulation_steps}
            with storage.write_atomic(os.path.join(output_dir, _STATE_FILE.format(self.args.process_index))) as file:
                file.write(json.dumps(saved).encode())
        super().save_model(output_dir, *arguments, **keywords)

    def training_step(self, model: Any, inputs: Any, *arguments: Any, **keywords: Any) -> Any:
        if not isinstance(inputs, WithoutRows):
            return super().training_step(model, inputs, *arguments, **keywords)
        # The other ranks wait for this one's backward pass. An override would lose to a subclass's `compute_loss`.
        compute_loss = self.compute_loss
        with _replaced(self, "compute_loss", lambda *args, **kwargs: compute_loss(*args, **kwargs) * 0):
            return super().training_step(model, inputs, *arguments, **keywords)

    def evaluate(self, eval_dataset: Any = None, *arguments: Any, **keywords: Any) -> Any:
        if not _has_loader(eval_dataset):
            return super().evaluate(eval_dataset, *arguments, **keywords)
        with _replaced(self, "eval_dataset", eval_dataset):  # TRL would tokenize an argument.
            return super().evaluate(None, *arguments, **keywords)

    def evaluation_loop(self, dataloader: Any, *arguments: Any, **keywords: Any) -> Any:
        if not isinstance(dataloader, ModelBatches):
            return super().evaluation_loop(dataloader, *arguments, **keywords)
        settings = {"accelerator": self.accelerator, "loss_repeats": self.args.eval_batch_size}
        with _replaced(self, "gather_function", functools.partial(dataloader.gather_valid, **settings)):
            return super().evaluation_loop(dataloader, *arguments, **keywords)

    def _model_batches(self, loader: Loader) -> ModelBatches:
        sharing = self.get_tp_size() * self.get_cp_size()
        wanted = (self.args.process_index // sharing, self.args.world_size // sharing)
        if loader.shard != wanted:
            remedy = f"shard=(rank // {sharing}, world_size // {sharing})" if sharing > 1 else "no `shard`"
            raise ConfigError(
                f"The loader reads shard {loader.shard}, but this process is data-parallel rank {wanted[0]} of "
                f"{wanted[1]}. Make it after the TrainingArguments, with {remedy}. Ranks on the CPU need use_cpu=True."
            )
        model = self.accelerator.unwrap_model(self.model, keep_torch_compile=False)
        remove_unused = self.args.remove_unused_columns
        return ModelBatches(loader, inputs.Signature.of(model, self.label_names, remove_unused=remove_unused))

    def _one_pass(self, loader: Loader) -> ModelBatches:
        if loader is self.train_dataset and self.is_in_train:
            raise ConfigError("Evaluating on the training loader would move it. Make a second loader.")
        state, length = loader.state_dict(), None
        with contextlib.suppress(TypeError):
            length = len(loader)
        if length != -(-state["rows"] // state["global_batch_size"]):
            raise ConfigError(
                "Evaluation needs each row once. Make its loader with epochs=1 and drop_remainder=False, unpacked."
            )
        loader.set_epoch(0)  # So that every evaluation sees the same examples.
        return self._model_batches(loader)

    def _load_loader_state(self, folder: str) -> None:
        # Unless it is packed, every rank has rank 0's state, so the number of ranks may change.
        files = [os.path.join(folder, _STATE_FILE.format(rank)) for rank in (self.args.process_index, 0)]
        remedy = "ignore_data_skip=True, which starts at an epoch's beginning"
        file = next(filter(os.path.exists, files), None)
        if file is None:
            raise ConfigError(f"{files[1]}: there is no such file. Check the checkpoint's name, or pass {remedy}.")
        saved = json.loads(storage.read_bytes(file))
        if saved["accumulation"] != self.args.gradient_accumulation_steps:
            raise ConfigError(
                f"{folder} was saved with gradient_accumulation_steps={saved['accumulation']}, so its steps stand for "
                f"other batches. Use that value, or pass {remedy}."
            )
        self.train_dataset.load_state_dict(saved["loader"])


def _is_keywords(call: inspect.BoundArguments, name: str) -> bool:
    return call.signature.parameters[name].kind == inspect.Parameter.VAR_KEYWORD


def _has_loader(dataset: Any) -> bool:
    """Returns whether this is a loader, or a dict that holds one."""
    return any(isinstance(each, Loader) for each in (dataset.values() if isinstance(dataset, Mapping) else [dataset]))


def _adopt_settings(loader: Loader, given: Mapping[str, Any]) -> None:
    """Gives the trainer's arguments the loader's batch size, and refuses those that would have no effect."""
    args = given.get("args")
    idle = [name for name in ("data_collator", "formatting_func") if given.get(name) is not None]
    idle += [name for name in ("auto_find_batch_size", "packing", "padding_free") if getattr(args, name, False)]
    if idle:
        raise ConfigError(f"A loader makes whole batches, so {idle[0]} would have no effect. Leave it out.")
    if args is None:
        return
    if args.per_device_train_batch_size not in (loader.batch_size, _DEFAULT_BATCH_SIZE):
        raise ConfigError(
            f"per_device_train_batch_size is {args.per_device_train_batch_size}, but the loader's batch_size is "
            f"{loader.batch_size}. Set it on the loader."
        )
    args.per_device_train_batch_size = loader.batch_size


def _stand_in() -> Any:
    """TRL's constructors accept only a `datasets.Dataset`, which they read and tokenize."""
    import datasets

    return datasets.Dataset.from_dict({"input_ids": [[0, 0]], "labels": [[0, 0]]})


@contextlib.contextmanager
def _replaced(owner: object, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
