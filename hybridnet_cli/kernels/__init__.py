"""The compiled inner loops. `reference` has plain twins of those that no library has.

In each module, plain functions lay out the arrays, and kernels fill them. A kernel runs on one
thread and releases the GIL; callers spread batches over a thread pool.
"""
