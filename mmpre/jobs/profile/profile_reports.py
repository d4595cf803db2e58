"""Writes what `mmpre profile` measured, and derives from it what to change."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

from mmpre.jobs.profile.profiler import OVERHEAD, STACK, Profile

_VERSION = 1
# Shares of the CPU time from which something is worth a row of the table, a remedy, or is the main cost.
_SHOWN, _LARGE, _DOMINANT = 0.01, 0.2, 0.4
# Below this share of their cores, the threads are waiting for something.
_BUSY = 0.7


def advice(profile: Profile) -> list[str]:
    """Returns what to change, the largest cost first; then what is to be said of the cores and the data."""
    return [text for _, text in sorted(_remedies(profile), reverse=True)] + list(_circumstances(profile))


def _remedies(profile: Profile) -> Iterator[tuple[float, str]]:
    if (share := profile.share("decode")) >= _DOMINANT:
        if not profile.reads_clips:
            remedy = "if the files are much larger than the model's input, store smaller copies."
        elif profile.cache in ("video", "frames"):
            remedy = "the frames are cached already; a smaller --short_side in `mmpre cache` makes them cheaper."
        else:
            remedy = "cache small copies, with `mmpre cache --media video`, and compare with --cache_dir."
        yield share, f"Decoding is {share:.0%}: {remedy}"
    if (share := sum(profile.share("plan", step) for step in profile.probes)) >= _LARGE and not profile.cache:
        yield share, f"Indexing files is {share:.0%}: `mmpre cache` stores each file's index."
    if (share := profile.share(STACK)) >= _LARGE / 2 and profile.can_compact:
        yield share, f"Finishing and stacking are {share:.0%}: --compact (compact=True) leaves the rest to the device."
    for stage in ("plan", "pack", "tensor", "batch"):
        for step in profile.stages.get(stage, {}).keys() - profile.probes:
            if (share := profile.share(stage, step)) >= _LARGE:
                remedy = f"try cheaper settings (--gin '{step}.NAME=VALUE'), or another step in recipe.{stage}."
                yield share, f"The step {step} is {share:.0%}: {remedy}"
    if (share := profile.share(OVERHEAD)) >= _DOMINANT:
        yield share, f"Graph overhead is {share:.0%}: examples are so cheap that only a larger batch can save a little."


def _circumstances(profile: Profile) -> Iterator[str]:
    busy, usable = profile.cpu_seconds / profile.seconds, min(profile.threads, profile.cores)
    if busy < _BUSY * usable:
        yield (
            f"Only {busy:.1f} of {usable} cores were busy. Unless other programs took them, the threads wait for "
            "storage or for Python: try more --threads, a cache on a local disk, or several processes."
        )
    elif profile.threads < profile.cores:
        yield f"The threads were busy, but cores are left: try --threads {profile.cores}."
    else:
        yield "Every core was busy: more speed takes more cores, or other machines through `mmpre serve`."
    if profile.split != "train":
        yield "If this split is read often, `mmpre export` stores its finished examples."
    if profile.skipped:
        yield f"Bad rows were skipped {profile.skipped:,} times: `mmpre check --cleaned FILE` removes them."
    if profile.slots > profile.rows:
        yield (
            f"The split's {profile.rows:,} rows were read more than once, so files and their indexes came from "
            "memory. A larger manifest gives truer figures."
        )


def as_json(profile: Profile) -> dict[str, Any]:
    """Returns the profile for scripts."""
    stages = {
        stage: {"cpu_seconds_per_example": sum(steps.values()), "share": profile.share(stage), "steps": steps}
        for stage, steps in profile.stages.items()
    }
    facts = {
        key: value for key, value in dataclasses.asdict(profile).items() if not isinstance(value, bool | frozenset)
    }
    return {"version": _VERSION, "examples_per_second": profile.examples / profile.seconds, **facts} | {
        "stages": stages,
        "advice": advice(profile),
    }


def as_text(profile: Profile) -> Iterator[str]:
    """Yields the lines for a terminal."""
    yield (
        f"{profile.recipe}, split {profile.split}: {profile.examples / profile.seconds:,.1f} examples per second "
        f"({profile.examples:,} in {profile.seconds:.1f} s; batch size {profile.batch_size}, threads {profile.threads})"
    )
    peak, start, batch = (
        tqdm.format_sizeof(count, "B") for count in (profile.peak_bytes, profile.start_bytes, profile.batch_bytes)
    )
    yield f"Peak memory: {peak} ({start} before the first batch). A batch takes {batch}."
    yield f"\n{'CPU time per example':<32}{'ms':>9}{'share':>7}"
    for stage, steps in profile.stages.items():
        yield _row(stage, sum(steps.values()), profile.share(stage))
        for step in steps if stage not in (STACK, OVERHEAD) else ():
            if profile.share(stage, step) >= _SHOWN:
                yield _row(f"  {step}", steps[step], profile.share(stage, step))
    yield _row("total", profile.cpu_seconds / profile.examples, 1)
    yield ""
    yield from (f"- {text}" for text in advice(profile))


def _row(name: str, seconds: float, share: float) -> str:
    return f"{name:<32}{seconds * 1000:>9,.2f}{share:>7.0%}"
