"""With real weights: Whisper and wav2vec 2.0 give the same transcripts, and fine-tuning lowers Whisper's loss.

mmpre reads the files as they are: a video's track, and espeak-ng's speech as 22.05 kHz WAV, 44.1 kHz stereo MP3 and
48 kHz Opus. The processor gets them from the ffmpeg command, as transformers' pipelines do.
"""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.pipelines.audio_utils import ffmpeg_read

import mmpre.metrics
import mmpre.torch

_RATE = 16000
_SPOKEN = {
    "wav": ("The quick brown fox jumps over the lazy dog.", []),
    "mp3": ("Please call me tomorrow morning, before you leave for work.", ["-ar", "44100", "-ac", "2"]),
    "opus": ("It is a good day.", ["-ar", "48000"]),
}


def _rows(folder: Path, media: Path) -> list[dict[str, str]]:
    rows = []
    for suffix, (text, options) in _SPOKEN.items():
        speech = subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "--stdout", text], capture_output=True).stdout
        subprocess.run(["ffmpeg", "-v", "error", "-i", "-", *options, folder / f"a.{suffix}"], input=speech, check=True)
        rows.append({"path": str(folder / f"a.{suffix}"), "text": text, "language": "en"})
    real = media / "av_sync/lrs3_C8zY0oAdQrs_00018.mp4"
    return [*rows, {"path": str(real), "text": "", "language": "en"}]


def _decoded(path: str) -> Any:
    command = [
        "ffmpeg",
        "-v",
        "error",
        "-i",
        path,
        "-vn",
        "-c:a",
        "pcm_f32le",
        "-f",
        "wav",
        "-",
    ]  # MP4 cannot be piped.
    return ffmpeg_read(subprocess.run(command, capture_output=True, check=True).stdout, _RATE)


@torch.no_grad()
def _same_transcripts(name: str, rows: list[dict[str, str]]) -> bool:
    is_whisper, processor = "whisper" in name, transformers.AutoProcessor.from_pretrained(name)
    model = (transformers.AutoModelForSpeechSeq2Seq if is_whisper else transformers.AutoModelForCTC).from_pretrained(
        name
    )

    def transcribe(inputs: dict[str, Any]) -> str:
        if is_whisper:
            ids = model.generate(inputs["input_features"], language="en")
        else:
            ids = model(**inputs).logits.argmax(-1)
        return processor.batch_decode(ids, skip_special_tokens=is_whisper)[0].strip()

    batches = mmpre.torch.loader(f"hf:{name}", "validation", manifest=rows, batch_size=1, workers=0)
    ours = [transcribe(mmpre.torch.model_inputs(batch)) for batch in batches]
    theirs = [
        transcribe(processor(audio=_decoded(row["path"]), sampling_rate=_RATE, return_tensors="pt")) for row in rows
    ]
    rate = mmpre.metrics.word_error_rate([row["text"] for row in rows], ours)["wer"]
    print(f"{'ok  ' if ours == theirs else 'FAIL'} {name}: word error rate {rate:.0f}% on espeak-ng")
    for one, other in zip(ours, theirs, strict=True):
        print(f"       {one}" + ("" if one == other else f"\n       but with the processor: {other}"), flush=True)
    return ours == theirs


def _learns(name: str, rows: list[dict[str, str]]) -> bool:
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name).train()
    optimizer, losses = torch.optim.AdamW(model.parameters(), 1e-5), []
    batches = mmpre.torch.loader(f"hf:{name}", "train", manifest=rows, batch_size=len(rows), workers=0)
    for _ in range(4):
        for batch in batches:
            loss = model(**mmpre.torch.model_inputs(batch)).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
    print(f"{'ok  ' if losses[-1] < losses[0] else 'FAIL'} {name}: losses {', '.join(f'{x:.2f}' for x in losses)}")
    return losses[-1] < losses[0]


def check(media: Path) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        rows = _rows(Path(folder), media)
        same = [_same_transcripts(name, rows) for name in ("openai/whisper-tiny", "facebook/wav2vec2-base-960h")]
        return _learns("openai/whisper-tiny", rows[:2]) and all(same)
