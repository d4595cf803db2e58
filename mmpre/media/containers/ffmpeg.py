"""Opens a blob with FFmpeg, in such a way that FFmpeg can reach nothing else."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import av
from av.container import InputContainer

from mmpre import limits
from mmpre.errors import Error, MediaError
from mmpre.media.blobs import BlobFile, not_media
from mmpre.media.clips import corrupt
from mmpre.media.containers import matroska, mp3, mp4, streamed, wav

# Only formats that hold their own data. Playlists (HLS, DASH, concat), SDP and image patterns are not among them.
_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,nut,rm,dv,ivf,obu,yuv4mpegpipe,h264,hevc,m4v,mpegvideo,"
    "gif,apng,mjpeg,jpeg_pipe,png_pipe,webp_pipe,bmp_pipe,"
    "wav,w64,aiff,au,caf,flac,mp3,aac,loas,ac3,eac3,dts,amr,wv,ape,tta,nistsphere"
)


class Budget:
    """The CPU time that one probe or read may take. Waiting, for a bucket or for a core, does not count."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._seconds = limits.current().decode_seconds
        self._started = time.thread_time()
        self._next_look = time.monotonic() + self._seconds

    def check(self) -> None:
        """Raises MediaError once the time is spent."""
        if time.monotonic() > self._next_look:  # The CPU clock costs a system call, and cannot be ahead of this one.
            spent = time.thread_time() - self._started
            limits.check(self._name, "decode_seconds", round(spent, 6), "the decoding time in seconds")
            self._next_look = time.monotonic() + self._seconds - spent


class _Input:
    """What FFmpeg reads. It has no name to take for a URL, and keeps errors, which FFmpeg would take for the end."""

    def __init__(self, file: BlobFile) -> None:
        self._file = file
        self._budget = Budget(file.blob.name)
        self._patches = streamed.true_lengths(file)
        self.seek, self.tell = file.seek, file.tell
        self.failure: Error | None = None
        file.seek(0)

    def read(self, length: int) -> bytes:
        if self.failure is None:
            try:
                self._budget.check()
                return self._patched(self._file.tell(), self._file.read(length))
            except Error as error:
                self.failure = error
        return b""

    def _patched(self, start: int, data: bytes) -> bytes:
        for position, patch in self._patches.items():
            low, high = max(start, position), min(start + len(data), position + len(patch))
            if low < high:
                data = data[: low - start] + patch[low - position : high - position] + data[high - start :]
        return data


@contextlib.contextmanager
def open_container(file: BlobFile) -> Iterator[InputContainer]:
    """Opens a file by its content. FFmpeg's errors leave the block as MediaError, and an outage as StorageError."""
    options = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
    head = file.at(0, 12)
    known = "mov" if mp4.matches(head) else "matroska" if matroska.matches(head) else None
    if known:  # Their headers say enough, so FFmpeg need not decode frames to describe the streams.
        options |= {"codec_whitelist": "none", "probesize": "32"}
    else:
        options |= {"max_pixels": str(min(limits.current().frame_pixels, 2**31 - 1))}
    if wav.sample_bytes(file) and not wav.may_hide_a_codec(file):
        options |= {"max_probe_packets": "1", "probesize": "32"}
    guess = known or ("mp3" if mp3.matches(file) else None)
    source = _Input(file)
    opened = False
    try:
        with av.open(source, "r", format=guess, options=options, metadata_errors="replace") as container:
            opened = True
            yield container
    except (av.FFmpegError, MediaError) as error:
        if source.failure is not None:
            raise source.failure from source.failure.__cause__
        if isinstance(error, MediaError):
            raise
        if opened or known:
            raise corrupt(file.blob.name, f"its container cannot be read ({error.strerror})") from error
        raise not_media(file, "a video or audio file") from error
    if source.failure is not None:
        raise source.failure


def demux(container: InputContainer, streams: list[Any]) -> Iterator[av.Packet]:
    """Yields the streams' packets that hold data, from the container's position on."""
    for packet in container.demux(streams):
        if packet.size:
            yield packet
        elif packet.pos is None and packet.pts is None:
            return  # PyAV ends with a dummy for each stream, and fails there if streams have appeared on the way.
