"""The built-in recipes against the decoding floor, a PyTorch peer and another checkout.

The sides
    The floor (`decoding.py`) decodes the frames that a recipe samples, and does nothing else. The peer (`../peer/`) is
    the best pipeline that a careful PyTorch user would write, with the same shapes and dtypes; `--verify` compares its
    output with mmpre's. It warps bilinearly, as torchvision must, and uses the system's FFmpeg. It has no compact
    output and no reader of a `frames` cache, so those are not compared with it. Every side has the tuned allocator.
    Batches hold 4 examples. An example is a row of the manifest, with all its repeats or views. The image recipes use a
    byte-level tokenizer on both sides, and made-up text.

The data (`inputs.py`)
    A few clips of different sizes are linked under 4,000 names, which every side reads in the same order. So each
    example pays for opening and probing a new file, as in a real epoch, but not for the disk. A cache is written from
    those clips, and its shard is linked likewise. Every other image is cut to a size of its own.

A turn
    Each side is a long-lived process with an endless stream, pinned to one core or free on all. Imports, building
    the pipeline and a batch of warm-up are not timed. A turn starts when the side has prefetched all that it will,
    takes batches as fast as they come for `--seconds`, goes on until it has had each clip equally often, and ends when
    the side is idle again. Its buffers are then as full as before, so it has made as much as was taken. CPU time is
    that of all its threads and child processes over the turn. Examples per second are the cores that it kept busy while
    batches were being taken, over its CPU time per example; that leaves out the tail in which the last few examples
    are finished. On one core the peer has no DataLoader worker, and on all cores it has one for each.

The figures
    The sides take turns, in alternating order, for `--rounds` rounds. Ratios are taken within a round, and the median
    is shown with the lowest and highest. Speed on one core is compared by CPU time. Training samples cheap and
    expensive augmentations at random, so its rounds differ most. Peak memory includes imports and full buffers, as with
    a trainer that is slower than the stream; it errs high by the library pages that count twice.

The cases with one side (`limits.py`)
    `gil` samples each stream with py-spy. If a share s of its CPU time holds the GIL, one process can use at most 1 / s
    cores. `memory` reads 1,000 clips, and calls memory flat if it grows by under 5% after the buffers have filled.
    `start` times the first batch of a million rows, and the last after a resume, in a process that has only imported.
"""
