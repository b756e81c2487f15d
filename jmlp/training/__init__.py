"""Training, from one pure step up to `fit` and `sweep`."""
