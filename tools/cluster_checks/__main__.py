"""Runs the chosen checks inside new namespaces. The status is 1 if one failed or could not run."""

import argparse
import importlib
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from mmpre import startup
from tools import cluster_checks

PROGRAMS = {"service": ["nsenter"], "slurm": ["slurmctld", "slurmd", "sbatch"], "dask": [], "s3": ["weed"]}
PACKAGES = {"service": [], "slurm": ["torch"], "dask": ["apache_beam", "distributed"], "s3": ["s3fs"]}


def main() -> int:
    parser = argparse.ArgumentParser(
        "tools/cluster-check", description=cluster_checks.__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("checks", nargs="*", help="By default, all.")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    names = arguments.checks or list(PROGRAMS)
    if unknown := set(names) - set(PROGRAMS):
        parser.error(f"There is no check {min(unknown)!r}. Choose from {', '.join(PROGRAMS)}.")
    if arguments.inside:
        return run_checks(names, arguments.inside)
    if os.geteuid() or not (shutil.which("unshare") and shutil.which("ip")):
        parser.error("Making namespaces takes root, `unshare` and `ip`.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="mmpre-cluster-") as folder:
        unshare = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
        # The shell is the first process there, and so collects the orphans.
        inside = ["bash", "-c", '"$@"; exit', "-", sys.executable, "-m", "tools.cluster_checks", "--inside", folder]
        kept = {name: value for name, value in os.environ.items() if not _points_elsewhere(name)}
        own = {"TMPDIR": folder, "XDG_CACHE_HOME": folder, "AWS_EC2_METADATA_DISABLED": "true"}
        return subprocess.call([*unshare, *inside, *names], env=kept | own)


def _points_elsewhere(variable: str) -> bool:
    return variable.startswith(("AWS_", "FSSPEC_", "SLURM", "DASK_")) or variable.lower().endswith("_proxy")


def run_checks(names: list[str], folder: Path) -> int:
    startup.import_tensorflow()
    from tools.cluster_checks import common

    common.run("ip", "link", "set", "lo", "up")
    common.run("ip", "address", "add", "10.77.1.1/32", "dev", "lo")  # With 127.0.0.1 alone, Slurm resolves no name.
    common.run("hostname", "localhost")
    local, failures = common.Local(folder), 0
    for name in names:
        missing = [program for program in PROGRAMS[name] if not shutil.which(program)]
        missing += [package for package in PACKAGES[name] if not importlib.util.find_spec(package)]
        if missing:
            print(f"{name}: NOT RUN, for want of {', '.join(missing)}. See --help.", flush=True)
            failures += 1
            continue
        (own := folder / name).mkdir()
        began = time.monotonic()
        try:
            with common.Daemons(own) as daemons:
                for finding in importlib.import_module(f"tools.cluster_checks.on_{name}").check(local, own, daemons):
                    print(f"{name}: {finding}", flush=True)
            print(f"{name}: passed in {time.monotonic() - began:.0f} s", flush=True)
        except Exception:
            traceback.print_exc()
            for log in sorted(own.glob("*.log")):
                print(f"--- {log.name}\n{log.read_text(errors='replace')[-1500:]}", file=sys.stderr)
            print(f"{name}: FAILED", flush=True)
            failures += 1
    return int(failures > 0)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
