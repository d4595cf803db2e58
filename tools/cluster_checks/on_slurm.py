"""Slurm, with one node that claims to have four cores."""

import json
import os
import pickle
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np

from tools.cluster_checks.common import CLIPS, MMPRE, RECIPE, Daemons, Local, compare_batches, listens, require, run

CONFIG = """\
ClusterName=check
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MessageTimeout=60
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=ALL Default=YES
"""
# As a user would write it: the loader comes first, and is told nothing about ranks.
RANK = """\
import json, pickle, sys
import numpy as np
import torch.distributed as dist
import mmpre.torch

loader = mmpre.torch.loader(sys.argv[1], workers=0, **json.loads(sys.argv[2]))
mmpre.torch.init_distributed()
batches = [{key: np.asarray(batch[key]) for key in ("row", "video", "valid")} for batch in loader]
everyone = [None] * dist.get_world_size()
dist.all_gather_object(everyone, batches)
if dist.get_rank() == 0:
    with open(sys.argv[3], "wb") as file:
        pickle.dump(everyone, file)
"""


def check(local: Local, folder: Path, daemons: Daemons) -> Iterator[str]:
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # None is used, but version 2 would call systemd.
    for name in ("state", "spool"):
        (folder / name).mkdir()
    variables = {"SLURM_CONF": str(folder / "slurm.conf"), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
    daemons.enter_context(mock.patch.dict(os.environ, variables))
    daemons.start("slurmctld", "slurmctld", "-D")
    daemons.start("slurmd", "slurmd", "-D")
    daemons.wait_for("the node", lambda: listens(6817) and run("sinfo", "--noheader", "--format=%t").strip() == "idle")

    line = shlex.join([*MMPRE, *local.words("cache", folder / "cache")]) + ' --part "$SLURM_ARRAY_TASK_ID/3"'
    run("sbatch", "--wait", "--array=0-2", f"--output={folder}/part%a.log", f"--wrap={line}")
    yield f"{run('sinfo', '--version').strip()}, a cache by an array of 3: {local.compare_cache(folder / 'cache')}"

    run("srun", "--ntasks=2", sys.executable, "-c", RANK, RECIPE, json.dumps(local.options()), folder / "ranks")
    ranks = pickle.loads((folder / "ranks").read_bytes())
    rows = np.concatenate([batch["row"][batch["valid"]] for batches in ranks for batch in batches])
    require(len(ranks) == 2 and sorted(rows) == list(range(CLIPS)), f"{len(ranks)} ranks read the rows {rows}.")
    for rank, batches in enumerate(ranks):
        expected = [{key: batch[key] for key in batches[0]} for batch in local.load(shard=(rank, 2))]
        yield f"each row once under srun; rank {rank} of 2: {compare_batches(batches, expected)}"
