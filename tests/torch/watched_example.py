"""Runs tools/train_example.py while noting what it trains on. As a script, it is one rank under torchrun."""

import json
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import torch

import mmpre.torch as mt
from tools import train_example

EPOCHS, STEPS_PER_EPOCH = 3, 4


def run(out, clips, *, workers=0, killed_in_step=None):
    """Leaves each step's global batch, as [row, offset class, first frame] per example, in `out/seen.json`."""
    seen, track = [], mt.Meters.track

    def watched(meters, batches, **options):
        for batch in track(meters, batches, **options):
            seen.append(
                mt.gather(torch.stack([batch[key] for key in ("row", "offset_class", "first_frame")], 1)).tolist()
            )
            if len(seen) == killed_in_step:
                (out / f"imports-{mt.get_rank()}.json").write_text(json.dumps(list(sys.modules)))
                torch.distributed.barrier()
                os.kill(os.getpid(), signal.SIGKILL)
            yield batch

    flags = (
        f"--train_clips 16 --validation_clips 11 --batch_size 4 --save_every 3 --epochs {EPOCHS} --workers {workers}"
    )
    with mock.patch.object(mt.Meters, "track", watched):
        options = train_example.parse([*flags.split(), "--out", str(out), "--clips", str(clips)])
        train_example.run_example(options, mt.init_distributed("cpu"))
    if mt.is_main_process():
        (out / "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    for arguments in json.loads(sys.argv[1]):
        run(Path(arguments.pop("out")), **arguments)
    torch.distributed.destroy_process_group()
