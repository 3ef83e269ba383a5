"""The compiled inner loops. `reference` holds a plain NumPy twin of each.

The modules here lay out arrays and call the loops of the same name in `loops/`. A loop runs on one
thread and releases the GIL; callers spread batches over a thread pool.
"""
