"""This package has what any stage needs to run: arrays, threads, memory, progress and devices."""
