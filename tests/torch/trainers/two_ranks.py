"""Runs every scenario on two CPU ranks, and leaves each rank's results in FOLDER/results-RANK.json.

The libraries are imported once, and the ranks are forks.
"""

import argparse
import contextlib
import functools
import json
import multiprocessing
import os
import socket
import sys
import traceback
from pathlib import Path
from unittest import mock

import accelerate
import jax
import lightning
import tensorflow as tf
import tokenizers
import torch
import torch.distributed as dist
import transformers
import trl

import mmpre
import mmpre.torch as mt
from mmpre.core import seeds
from mmpre.pipeline.workers.stream_request import Request
from mmpre.torch.bridge.shards import resolve

sys.path.append(str(Path(__file__).parents[3] / "examples"))
import common
import with_accelerate
import with_distributed_checkpoint
import with_jax
import with_lightning
import with_trainer

TRAIN_ROWS, VALIDATION_ROWS, CLASSES = 12, 7, 3
RECIPE = """
recipe.source = @read_clips
recipe.decode = @toy_example
recipe.outputs = ["video", "label", "input_ids", "attention_mask", "labels"]
"""
FOLDER = Path(sys.argv[1])
DATA = {"manifest": FOLDER / "clips.csv", "batch_size": 2}
SFTTrainer = type("SFTTrainer", (mt.TrainerMixin, trl.SFTTrainer), {})


@mmpre.step("decode")
def toy_example(example, *, seed):
    """The video's one pixel is (row, a random draw, 1)."""
    example = mmpre.reject(example, tf.strings.regex_full_match(example["id"], "bad.*"), "it is bad.")
    pixel = tf.stack([tf.cast(example["row"], tf.float32), tf.cast(seeds.uniform(seed), tf.float32), 1.0])
    tokens = tf.fill([4], example["row"])
    text = {"input_ids": tokens, "labels": tokens, "attention_mask": tf.ones_like(tokens)}
    return {**example, "video": tf.reshape(pixel, [3, 1, 1, 1]), **text}


def loader(split="train", **options):
    return mt.loader(FOLDER / "toy.gin", split, **{**DATA, **options})


def flags(name, save_every):
    sizes = {"classes": CLASSES, "epochs": 2, "save_every": save_every, "workers": 0}
    return argparse.Namespace(recipe=FOLDER / "toy.gin", out=FOLDER / name, **DATA, **sizes)


class Interrupted(Exception):
    pass


def watch(main, options, steps=None):
    """Runs an example for so many steps. Returns the pixels that it trained on, its last weights and its result."""
    seen, forward, models, result = [], common.Classifier.forward, [], None

    def watched(model, video):
        if model.training:
            if len(seen) == steps:
                raise Interrupted
            seen.append(video.flatten(1).tolist())
            models[:] = [model]
        return forward(model, video)

    torch.manual_seed(0)
    with mock.patch.object(common.Classifier, "forward", watched), contextlib.suppress(Interrupted):
        result = main(options)
    dist.barrier()
    weight = models[0].head.weight
    return {"seen": seen, "weights": getattr(weight, "full_tensor", weight.detach)().tolist(), "result": result}


def resumption(example):
    """An epoch has 3 steps. One run is interrupted at the first epoch's end, and again a step into the second."""
    options = flags(example.__name__, 1)
    runs = {"unbroken": watch(example.main, flags(f"{example.__name__}-unbroken", 100))}
    return runs | {"parts": [watch(example.main, options, steps) for steps in (3, 1, None)]}


def lightning_epochs():
    """Lightning's own checkpoints, from after an epoch's validation, restore no loader state."""
    return [watch(with_lightning.main, flags("lightning-epochs", 0), steps) for steps in (4, None)]


def reuse_streams():
    """Building streams would take most of the time. Each new loader still finds its stream at the start."""
    streams, build = {}, Request.open

    def open_once(request):
        if (key := repr(sorted(request.options.items()))) not in streams:
            streams[key] = build(request)
        streams[key].seek({**streams[key].state(), "position": 0})
        return streams[key]

    Request.open = open_once


def refusal(function):
    try:
        function()
    except (mmpre.ConfigError, TypeError, AttributeError) as error:
        return str(error)
    return ""


def arguments(name, kind=transformers.TrainingArguments, **settings):
    return kind(str(FOLDER / name), use_cpu=True, disable_tqdm=True, **{"save_strategy": "no", **settings})


def trainer_evaluation():
    """Rank 1's first batch has no valid row, and the last batch has padding."""
    torch.manual_seed(0)
    model = with_trainer.Model(CLASSES)
    bad = loader("validation", manifest=FOLDER / "bad.csv", on_error="skip")
    found = mt.Trainer(model, arguments("evaluation")).predict(bad)
    whole = next(iter(loader("validation", manifest=FOLDER / "bad.csv", on_error="skip", shard=(0, 1), batch_size=7)))
    wanted = model(whole["video"][whole["valid"]], whole["label"][whole["valid"]])
    return {
        "logits": [found.predictions.tolist(), wanted["logits"].tolist()],
        "loss": [found.metrics["test_loss"], wanted["loss"].item()],
    }


def sft():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<end>": 0}, "<end>"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    settings = {"num_train_epochs": 2, "gradient_accumulation_steps": 2, "save_strategy": "steps", "save_steps": 1}
    runs = {}
    for resume in (None, "checkpoint-3"):  # An epoch has a step of two batches and a step of one.
        model, seen = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=TRAIN_ROWS, **sizes)), []
        hook = model.get_input_embeddings().register_forward_pre_hook(
            lambda _, ids, seen=seen: seen.append(ids[0][:, 0].tolist())
        )
        args = arguments("sft", trl.SFTConfig, bf16=False, gradient_checkpointing=False, **settings)
        trainer = SFTTrainer(model, args, train_dataset=loader(), processing_class=tokenizer)
        trainer.train(resume and str(FOLDER / "sft" / resume))
        hook.remove()
        dist.barrier()
        runs[resume or "unbroken"] = seen
    trainer.compute_metrics = lambda result: {"rows": result.label_ids[:, 0].tolist()}
    return {**runs, "evaluated": trainer.evaluate(loader("validation"))["eval_rows"]}


