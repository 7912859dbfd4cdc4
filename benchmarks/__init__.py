"""Benchmarks beside tuned peers. Run `python -m benchmarks --help`."""
