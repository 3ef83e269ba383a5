"""What any stage needs to run: arrays, threads, memory, progress and devices."""
