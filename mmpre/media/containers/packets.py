"""Fetches a track's packets by their numbers, and makes decoders for them."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from mmpre import limits
from mmpre.media.blobs import Blob, BlobFile
from mmpre.media.clips import corrupt
from mmpre.media.containers.ffmpeg import demux, open_container
from mmpre.media.index import Track

_SEEK_TRIES = 4


def new_decoder(blob: Blob, track: Track, **options: str) -> Any:
    """Returns a fresh, single-threaded decoder for a track."""
    if track.settings:
        decoder = av.CodecContext.create(track.decoder, "r")
        for name, value in track.settings.items():
            setattr(decoder, name, value)
    else:
        with open_container(BlobFile(blob)) as container:
            decoder = container.streams[track.stream].codec_context
    return configure(decoder, **options)


def configure(decoder: Any, **options: str) -> Any:
    """Gives a decoder one thread, the limit on pixels, and further options of FFmpeg's."""
    decoder.thread_count = 1
    # FFmpeg counts the padding of its own buffers, so this only backs up the exact checks.
    decoder.options = {"max_pixels": str(min(2 * limits.current().frame_pixels + (1 << 16), 2**31 - 1)), **options}
    return decoder


def packet_of(data: bytes | memoryview) -> av.Packet:
    """Returns a packet that holds a copy of `data`. One that wrapped it would lack the padding that decoders read."""
    packet = av.Packet(len(data))
    packet.update(data)  # type: ignore[arg-type]
    return packet


class PacketReader(contextlib.ExitStack):
    """Reads runs of one track's packets. A context manager, for one thread.

    Attributes:
        may_hold_zeros: False if the last packet surely has no 15 zeros in a row. Whole blocks are quicker to search.
    """

    def __init__(self, blob: Blob, track: Track) -> None:
        super().__init__()
        self._blob = blob
        self._track = track
        self._container: InputContainer | None = None
        self._packets: Iterator[av.Packet] = iter(())
        self._next = 0
        self.may_hold_zeros = True

    def read(self, start: int, stop: int) -> Iterator[av.Packet]:
        """Yields the packets from number `start` to before `stop`."""
        return self._demux(start, stop) if len(self._track.stamps) else self._slice(start, stop)

    def _slice(self, start: int, stop: int) -> Iterator[av.Packet]:
        offsets = self._track.offsets[start:stop]
        ends = offsets + self._track.sizes[start:stop]
        last_end, block_bytes = int(ends.max(initial=0)), self._blob.block_bytes
        block, block_start, block_end = memoryview(b""), 0, 0
        packets: list[av.Packet] = []  # Those of one block, which are quicker to make together than between decodes.
        for offset, end in zip(offsets.tolist(), ends.tolist(), strict=True):
            if offset < block_start or end > block_end:
                yield from packets
                packets = []
                block_start, block_end = offset, max(end, min(offset + block_bytes, last_end))
                block = memoryview(self._blob.read(offset, block_end - offset))
                self.may_hold_zeros = not np.frombuffer(block, np.uint64, len(block) // 8).all()
            packets.append(packet_of(block[offset - block_start : end - block_start]))
        yield from packets

    def _demux(self, start: int, stop: int) -> Iterator[av.Packet]:
        if self._container is None:
            self._reopen()
        if not 0 <= start - self._next <= 16:
            self._seek(start)
        for size in self._track.sizes[self._next : stop].tolist():
            packet = next(self._packets, None)
            if packet is None or packet.size != size:
                raise corrupt(self._blob.name, "its packets differ from one reading to the next")
            self._next += 1
            if self._next > start:
                # A decoder would keep back the frame of a packet that an edit list hides.
                yield packet_of(bytes(packet)) if packet.is_discard else packet

    def _reopen(self) -> None:
        self.close()
        self._container = self.enter_context(open_container(BlobFile(self._blob)))
        self._packets, self._next = self._stream_packets(self._container), 0

    def _stream_packets(self, container: InputContainer) -> Iterator[av.Packet]:
        return demux(container, [container.streams[self._track.stream]])

    def _seek(self, target: int) -> None:
        """Moves to a known packet at or before `target`. A seek may land anywhere, so each is checked."""
        container = self._container
        for attempt in range(_SEEK_TRIES):
            aim = target + 1 - 8**attempt
            if aim <= 0 or container is None:
                break
            with contextlib.suppress(av.FFmpegError):
                container.seek(int(self._track.stamps[aim]), stream=container.streams[self._track.stream])
                packets = self._stream_packets(container)
                # The first packet may be a fragment, or lack what a parser has yet to learn.
                for packet in itertools.islice(packets, 16):
                    if (number := self._identify(packet)) is None:
                        continue
                    if number > target:
                        break
                    self._packets, self._next = itertools.chain([packet], packets), number
                    return
        self._reopen()

    def _identify(self, packet: av.Packet) -> int | None:
        track = self._track
        found = [
            number
            for number in np.flatnonzero(track.offsets == packet.pos).tolist()
            if track.sizes[number] == packet.size and track.stamps[number] in (packet.pts, packet.dts)
        ]
        return found[0] if len(found) == 1 else None