def refusals(early):
    class Wrapped(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(batches)

    batches, model = loader(), with_trainer.Model(CLASSES)
    wrapped = arguments("wrapped", max_steps=1, accelerator_config={"dispatch_batches": False})
    fit = lightning.Trainer(accelerator="cpu", devices=2, max_epochs=1, logger=False, enable_checkpointing=False).fit
    module = type("Module", (with_lightning.Module,), {"train_dataloader": lambda _: early})(flags("early", 0))
    found = {
        "early": refusal(lambda: fit(module)),
        "plain": refusal(transformers.Trainer(model, arguments("plain"), train_dataset=batches).train),
        "wrapped": refusal(transformers.Trainer(model, wrapped, train_dataset=Wrapped()).train),
        "skip": refusal(lambda: accelerate.Accelerator(cpu=True).skip_first_batches(batches, 1)),
        "unsharded": refusal(mt.Trainer(model, arguments("all"), train_dataset=loader(shard=(0, 1))).train),
    }
    # Accelerate sets up tensor parallelism only on accelerators.
    parallelism = accelerate.ParallelismConfig(tp_size=2)
    with mock.patch.object(accelerate.state.AcceleratorState(), "parallelism_config", parallelism):
        found["parallel"] = refusal(lambda: iter(batches))
    return found


def shared_batches():
    """The Trainer is told of tensor parallelism over both ranks, though its model is not split."""

    def train(**options):
        trainer = mt.Trainer(with_trainer.Model(CLASSES), arguments("shared"), train_dataset=loader(**options))
        trainer.get_tp_size = lambda: 2
        return [batch["video"].flatten(1).tolist() for batch in trainer.get_train_dataloader()]

    return {"default": refusal(train), "seen": train(shard=(0, 1))}


def shards():
    def mesh(shape, *names):
        return dist.init_device_mesh("cpu", shape, mesh_dim_names=names or None)

    shared = mesh((1, 2), "dp", "tp")
    given = [mesh((2,)), mesh((2, 1, 1), "dp_replicate", "dp_shard", "cp"), dist.group.WORLD]
    given += [shared, shared["dp"], shared.get_group("dp")]
    return {
        "pairs": [resolve(each) for each in given],
        "rows": [batch["row"].tolist() for batch in loader(shard=shared)],
        "unclear": refusal(lambda: resolve(mesh((1, 2), "a", "b"))),
    }


def jax_mesh(port):
    address = f"127.0.0.1:{port}"
    local = {"coordinator_bind_address": address, "cluster_detection_method": "deactivate"}
    jax.distributed.initialize(address, 2, dist.get_rank(), **local)
    seen, step = [], with_jax.train_step

    def watched(weights, batch):
        seen.append([batch["row"].shape[0], batch["row"].addressable_data(0).tolist()])
        return step(weights, batch)

    with mock.patch.object(with_jax, "train_step", watched):
        loss = with_jax.main(flags("jax", 0))
    jax.distributed.shutdown()
    return {"seen": seen, "loss": loss}


def run_rank(rank, ports):
    torch.set_num_threads(1)
    mt.loader = functools.partial(mt.loader, workers=0, threads=1)
    reuse_streams()
    early = loader()  # As in a script that Lightning is yet to launch again.
    os.environ.update(SLURM_PROCID=str(rank), SLURM_STEP_NUM_TASKS="2", MASTER_ADDR="127.0.0.1", MASTER_PORT=ports[0])
    mt.init_distributed("cpu")
    results = {"srun": [dist.get_rank(), dist.get_world_size()]}
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", GROUP_RANK="0")
    os.environ["TORCHELASTIC_RUN_ID"] = "test"
    scenarios = {
        "trainer": lambda: resumption(with_trainer),
        "accelerate": lambda: resumption(with_accelerate),
        "lightning": lambda: resumption(with_lightning),
        "lightning epochs": lightning_epochs,
        "checkpoint": lambda: resumption(with_distributed_checkpoint),
        "evaluation": trainer_evaluation,
        "sft": sft,
        "refusals": lambda: refusals(early),
        "shared batches": shared_batches,
        "shards": shards,
        "jax": lambda: jax_mesh(ports[1]),
    }
    for name in sys.argv[2:] or scenarios:  # Name some to run only those.
        try:
            results[name] = scenarios[name]()
        except Exception:
            results[name] = {"failure": traceback.format_exc()}
        (FOLDER / f"results-{rank}.json").write_text(json.dumps(results))


def main():
    (FOLDER / "toy.gin").write_text(RECIPE)
    splits = ["train"] * TRAIN_ROWS + ["validation"] * VALIDATION_ROWS
    lines = [f"{row}.mp4,{row % CLASSES},{split}\n" for row, split in enumerate(splits)]
    (FOLDER / "clips.csv").write_text("path,label,split\n" + "".join(lines))
    lines = ["bad" * (row in (2, 3, 4)) + line for row, line in enumerate(lines[TRAIN_ROWS:])]
    (FOLDER / "bad.csv").write_text("path,label,split\n" + "".join(lines))
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        ports = [str(each.getsockname()[1]) for each in (first, second)]
    ranks = [multiprocessing.get_context("fork").Process(target=run_rank, args=(rank, ports)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()


if __name__ == "__main__":
    main()
