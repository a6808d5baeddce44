"""Speed and memory measurements. Run `python -m benchmarks`."""
