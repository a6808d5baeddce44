"""Scripts that reproduce the papers. Run one as `python -m experiments.NAME`."""
