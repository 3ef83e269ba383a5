"""The loops' source, and their compiler. It is imported only when the cache lacks a loop.

A loop takes C-contiguous arrays, numbers and tuples of them. It allocates and returns nothing.
"""
