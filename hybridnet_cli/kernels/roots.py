"""Inverse square roots of small symmetric matrices, which stay in the first-level cache."""

from math import lcm

import numpy as np

from hybridnet_cli.kernels.calling import Loop
from hybridnet_cli.kernels.vectors import CODE_FILTERS, LANES, PIXELS, aligned
from hybridnet_cli.runtime.arrays import Array

TILE = lcm(CODE_FILTERS, PIXELS * LANES)  # Matrices are padded to a multiple of this side.

_inverse_roots = Loop("roots.inverse_roots")


def inverse_roots(matrices: Array, steps: Array) -> Array:
    """Newton-Schulz iteration on float32 matrices N×n×n.

    For each (a, b) in `steps`, S = aI − bM, and M becomes SMS. The result is the product of all S.
    """
    side = matrices.shape[1] + -matrices.shape[1] % TILE
    scratch, out = aligned((4, side, side), np.float32), np.empty(matrices.shape, np.float32)
    scratch.fill(0)
    _inverse_roots(np.ascontiguousarray(matrices), steps, scratch, np.zeros(TILE, "f4"), out)
    return out
