"""The host's side of a run: `fit`, `sweep`, threads, devices, streaming and checkpoints."""
