"""The benchmarks. `tools/benchmark NAME` runs the module or package of that name; `harness` and `peer` serve them."""
