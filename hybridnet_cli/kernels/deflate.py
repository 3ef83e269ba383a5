"""A writer of zlib streams (RFC 1950 and 1951) for rows that are mostly zero.

A general compressor searches for repeats. In counts the only repeats are runs of zeros, so each
non-zero byte and the gap before it become two table look-ups: several times quicker, and smaller.
"""

import heapq
from bisect import bisect_right
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy import uint64

from hybridnet_cli.kernels.compiling import inlined, kernel
from hybridnet_cli.kernels.simd import lowest_bit, nonzero_bits, store_word
from hybridnet_cli.kernels.vectors import MASK_BITS
from hybridnet_cli.runtime.arrays import Array

# Deflate's symbols are the 256 bytes, the end of a block, and then the lengths of a copy.
END_OF_BLOCK = 256
SYMBOL_COUNT = 286

# Each length symbol has a number of extra bits, whose value is added to its base length.
EXTRA_BITS = [0] * 8 + [1] * 4 + [2] * 4 + [3] * 4 + [4] * 4 + [5] * 4 + [0]
BASE_LENGTHS = [*accumulate((2**bits for bits in EXTRA_BITS[:-2]), initial=3), 258]

# Deflate allows 15 bits. But `_write` fits up to four codes (three zeros and a value) into one
# 64-bit word, behind as many as 7 bits that are waiting.
MAX_CODE_BITS = (64 - 7) // 4
MAX_GAP = 259  # This is one zero, and the longest copy of it.
MAX_OVERHEAD_BYTES = 256  # for a stream's header and trailer
ADLER_MODULUS = uint64(65521)  # of zlib's checksum


class Bits(NamedTuple):
    """A string of bits, of which the first is the lowest bit of `value`."""

    value: int
    length: int


class Code(NamedTuple):
    """A Huffman code, as tables in which each entry holds `Bits` as value << 8 | length."""

    header: Array  # the zlib header and the Huffman table, in pieces
    gaps: Array  # a run of zeros, by its length
    values: Array  # each byte, and then the end of the block


def fit_code(sample: Array) -> Code:
    """Return a code that suits these bytes, and that can write any others."""
    lengths = _huffman_lengths(_symbol_counts(sample))
    codes = _canonical_codes(lengths)
    gaps = [_gap_bits(gap, codes) for gap in range(MAX_GAP + 1)]
    return Code(
        header=_table(_header(lengths)),
        gaps=_table(gaps),
        values=_table(codes[: END_OF_BLOCK + 1]),
    )


def deflate(rows: Array, code: Code) -> list[bytes]:
    """Return one zlib stream for each of the uint8 rows N×D."""
    out = np.empty(len(rows) * (2 * rows.shape[1] + MAX_OVERHEAD_BYTES), np.uint8)
    ends = np.zeros(len(rows) + 1, np.int64)
    _deflate(rows, code, out, ends)
    return [out[start:stop].tobytes() for start, stop in pairwise(ends.tolist())]


def _symbol_counts(sample: Array) -> list[int]:
    """Count how often each symbol is needed to write these bytes."""
    nonzero = np.flatnonzero(sample)
    counts = np.bincount(sample.ravel()[nonzero], minlength=SYMBOL_COUNT).tolist()

    gaps = np.diff(nonzero, prepend=-1) - 1
    gap_counts = np.bincount(np.minimum(gaps, MAX_GAP))
    for gap, count in enumerate(gap_counts.tolist()):
        for symbol, _ in _gap_symbols(gap):
            counts[symbol] += count
    return counts


def _gap_symbols(gap: int) -> list[tuple[int, Bits]]:
    """Return the symbols that write a run of zeros, each with the bits that follow it."""
    zero = (0, Bits(0, 0))
    if gap <= BASE_LENGTHS[0]:
        return [zero] * gap

    # A longer run is one zero, and a copy from the distance 1, whose code is one more zero bit.
    copy_length = gap - 1
    index = bisect_right(BASE_LENGTHS, copy_length) - 1
    extra = Bits(copy_length - BASE_LENGTHS[index], EXTRA_BITS[index] + 1)
    return [zero, (END_OF_BLOCK + 1 + index, extra)]


def _gap_bits(gap: int, codes: list[Bits]) -> Bits:
    """Return all the bits that write a run of zeros."""
    value = 0
    length = 0
    for symbol, extra in _gap_symbols(gap):
        for piece in (codes[symbol], extra):
            value |= piece.value << length
            length += piece.length
    return Bits(value, length)


