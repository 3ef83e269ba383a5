"""The inner loops, which numba compiles.

In each module, plain functions lay out the arrays, and kernels fill them. A kernel runs on one
thread and releases the GIL; callers spread batches over a thread pool. `reference` has a plain
version of each kernel that no library can be tested against.

Kernels cast many indices to `uint64`, because that spares numba's test for a negative index.
"""
