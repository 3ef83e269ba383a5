"""Benchmarks. Run them from the repository's root, as docs/results.md shows."""
