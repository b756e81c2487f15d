"""The pure run: objective, optimizers, step, order of rows, stopping and `train`."""
