"""`av_sync` with torchcodec, torchvision and torchaudio."""

import random

import torch
import torchaudio
from torchcodec.decoders import AudioDecoder, VideoDecoder
from torchcodec.transforms import CenterCrop, RandomCrop, Resize
from torchvision.transforms.v2 import functional

from tools.bench.recipes import draws
from tools.bench.recipes.cases import Job, Row

_SHORT_SIDE, _CROP = 256, 224
_SAMPLES_PER_FRAME = draws.SAMPLE_RATE // draws.FPS


class Maker:
    """Decodes only the window, which the decoder scales and crops. Segments are views until they are collated."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._mel = torchaudio.transforms.MelSpectrogram(draws.SAMPLE_RATE, 1024, 400, 160, n_mels=128)

    def __call__(self, row: Row) -> dict[str, torch.Tensor]:
        crop = (RandomCrop if self._job.split == "train" else CenterCrop)((_CROP, _CROP))
        try:
            decoder = VideoDecoder(row["path"], seek_mode=self._job.seek_mode, transforms=[crop])
        except (ValueError, RuntimeError):  # Its frames are smaller than the crop, until they are resized.
            decoder = VideoDecoder(row["path"], seek_mode=self._job.seek_mode)
        info = decoder.metadata
        short = min(info.height, info.width)
        if short != _SHORT_SIDE:
            size = [int(_SHORT_SIDE * side / short) for side in (info.height, info.width)]
            decoder = VideoDecoder(row["path"], seek_mode=self._job.seek_mode, transforms=[Resize(size), crop])
        window = draws.av_window(row, info.num_frames / info.average_fps, self._job.split)
        return {
            "video": self._segment_frames(decoder.get_frames_at(window.frames(info.average_fps)).data),
            "audio": self._segment_sound(row["path"], window.first_sample),
            "offset_class": torch.tensor(window.offset_class),
            "offset_seconds": torch.tensor(window.offset_seconds, dtype=torch.float64),
        }

    def _segment_frames(self, frames: torch.Tensor) -> torch.Tensor:
        frames = frames.contiguous()
        if self._job.split == "train" and random.random() < 0.5:
            frames = functional.horizontal_flip(frames)
        frames = frames.to(torch.float16).sub_(127.5).mul_(1 / 127.5)
        return frames.unfold(0, 16, 8).permute(0, 4, 1, 2, 3)

    def _segment_sound(self, path: str, first_sample: int) -> torch.Tensor:
        count = draws.SEGMENTED_FRAMES * _SAMPLES_PER_FRAME
        start, stop = (sample / draws.SAMPLE_RATE for sample in (first_sample, first_sample + count))
        sound = AudioDecoder(path, sample_rate=draws.SAMPLE_RATE).get_samples_played_in_range(start, stop).data.mean(0)
        sound = torch.nn.functional.pad(sound, (0, count - len(sound)))
        bands = self._mel(sound.unfold(0, 16 * _SAMPLES_PER_FRAME, 8 * _SAMPLES_PER_FRAME)).add_(1e-6).log_()
        return torch.nn.functional.pad(bands, (0, 1)).add_(4.2677393).div_(2 * 4.5689974).unsqueeze(1)
