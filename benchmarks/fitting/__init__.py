"""Fits the weights of automatic mode to generated data: `python -m benchmarks.fitting`."""
