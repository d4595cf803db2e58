"""FFmpeg's resampler, for mono float32. Making its filter costs as much as seconds of audio, so it is kept."""

import gc
import math
from typing import Any

import av
import numpy as np

from mmpre.core import buffers

REACH = 32  # Twice what the resampler looks to each side, in samples of the lower rate.
_PIECE_SAMPLES = 1 << 16
_KEPT_PAIRS, _LONGEST_KEPT_PERIOD = 8, 1024


class _Resampler:
    """Takes one input after another. Each has whole periods, so each starts at the same phase of the filter."""

    def __init__(self, rate: int, new_rate: int) -> None:
        self._rate, self._new_rate = rate, new_rate
        self._graph = graph = av.filter.Graph()
        graph.threads = 1
        layout = f"sample_rate={rate}:sample_fmt=fltp:channel_layout=mono:time_base=1/{rate}"
        self._source, self._sink = graph.add("abuffer", layout), graph.add("abuffersink")
        graph.link_nodes(self._source, graph.add("aresample", str(new_rate)), self._sink).configure()
        self._owed = 0  # Samples of the last input that the filter still holds.

    def run(self, samples: np.ndarray) -> np.ndarray:
        owed = self._owed
        result, count = buffers.empty([owed + len(samples) * self._new_rate // self._rate], np.float32), 0
        least = max(_PIECE_SAMPLES, REACH * self._rate // self._new_rate)  # Enough for each piece to give something.
        for piece in np.array_split(samples, max(1, len(samples) // least)):
            frame: Any = av.AudioFrame("fltp", "mono", len(piece))
            frame.sample_rate = self._rate
            np.frombuffer(frame.planes[0], np.float32, len(piece))[:] = piece
            self._source.push(frame)
            made: Any = self._sink.pull()
            result[count : count + made.samples] = np.frombuffer(made.planes[0], np.float32, made.samples)
            count += made.samples
        self._owed = len(result) - count
        return result[owed:count]

    def close(self) -> None:
        # A graph and its filters refer to each other, and PyAV offers no way to close one. Emptying the graph's tables
        # of them frees its buffers now, and not at a garbage collection, which training scripts often turn off.
        for table in gc.get_referents(self._graph):
            if isinstance(table, dict | list):
                table.clear()


_idle: dict[tuple[int, int], list[_Resampler]] = {}  # For each pair of rates, at most one for each thread.


def resample(samples: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    """Returns the samples at `new_rate`. The first `REACH` are unusable, and up to as many are missing at the end.

    The input must last a whole number of periods: the times after which the two rates' samples coincide.
    """
    is_usual = max(rate, new_rate) // math.gcd(rate, new_rate) <= _LONGEST_KEPT_PERIOD
    if is_usual and len(_idle) < _KEPT_PAIRS:
        _idle.setdefault((rate, new_rate), [])
    idle = _idle.get((rate, new_rate))
    try:
        resampler = (idle or []).pop()
    except IndexError:
        resampler = _Resampler(rate, new_rate)
    result = resampler.run(samples)
    if idle is None:
        resampler.close()
    else:
        idle.append(resampler)
    return result
