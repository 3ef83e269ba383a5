"""The vector registers of the CPU that the kernels are compiled for, and tiles that fit them."""

from math import prod
from typing import Any

import numba
import numpy as np
from llvmlite import binding

from hybridnet_cli.runtime.arrays import Array


def _target_features() -> list[str]:
    """Return the features that numba compiles with, such as `+avx2`.

    They may not be this CPU's: numba's variables can name others, and it turns AVX off on some
    CPUs that have it.
    """
    config: Any = numba.config
    if config.CPU_FEATURES is not None:
        return config.CPU_FEATURES.split(",")
    features = binding.get_host_cpu_features().flatten().split(",")
    return [name for name in features if config.ENABLE_AVX or not name.startswith("+avx")]


TRIPLE = binding.get_process_triple()
CPU = numba.config.CPU_NAME or binding.get_host_cpu_name()
FEATURES = _target_features()


def _lanes_and_registers() -> tuple[int, int]:
    """Return the number of floats in a vector register, and the number of such registers."""
    if TRIPLE.startswith(("aarch64", "arm64")):
        return 4, 32
    if "+avx512f" in FEATURES:
        return 16, 32
    if "+avx" in FEATURES:
        return 8, 16
    return 4, 16


LANES, REGISTERS = _lanes_and_registers()

# A *tile* is the running sums that stay in registers: some filters at some pixels, a vector each.
# Its filters should divide the usual counts: 9 or 27 in an inner layer, 8 in the last layer, and
# 3 or 9 factors in a bank of tensor filters.
TILE_PIXELS = 2 if REGISTERS == 32 else 3
MAP_FILTERS = 9 if REGISTERS == 32 else 3  # in a tile of an inner layer
CODE_FILTERS = 8 if REGISTERS == 32 else 4  # in a tile of the last layer
LINE_FILTERS = 3  # in a tile of factors

# The SVM solves this many classes at once, one in each lane of a vector. So few classes have few
# support vectors between them, and leave enough groups for the threads.
GROUP_SIZE = 8
MASK_BITS = 64  # `nonzero_bits` tests this many elements at once.
CACHE_LINE_BYTES = 64


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """Return an uninitialised array that starts on a cache line."""
    size = prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(size + CACHE_LINE_BYTES, np.uint8)
    address = buffer.__array_interface__["data"][0]
    start = -address % CACHE_LINE_BYTES
    return buffer[start : start + size].view(dtype).reshape(shape)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """Return an array of zeros that starts on a cache line."""
    array = aligned_empty(shape, dtype)
    array.fill(0)
    return array


def round_up(number: int, multiple: int) -> int:
    """Return the smallest multiple that is at least `number`."""
    return number + -number % multiple
