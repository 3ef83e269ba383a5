"""The compiled inner loops. `reference` holds a plain NumPy twin of each.

A kernel runs on one thread and releases the GIL; callers spread batches over a thread pool.
"""
