"""Measurements of streamfold beside its peers. Run `python -m benchmarks --help`."""
