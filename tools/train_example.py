"""Trains a small model to tell how far sound is shifted against picture, through mmpre's PyTorch bridge.

    python tools/train_example.py --out runs/sync
    torchrun --nproc-per-node 2 tools/train_example.py --out runs/sync

It generates its own clips and reads them with the recipe `av_sync`, at a small size. Run the same command again, on
any number of ranks, to resume from the last checkpoint.
"""

import argparse
import importlib.util
import json
import os
import sys
import types
from pathlib import Path
from typing import Any

import einops
import torch
from torch import nn
from torch.nn import functional

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

import mmpre
import mmpre.torch as mt
from tools import flash_clips

CLASSES = 21  # Offsets from -2 s to 2 s.
FRAMES_PER_CLASS = 5  # 0.2 s at 25 frames per second.
BANDS = 16
BINDINGS = [
    f"probe_clip.short_side = {flash_clips.SIDE}",
    "crop_or_zoom.size = 24",
    f"mel_spectrogram.num_bands = {BANDS}",
]


class SyncModel(nn.Module):
    """Embeds each moment of picture and of sound, and scores an offset by how well they agree when shifted by it.

    Which shift a class stands for is built in, and neither side sees as far as the next class's. So the model learns
    only if the labels have the right sign, scale and origin.
    """

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.see = nn.Sequential(
            nn.Conv2d(3, width, 4, stride=4), nn.ReLU(), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(width, width)
        )
        self.hear = nn.Sequential(nn.Linear(4 * BANDS, width), nn.ReLU(), nn.Dropout(0.1), nn.Linear(width, width))

    def forward(self, video: torch.Tensor, audio: torch.Tensor) -> torch.Tensor:
        """Takes [B, 14, 16, 3, H, W] and [B, 14, 1, bands, 66], and returns logits [B, 21]."""
        # Segments overlap by half, so every other one makes an unbroken clip. Four audio steps span one frame.
        frames = einops.rearrange(video[:, ::2], "b s t c h w -> (b s t) c h w").float()
        sounds = einops.rearrange(audio[:, ::2, 0, :, :64], "b s band (t step) -> b (s t) (band step)", step=4)
        seen, heard = self.see(frames).unflatten(0, (len(video), -1)), self.hear(sounds)
        seen, heard = seen - seen.mean(1, keepdim=True), heard - heard.mean(1, keepdim=True)
        agreement = heard @ seen.transpose(1, 2)
        # A positive offset takes the sound from later in the clip: what is heard now is seen that much later.
        shifts = [(number - CLASSES // 2) * FRAMES_PER_CLASS for number in range(CLASSES)]
        return torch.stack([agreement.diagonal(shift, 1, 2).mean(-1) for shift in shifts], dim=1)


def metric_writer(folder: Path) -> Any:
    """Returns clu's writers: to the log, and to TensorBoard if that is installed. Only rank 0's are heard."""
    # clu.metric_writers imports TensorFlow and TensorBoard for one writer, which torch's own can replace.
    stand_in = types.ModuleType("clu.metric_writers.summary_writer")
    vars(stand_in)["SummaryWriter"] = None
    sys.modules.setdefault(stand_in.__name__, stand_in)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # Else JAX, which clu imports, makes the workers talkative.
    from clu import metric_writers

    writers = [metric_writers.LoggingWriter()]
    if mt.is_main_process() and importlib.util.find_spec("tensorboard"):
        # TensorBoard imports TensorFlow wherever that is installed, unless it finds a module of this name.
        sys.modules.setdefault("tensorboard.compat.notf", types.ModuleType("tensorboard.compat.notf"))
        from clu.metric_writers.torch_tensorboard_writer import TorchTensorboardWriter

        writers.append(TorchTensorboardWriter(str(folder)))
    return metric_writers.MultiWriter(writers)


@torch.no_grad()
def evaluate(model: nn.Module, batches: mt.Loader) -> dict[str, float]:
    """Counts each clip once, on any number of ranks: the slots that pad the last batch are not `valid`."""
    model.eval()
    counts = torch.zeros(2, dtype=torch.int64, device=batches.device)
    for batch in batches:
        right = model(batch["video"], batch["audio"]).argmax(1) == batch["offset_class"]
        counts += torch.stack([(right & batch["valid"]).sum(), batch["valid"].sum()])
    correct, clips = mt.gather(counts[None]).sum(0).tolist()
    return {"accuracy": correct / clips, "chance": 1 / CLASSES, "clips": clips}


def train(options: argparse.Namespace, manifest: Path, device: torch.device) -> dict[str, float]:
    """Trains, from the last checkpoint if there is one, and returns the scores on the validation clips."""
    settings = {"manifest": manifest, "bindings": BINDINGS, "seed": options.seed, "workers": options.workers}
    settings |= {"batch_size": options.batch_size // mt.get_world_size(), "device": device}
    settings["compact"] = device.type != "cpu"
    mt.seed_everything(options.seed + mt.get_rank(), deterministic=True)
    model = SyncModel().to(device)
    parallel = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(mt.weight_decay_groups(model, 0.05))
    precision = mt.MixedPrecision(device, torch.float16 if device.type == "cuda" else torch.float32)
    writer = metric_writer(options.out)
    print(f"{mt.count_parameters(model)[1]} parameters, {mt.get_world_size()} ranks, on {device.type}")

    with mt.loader("av_sync", "train", **settings) as batches:
        run = mt.Checkpoints(options.out, loader=batches, keep=2, model=model, optimizer=optimizer, scaler=precision)
        step, length = run.resume() or 0, len(batches)
        rates = mt.cosine_schedule(0.03, 0.0, epochs=options.epochs, steps_per_epoch=length, warmup_epochs=0.25)
        for epoch in range(step // length, options.epochs):
            meters = mt.Meters()
            for batch in meters.track(batches, prefix=f"Epoch {epoch + 1} ", start=step % length):
                for group in optimizer.param_groups:
                    group["lr"] = rates[step]
                with precision.autocast():
                    logits = parallel(batch["video"], batch["audio"])
                    losses = functional.cross_entropy(logits, batch["offset_class"], reduction="none")
                loss = (losses * batch["valid"]).mean()
                precision.step(loss, optimizer, clip=1.0)
                meters.update(Loss=loss, Lr=rates[step])
                step += 1
                if step % options.save_every == 0 or step == len(rates):
                    run.save(step)
            writer.write_scalars(step, {name: meters[name].mean_over_ranks() for name in ("Loss", "data_seconds")})

    with mt.loader("av_sync", "validation", **settings) as batches:
        scores = evaluate(model, batches)
    writer.write_scalars(step, scores)
    writer.close()
    return scores


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="the folder for checkpoints and the log")
    parser.add_argument("--clips", type=Path, help="the folder for the generated clips; by default OUT/clips")
    parser.add_argument("--train_clips", type=int, default=160)
    parser.add_argument("--validation_clips", type=int, default=100)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch_size", type=int, default=8, help="of all ranks together")
    parser.add_argument("--save_every", type=int, default=10, help="steps between checkpoints")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", help="by default cuda if there is a GPU, else cpu")
    options = parser.parse_args(arguments)
    for name in ("train_clips", "validation_clips", "epochs", "batch_size", "save_every"):
        if getattr(options, name) < 1:
            parser.error(f"--{name} must be at least 1")
    if options.batch_size % mt.get_world_size():
        parser.error(f"--batch_size must be a multiple of the {mt.get_world_size()} ranks")
    return options


def run_example(options: argparse.Namespace, device: torch.device) -> dict[str, float]:
    """Makes the clips, trains, and leaves the scores in `scores.json`."""
    counts = {"train": options.train_clips, "validation": options.validation_clips}
    folder = options.clips or options.out / "clips"
    with mt.main_process_logging(options.out / "train.log"):
        if mt.is_main_process():
            flash_clips.write_clips(folder, **counts)
        torch.distributed.barrier()
        scores = train(options, flash_clips.write_clips(folder, **counts), device)
        print("Accuracy on {clips} unseen clips: {accuracy:.1%} (chance is {chance:.1%})".format(**scores))
    if mt.is_main_process():
        (options.out / "scores.json").write_text(json.dumps(scores))
    return scores


def main() -> None:
    options = parse(None)
    torch.set_num_threads(1)  # The model is tiny, and the pipeline can use the cores.
    try:
        run_example(options, mt.init_distributed(options.device))
    except mmpre.Error as error:
        sys.exit(f"error: {error}")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
