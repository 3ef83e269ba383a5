"""The compiled inner loops. `reference` has plain twins of those that no library has.

The modules here lay out arrays and call the loops of the same name in `loops/`. A loop runs on one
thread and releases the GIL; callers spread batches over a thread pool.
"""
