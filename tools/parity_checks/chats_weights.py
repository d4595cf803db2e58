"""With SmolVLM2's real weights: mmpre's batch and the processor's give the same loss, and the example lowers it."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

import mmpre.torch
from examples import fine_tune_smolvlm2
from tools.parity_checks.tiny_chat import SMOLVLM2

_TOP = Path(__file__).resolve().parents[2]
# The processor decodes video only in the peer's environment.
_PEER = """
import json, sys, numpy, transformers
from tools.parity_checks import chats
processor = transformers.AutoProcessor.from_pretrained(chats.SMOLVLM2)
for number, turns in enumerate(json.loads(sys.argv[1])):
    made = chats.process(processor, turns)
    labels = chats.labels_of(processor.tokenizer, made["input_ids"][0], turns)[None]
    numpy.savez(f"{sys.argv[2]}/{number}.npz", labels=labels, **made)
print(json.dumps([{"messages": chats.as_messages(turns)} for turns in json.loads(sys.argv[1])]))
"""
# Each tile takes the vision tower seconds on a CPU, so the clip is short and the still is a strip.
_CLIP, _STILL, _STRIP = "awkward/100427.webm", "coco/val2017/000000397133.jpg", (0, 130, 640, 285)


@torch.no_grad()
def _same_losses(manifest: Path) -> bool:
    model, results = transformers.AutoModelForImageTextToText.from_pretrained(SMOLVLM2), []
    batches = mmpre.load(f"hf:{SMOLVLM2}", "validation", manifest=manifest, batch_size=1)
    for number, batch in enumerate(batches):
        with np.load(manifest.with_name(f"{number}.npz")) as made:
            theirs = model(**{key: torch.from_numpy(values) for key, values in made.items()}).loss.item()
        ours = model(**mmpre.torch.model_inputs(batch)).loss.item()
        results.append(abs(ours / theirs - 1) <= 0.01)
        print(f"{'ok  ' if results[-1] else 'FAIL'} {batch['id'][0]}: loss {ours:.4f}, the processor's {theirs:.4f}")
    return len(results) == 2 and all(results)


def check(media: Path) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        Image.open(media / _STILL).crop(_STRIP).save(still := f"{folder}/strip.png")
        turns = [
            [("user", ("video", str(media / _CLIP)), "What happens?"), ("assistant", "A hand moves something.")],
            [("user", ("image", still), "Where is this?"), ("assistant", "In a kitchen, with pans on the wall.")],
        ]
        command = [str(_TOP / ".venv-peer/bin/python"), "-c", _PEER, json.dumps(turns), folder]
        rows = json.loads(subprocess.run(command, cwd=_TOP, check=True, stdout=subprocess.PIPE).stdout)
        (manifest := Path(folder, "chats.json")).write_text(json.dumps(rows))
        same = _same_losses(manifest)
        manifest.write_text(json.dumps(rows[:1]))
        flags = fine_tune_smolvlm2.parse_flags([str(manifest), "--steps=3", "--max_frames=2", "--length=256"])
        losses, answers = fine_tune_smolvlm2.main(flags)
    learns = losses[-1] < losses[0] and all(answers)
    print(f"{'ok  ' if learns else 'FAIL'} the example takes the loss from {losses[0]:.3f} to {losses[-1]:.3f}")
    return same and learns
