"""Speed, memory and accuracy measurements. Run `python -m benchmarks --help`."""