def _huffman_lengths(counts: list[int]) -> list[int]:
    """Return the length of each symbol's Huffman code.

    If a code comes out too long, the counts of the rare symbols are raised, which shortens it.
    """
    min_count = max(1, sum(counts) >> MAX_CODE_BITS)
    while True:
        lengths = [0] * len(counts)
        trees = sorted((max(min_count, count), [symbol]) for symbol, count in enumerate(counts))
        while len(trees) > 1:
            left_count, left_symbols = heapq.heappop(trees)
            right_count, right_symbols = heapq.heappop(trees)
            symbols = left_symbols + right_symbols
            heapq.heappush(trees, (left_count + right_count, symbols))
            for symbol in symbols:
                lengths[symbol] += 1

        if max(lengths) <= MAX_CODE_BITS:
            return lengths
        min_count *= 2


def _canonical_codes(lengths: list[int]) -> list[Bits]:
    """Return each symbol's code, as deflate derives it from the lengths alone."""
    codes = [Bits(0, 0)] * len(lengths)
    next_code = 0  # It is padded on the right to MAX_CODE_BITS.
    for symbol in sorted(range(len(lengths)), key=lambda symbol: lengths[symbol]):
        padding = MAX_CODE_BITS - lengths[symbol]
        codes[symbol] = _highest_bit_first(next_code >> padding, lengths[symbol])
        next_code += 1 << padding
    return codes


def _highest_bit_first(value: int, length: int) -> Bits:
    """Return a Huffman code in the order in which deflate writes it."""
    digits = f"{value:0{length}b}"
    return Bits(int(digits[::-1], 2), length)


def _header(lengths: list[int]) -> list[Bits]:
    """Return the start of a stream whose one block has codes of these lengths."""
    pieces = [
        Bits(0x0178, 16),  # zlib's header
        Bits(0b101, 3),  # This is the last block, and it has its own codes.
        Bits(SYMBOL_COUNT - 257, 5),  # It lists all the symbols,
        Bits(1, 5),  # two distances,
        Bits(15, 4),  # and all 19 symbols in which code lengths are written.
        Bits(0, 9),  # The three of those that stand for repeats are not used,
    ]
    pieces += [Bits(4, 3)] * 16  # and each length from 0 to 15 takes four bits.

    distance_lengths = [1, 1]
    return pieces + [_highest_bit_first(length, 4) for length in lengths + distance_lengths]


def _table(entries: list[Bits]) -> Array:
    return np.array([value << 8 | length for value, length in entries], uint64)


@inlined
def _write(
    out: Array, state: tuple[uint64, uint64], first: uint64, second: uint64
) -> tuple[uint64, uint64]:
    """Write two entries of a `Code`, and return the new state.

    The state is the number of bits written so far, and the bits of the unfinished byte.
    """
    position, waiting = state
    length = (first + second) & uint64(255)
    first_length = first & uint64(63)
    bits = (first >> uint64(8)) | (second >> uint64(8)) << first_length

    waiting_length = position & uint64(7)
    waiting |= bits << waiting_length
    store_word(out, position >> uint64(3), waiting)

    finished_length = (waiting_length + length) & uint64(56)  # rounded down to whole bytes
    return position + length, waiting >> finished_length


@kernel
def _deflate(rows: Array, code: Code, out: Array, ends: Array) -> None:
    """Write the stream of row n to out[ends[n] : ends[n + 1]], and fill in `ends`."""
    header, gaps, values = code
    size = rows.shape[1]
    nothing = uint64(0)  # an entry of no bits
    for n in range(len(rows)):
        row = rows[n]
        state = (uint64(8 * ends[n]), uint64(0))
        for piece in header:
            state = _write(out, state, piece, nothing)

        written = uint64(0)  # bytes of the row
        total = uint64(0)  # Σ value, for the checksum
        moment = uint64(0)  # Σ value · column, for the checksum
        for start in range(0, size, MASK_BITS):
            if moment >> uint64(62):  # Only rows of hundreds of megabytes get here.
                moment %= ADLER_MODULUS
            bits = nonzero_bits(row, start, size)
            while bits:
                column = uint64(start) + uint64(lowest_bit(bits))
                bits &= bits - uint64(1)  # Clear that bit.
                while column - written > MAX_GAP:
                    state = _write(out, state, gaps[MAX_GAP], nothing)
                    written += uint64(MAX_GAP)

                value = uint64(row[column])
                state = _write(out, state, gaps[column - written], values[value])
                written = column + uint64(1)
                total += value
                moment += value * column

        for zeros_left in range(size - np.int64(written), 0, -MAX_GAP):
            state = _write(out, state, gaps[min(zeros_left, MAX_GAP)], nothing)
        position, _ = _write(out, state, values[END_OF_BLOCK], nothing)
        end = np.int64(position + uint64(7)) // 8

        # The stream ends with its Adler-32 checksum, highest byte first.
        low = (total + uint64(1)) % ADLER_MODULUS
        high = (uint64(size) * low + ADLER_MODULUS - moment % ADLER_MODULUS) % ADLER_MODULUS
        checksum = high << uint64(16) | low
        for byte in range(4):
            out[end + byte] = (checksum >> uint64(24 - 8 * byte)) & uint64(255)
        ends[n + 1] = end + 4
