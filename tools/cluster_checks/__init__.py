"""Runs mmpre on real cluster software, on this machine alone. Batches and bytes must equal those of a local run.

  service  Two workers in network namespaces of their own; one is cut off mid-epoch, and later comes back.
  slurm    A job array writes a cache, and two `srun` tasks share an epoch. Needs: apt-get install slurm-wlm
  dask     Beam writes a cache on two Dask workers.
  s3       Files, a cache and an export on SeaweedFS. Needs `weed` on PATH, from conda-forge's seaweedfs.

It needs root, util-linux and iproute2. Everything runs in new network and process namespaces, so nothing can reach or
be reached from outside, and no process outlives the command.
"""
