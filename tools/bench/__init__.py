"""The benchmark behind `tools/benchmark`: mmpre against the decoding floor and a PyTorch peer.

The rivals
    The floor (`floor.py`) decodes the frames that a recipe draws to RGB arrays, and does nothing else. The peer
    (`peer/`) is the best pipeline that a careful PyTorch user would write, with the same shapes and dtypes; `--verify`
    compares its output with mmpre's. The peer always reads the files and makes the full output, also where mmpre is
    compact or reads a cache. It warps bilinearly, as torchvision must, and uses the system's FFmpeg. Batches hold 4
    examples. An example is a row of the manifest, with all its repeats or views. The image recipes use a byte-level
    tokenizer on both sides, and made-up text.

The data
    A few clips from the given folders are linked under 4,000 names, which every rival reads in the same order. So each
    example pays for opening and probing a new file, as in a real epoch, but not for the disk. A cache is written from
    those clips, and its shard is linked likewise. `--sets` transcodes the clips to 720p H.264 or 240p VP9, with sound.

A turn
    Each rival is a long-lived process with an endless stream, pinned to one core or free on all. Imports, building
    the pipeline and two batches of warm-up are not timed. A turn starts when the rival has prefetched all that it will,
    takes batches as fast as they come for `--seconds`, and ends when the rival is idle again. Its buffers are then as
    full as before, so it has made exactly what was taken. CPU time is that of all its threads and child processes over
    the turn. Examples per second are the cores that it kept busy while batches were being taken, over its CPU time per
    example; that leaves out the tail in which the last few examples are finished. On one core the peer has no
    DataLoader worker, and on all cores it has one for each.

The figures
    The rivals take turns, in alternating order, for `--rounds` rounds. Ratios are taken within a round, and the median
    is shown with the lowest and highest. Speed on one core is compared by CPU time. Training draws cheap and dear
    augmentations at random, so give it more `--seconds` for a figure to publish. Peak memory includes imports and full
    buffers, as with a trainer that is slower than the stream; it errs high by the library pages that count twice.

The cases without rivals (`limits.py`)
    `gil` samples each stream with py-spy. If a share s of its CPU time holds the GIL, one process can use at most 1 / s
    cores. `memory` reads 1,000 clips, and calls memory flat if it grows by under 5% after the buffers have filled.
    `start` times the first batch of a million rows, and the last after a resume, in a process that has only imported.
"""
