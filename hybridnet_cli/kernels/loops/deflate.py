"""Writing zlib streams from tables of bits."""

import numpy as np

from hybridnet_cli.kernels.deflate import END, LONGEST_GAP, Code
from hybridnet_cli.kernels.loops.compiler import helper
from hybridnet_cli.kernels.loops.simd import (
    lowest_bit,
    nonzero_bits,
    store_word,
)
from hybridnet_cli.kernels.vectors import (
    MASK,
)
from hybridnet_cli.runtime.arrays import Array

U = np.uint64
ADLER = U(65521)  # The modulus of zlib's checksum.


@helper
def _put(out: Array, state: tuple[U, U], first: U, second: U) -> tuple[U, U]:
    """Write two entries. The state is the count of bits so far, and those of the open byte."""
    at, waiting = state
    length = (first + second) & U(255)
    waiting |= ((first >> U(8)) | (second >> U(8)) << (first & U(63))) << (at & U(7))
    store_word(out, at >> U(3), waiting)
    return at + length, waiting >> (((at & U(7)) + length) & U(56))


def deflate(rows: Array, code: Code, out: Array, ends: Array) -> None:
    header, gaps, values = code
    size = rows.shape[1]
    for n in range(len(rows)):
        row, state = rows[n], (U(8 * ends[n]), U(0))
        for piece in header:
            state = _put(out, state, piece, U(0))
        done, total, moment = U(0), U(0), U(0)
        for start in range(0, size, MASK):
            if moment >> U(62):  # Only rows of hundreds of megabytes get here.
                moment %= ADLER
            bits = nonzero_bits(row, start, size)
            while bits:
                column = U(start) + U(lowest_bit(bits))
                bits &= bits - U(1)
                while column - done > LONGEST_GAP:
                    state = _put(out, state, gaps[LONGEST_GAP], U(0))
                    done += U(LONGEST_GAP)
                value = U(row[column])
                state = _put(out, state, gaps[column - done], values[value])
                done, total, moment = column + U(1), total + value, moment + value * column
        for rest in range(size - np.int64(done), 0, -LONGEST_GAP):
            state = _put(out, state, gaps[min(rest, LONGEST_GAP)], U(0))
        end = np.int64(_put(out, state, values[END], U(0))[0] + U(7)) // 8
        low = (total + U(1)) % ADLER
        high = (U(size) * low + ADLER - moment % ADLER) % ADLER
        for byte in range(4):  # Adler-32, highest byte first
            out[end + byte] = (high << U(16) | low) >> U(24 - 8 * byte) & U(255)
        ends[n + 1] = end + 4
