"""The peer: what a careful PyTorch user would write for each recipe. It runs in `.venv-peer`, without mmpre."""
