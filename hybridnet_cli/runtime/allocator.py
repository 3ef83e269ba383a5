"""The C library's allocator, which the command tunes and the Python functions leave alone."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """Have glibc keep the arrays of one batch for the next, which spares their page faults."""
    if platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, top_pad, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -2, -3
        for setting, size in (trim_threshold, 2**26), (top_pad, 2**24), (mmap_threshold, 2**25):
            mallopt(setting, size)
