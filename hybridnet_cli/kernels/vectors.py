"""The vectors of the CPU that the kernels are compiled for, and the tiles that suit them."""

import os
from math import prod
from typing import Any

import numpy as np
from llvmlite import binding

from hybridnet_cli.runtime.arrays import Array

# numba's variables choose another CPU than this one.
TRIPLE = binding.get_process_triple()
CPU = os.environ.get("NUMBA_CPU_NAME") or binding.get_host_cpu_name()
FEATURES = os.environ.get(
    "NUMBA_CPU_FEATURES", "" if CPU == "generic" else binding.get_host_cpu_features().flatten()
)


def _registers() -> tuple[int, int]:
    """Floats a register, and the number of registers."""
    if TRIPLE.startswith(("aarch64", "arm64")):
        return 4, 32
    if "+avx512f" in FEATURES.split(","):
        return 16, 32
    return (8 if "+avx" in FEATURES.split(",") else 4), 16


LANES, REGISTERS = _registers()

# A *tile* is the running sums that stay in registers: some filters at some pixels, a vector each.
# Inner layers usually have 9 or 27 filters, the last has 8, and tensor filters have 3 or 9 factors.
PIXELS, MAP_FILTERS, CODE_FILTERS = (2, 9, 8) if REGISTERS == 32 else (3, 3, 4)
LINE_FILTERS = 3

GROUP = 8  # Classes in one SVM vector. Small groups share few support vectors and suit threads.
MASK = 64  # Elements that `nonzero_bits` takes at once.
U = np.uint64  # for indexes: unsigned ones spare numba's test for negative ones


def aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """An empty array that starts on a cache line."""
    size = prod(shape) * np.dtype(dtype).itemsize
    spare = np.empty(size + 64, np.uint8)
    skip = -spare.__array_interface__["data"][0] % 64
    return spare[skip : skip + size].view(dtype).reshape(shape)
