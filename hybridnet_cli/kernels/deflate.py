"""zlib streams (RFC 1950 and 1951) of rows that are mostly zero.

A general compressor searches for repeats. In counts the only repeats are runs of zeros, so each
non-zero byte and the gap before it become two table look-ups: several times quicker, and smaller.
"""

import heapq
from bisect import bisect_right
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from hybridnet_cli.kernels.compiling import helper, kernel
from hybridnet_cli.kernels.simd import lowest_bit, nonzero_bits, store_word
from hybridnet_cli.kernels.vectors import MASK, U
from hybridnet_cli.runtime.arrays import Array

END, SYMBOLS = 256, 286
# Deflate allows 15 bits. But `_put` fits up to four codes (three zeros and a value) into one
# 64-bit word, behind as many as 7 bits that are waiting.
LONGEST_CODE = (64 - 7) // 4

EXTRA_BITS = [0] * 4 + [bits for bits in range(6) for _ in range(4)] + [0]  # of each length symbol
LENGTHS = [*accumulate((2**bits for bits in EXTRA_BITS[:-2]), initial=3), 258]  # and its least
LONGEST_GAP = 259  # One zero, and the longest copy of it.
SPARE = 256  # Bytes for a stream's header and trailer.
ADLER = U(65521)  # The modulus of zlib's checksum.

Bits = tuple[int, int]  # a value, first bit lowest, and its length


class Code(NamedTuple):
    """Tables of bits, each entry as value << 8 | length."""

    header: Array  # the zlib header and the Huffman table, in pieces
    gaps: Array  # by length, a run of zeros
    values: Array  # each byte, and then the end of the block


def fit_code(sample: Array) -> Code:
    """A code that suits these bytes, and can write any."""
    places = np.flatnonzero(sample)
    gaps = np.bincount(np.minimum(np.diff(places, prepend=-1) - 1, LONGEST_GAP))
    uses = np.bincount(sample.ravel()[places], minlength=SYMBOLS).tolist()
    for gap, count in enumerate(gaps.tolist()):
        for symbol, _ in _spelling(gap):
            uses[symbol] += count
    lengths = _huffman_lengths(uses)
    codes = _canonical(lengths)
    # The last block, with its own codes: all 286 symbols, 2 distances, all 19 lengths of lengths.
    header = [(0x0178, 16), (0b101, 3), (SYMBOLS - 257, 5), (1, 5), (15, 4), (0, 9), *[(4, 3)] * 16]
    header += [(_reversed(length, 4), 4) for length in (*lengths, 1, 1)]
    runs = [
        _joined([bits for symbol, extra in _spelling(gap) for bits in (codes[symbol], extra)])
        for gap in range(LONGEST_GAP + 1)
    ]
    tables = header, runs, codes[: END + 1]
    return Code(*(np.array([value << 8 | length for value, length in t], U) for t in tables))


def deflate(rows: Array, code: Code) -> list[bytes]:
    """One zlib stream for each of the uint8 rows N×D."""
    out = np.empty(len(rows) * (2 * rows.shape[1] + SPARE), np.uint8)
    ends = np.zeros(len(rows) + 1, np.int64)
    _deflate(rows, code, out, ends)
    return [out[start:stop].tobytes() for start, stop in pairwise(ends.tolist())]


def _spelling(gap: int) -> list[tuple[int, Bits]]:
    """The symbols of a run of zeros, each with the bits that follow it."""
    if gap <= LENGTHS[0]:
        return [(0, (0, 0))] * gap
    kind = bisect_right(LENGTHS, gap - 1) - 1
    # One more bit, a zero, is the code of the distance 1.
    return [(0, (0, 0)), (END + 1 + kind, (gap - 1 - LENGTHS[kind], EXTRA_BITS[kind] + 1))]


def _huffman_lengths(uses: list[int]) -> list[int]:
    """Rare symbols are counted as commoner until no code is too long."""
    floor = max(1, sum(uses) >> LONGEST_CODE)
    while True:
        lengths = [0] * len(uses)
        trees = sorted((max(floor, count), [symbol]) for symbol, count in enumerate(uses))
        while len(trees) > 1:
            (a, left), (b, right) = heapq.heappop(trees), heapq.heappop(trees)
            heapq.heappush(trees, (a + b, left + right))
            for symbol in left + right:
                lengths[symbol] += 1
        if max(lengths) <= LONGEST_CODE:
            return lengths
        floor *= 2


def _canonical(lengths: list[int]) -> list[Bits]:
    codes, share = [(0, 0)] * len(lengths), 0
    for length, symbol in sorted(zip(lengths, range(len(lengths)), strict=True)):
        codes[symbol] = _reversed(share >> LONGEST_CODE - length, length), length
        share += 1 << LONGEST_CODE - length
    return codes


def _reversed(value: int, length: int) -> int:
    return int(f"{value:0{length}b}"[::-1], 2)


def _joined(pieces: list[Bits]) -> Bits:
    value, length = 0, 0
    for more, count in pieces:
        value, length = value | more << length, length + count
    return value, length


@helper
def _put(out: Array, state: tuple[U, U], first: U, second: U) -> tuple[U, U]:
    """Write two entries. The state is the count of bits so far, and those of the open byte."""
    at, waiting = state
    length = (first + second) & U(255)
    waiting |= ((first >> U(8)) | (second >> U(8)) << (first & U(63))) << (at & U(7))
    store_word(out, at >> U(3), waiting)
    return at + length, waiting >> (((at & U(7)) + length) & U(56))


@kernel
def _deflate(rows: Array, code: Code, out: Array, ends: Array) -> None:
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
