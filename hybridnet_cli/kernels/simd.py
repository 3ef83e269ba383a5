"""Explicit SIMD for the loops.

LLVM does not vectorise the plain convolution loops, so they are written over the operations
here. They take a C-contiguous array and a flat index, and check no bounds.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from hybridnet_cli.kernels.compiling import helper
from hybridnet_cli.kernels.vectors import (
    CODE_FILTERS,
    DOUBLES,
    GROUP,
    LANES,
    LINE_FILTERS,
    MAP_FILTERS,
    MASK,
    PIXELS,
    REGISTERS,
    TRIPLE,
)
from hybridnet_cli.runtime.arrays import Array, batches

# With few registers, an empty instruction after each sum keeps the order as it is written. LLVM
# would otherwise load all the weights first, and spill sums to memory.
PINS_SUMS = REGISTERS == 16 and TRIPLE.startswith("x86")


class _Vector(types.Type):
    def __init__(self, lanes: int, real: bool = True) -> None:
        self.llvm = ir.VectorType(ir.FloatType() if real else ir.IntType(32), lanes)
        super().__init__(str(self.llvm))


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


class _Emitter:
    """Writes LLVM vector instructions."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def _pointer(self, array: Any, at: Any, skip: int, lanes: int) -> Any:
        element = self.builder.gep(array, [self.builder.add(at, at.type(skip))])
        kind = array.type.pointee
        return self.builder.bitcast(element, ir.VectorType(kind, lanes).as_pointer())

    def load(self, array: Any, at: Any, lanes: int, skip: int = 0) -> Any:
        return self.builder.load(self._pointer(array, at, skip, lanes), align=1)

    def store(self, value: Any, array: Any, at: Any, skip: int = 0) -> None:
        self.builder.store(value, self._pointer(array, at, skip, value.type.count), align=1)

    def splat(self, scalar: Any, lanes: int) -> Any:
        empty = ir.VectorType(scalar.type, lanes)(None)
        first = self.builder.insert_element(empty, scalar, ir.IntType(32)(0))
        return self.builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), lanes)(None))

    def element(self, array: Any, at: Any, skip: int) -> Any:
        return self.builder.load(self.builder.gep(array, [self.builder.add(at, at.type(skip))]))

    def broadcast(self, array: Any, at: Any, skip: int) -> Any:
        return self.splat(self.element(array, at, skip), LANES)

    def pixels(self, bundle: Any, pixel: Any) -> list[Any]:
        at = self.builder.mul(pixel, pixel.type(LANES))
        return [self.load(bundle, at, LANES, p * LANES) for p in range(PIXELS)]

    def store_pixels(self, vectors: list[Any], bundle: Any, pixel: Any) -> None:
        for p, vector in enumerate(vectors):
            self.store(vector, bundle, self.builder.mul(pixel, pixel.type(LANES)), p * LANES)

    def multiply_add(self, a: Any, b: Any, total: Any) -> Any:
        name = f"llvm.fmuladd.v{a.type.count}{a.type.element.intrinsic_name}"
        signature = ir.FunctionType(a.type, [a.type] * 3)
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, [a, b, total])

    def add_weighted(self, sums: Any, weights: Any, pixels: Callable[[int], list[Any]]) -> Any:
        """sums[f, p] + weights[f] * pixels(f)[p]"""
        rows = self.unpack(sums)
        for f, row in enumerate(rows):
            weight = self.broadcast(weights, ir.IntType(64)(0), f)
            for p, pixel in enumerate(pixels(f)):
                row[p] = self.multiply_add(weight, pixel, row[p])
                if PINS_SUMS:
                    pin = ir.FunctionType(pixel.type, [pixel.type])
                    row[p] = self.builder.asm(pin, "", "=x,0,~{memory}", [row[p]], True)
        return self.pack(rows)

    def repeat(
        self, count: Any, tile: Any, walks: list[tuple[Any, Any]], body: Callable[..., Any]
    ) -> Any:
        """tile = body(tile, *pointers), at least once. A walk is a pointer and its step.

        Stepping pointers leaves the innermost loop with nothing to compute but its sums.
        """
        b, sums = self.builder, [total for row in self.unpack(tile) for total in row]
        starts = [count, *(pointer for pointer, _ in walks), *sums]
        before, loop, after = b.block, b.append_basic_block(), b.append_basic_block()
        b.branch(loop)
        b.position_at_end(loop)
        left, *rest = carried = [b.phi(start.type) for start in starts]
        pointers, sums = rest[: len(walks)], rest[len(walks) :]
        tile = body(self.pack([sums[s] for s in batches(len(sums), PIXELS)]), *pointers)
        ends = [b.sub(left, left.type(1))]
        ends += [b.gep(at, [step]) for at, (_, step) in zip(pointers, walks, strict=True)]
        ends += [total for row in self.unpack(tile) for total in row]
        for value, start, end in zip(carried, starts, ends, strict=True):
            value.add_incoming(start, before)
            value.add_incoming(end, b.block)
        b.cbranch(b.icmp_signed(">", ends[0], left.type(0)), loop, after)
        b.position_at_end(after)
        return tile

    def unpack(self, tile: Any) -> list[list[Any]]:
        rows = cgutils.unpack_tuple(self.builder, tile)
        return [cgutils.unpack_tuple(self.builder, row) for row in rows]

    def pack(self, rows: list[list[Any]]) -> Any:
        packed = [cgutils.pack_array(self.builder, row) for row in rows]
        return cgutils.pack_array(self.builder, packed)


def _operation(result: Any, arguments: tuple[Any, ...], body: Callable[..., Any]) -> Any:
    """An intrinsic whose `body` gets an emitter, arrays as data pointers, and int64 indexes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(signature.args, values, strict=True)
        ]
        value = body(_Emitter(context, builder), *operands)
        return context.get_dummy_value() if value is None else value

    widened = [types.int64 if isinstance(kind, types.Integer) else kind for kind in arguments]
    return result(*widened), generate


@intrinsic
def borrowed(_: Any, arguments: Any) -> Any:
    """A kernel's arguments, without counts of references to their arrays, which the caller holds.

    numba would count at each call of a helper, with atomic instructions that threads contend for.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def borrow(kind: Any, value: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                items = map(borrow, kind, cgutils.unpack_tuple(builder, value))
                return context.make_tuple(builder, kind, list(items))
            if isinstance(kind, types.Array):
                array = context.make_array(kind)(context, builder, value)
                array.meminfo = array.meminfo.type(None)
                return array._getvalue()
            return value

        return borrow(arguments, values[0])

    return arguments(arguments), generate


# Tiles, for convolution. Places in a bundle count pixels, each of which is a vector.


def _tile_starter(filters: int) -> Any:
    kind = types.UniTuple(types.UniTuple(_Vector(LANES), PIXELS), filters)

    @intrinsic
    def start(_: Any, bias: Any, at: Any) -> Any:
        """sums[f, p] = bias[at + f]"""

        def body(e: _Emitter, bias: Any, at: Any) -> Any:
            return e.pack([[e.broadcast(bias, at, f)] * PIXELS for f in range(filters)])

        return _operation(kind, (bias, at), body)

    return start


start_map_tile = _tile_starter(MAP_FILTERS)
start_code_tile = _tile_starter(CODE_FILTERS)
start_line_tile = _tile_starter(LINE_FILTERS)


@intrinsic
def add_taps(_: Any, sums: Any, bundle: Any, pixel: Any, weights: Any, tap: Any, box: Any) -> Any:
    """sums[f, p] + Σ weights[tap + f] * bundle[pixel + p], over a box of taps that is not empty.

    `pixel` and `tap` each hold a start, and then a step for each of the box's three axes.
    """

    def body(e: _Emitter, sums: Any, bundle: Any, pixel: Any, weights: Any, *rest: Any) -> Any:
        b, zero = e.builder, ir.IntType(64)(0)
        pixel, tap, box = (cgutils.unpack_tuple(b, each) for each in (pixel, *rest))
        pixel = [b.mul(each, each.type(LANES)) for each in pixel]

        def walk(axis: int, sums: Any, bundle: Any, weights: Any) -> Any:
            if axis < len(box):
                walks = [(bundle, pixel[1 + axis]), (weights, tap[1 + axis])]
                return e.repeat(box[axis], sums, walks, partial(walk, axis + 1))
            run = e.pixels(bundle, zero)
            return e.add_weighted(sums, weights, lambda _: run)

        return walk(0, sums, b.gep(bundle, pixel[:1]), b.gep(weights, tap[:1]))

    places, sides = (types.UniTuple(types.int64, length) for length in (4, 3))
    return _operation(sums, (sums, bundle, places, weights, places, sides), body)


@intrinsic
def add_own_taps(
    _: Any,
    sums: Any,
    lines: Any,
    pixel: Any,
    sources: Any,
    first: Any,
    weights: Any,
    tap: Any,
    count: Any,
) -> Any:
    """As `add_taps` along one line, where filter f reads line sources[first + f].

    `pixel` holds the start and the length of a line, and `tap` a start and a step.
    """

    def body(e: _Emitter, *operands: Any) -> Any:
        sums, lines, pixel, sources, first, weights, tap, count = operands
        b = e.builder
        (at, pitch), (tap, step) = (cgutils.unpack_tuple(b, each) for each in (pixel, tap))
        starts = [b.mul(e.element(sources, first, f), pitch) for f in range(sums.type.count)]

        def add(sums: Any, lines: Any, weights: Any) -> Any:
            return e.add_weighted(sums, weights, lambda f: e.pixels(lines, starts[f]))

        line = b.gep(lines, [b.mul(at, at.type(LANES))]), at.type(LANES)
        return e.repeat(count, sums, [line, (b.gep(weights, [tap]), step)], add)

    pair = types.UniTuple(types.int64, 2)
    return _operation(sums, (sums, lines, pair, sources, first, weights, pair, count), body)


@intrinsic
def store_tile(_: Any, sums: Any, out: Any, at: Any, pitch: Any) -> Any:
    """out[at + f * pitch + p] = sums[f, p]"""

    def body(e: _Emitter, sums: Any, out: Any, at: Any, pitch: Any) -> None:
        for row in e.unpack(sums):
            e.store_pixels(row, out, at)
            at = e.builder.add(at, pitch)

    return _operation(types.none, (sums, out, at, pitch), body)


@intrinsic
def add_rectified(
    _: Any,
    sums: Any,
    gains: Any,
    at: Any,
    threshold: Any,
    out: Any,
    places: Any,
    place: Any,
    skip: Any,
) -> Any:
    """out[places[place + p] + skip + 2f + s] += max(0, ±gains[at + p] * sums[f, p] − threshold)"""

    def body(e: _Emitter, *operands: Any) -> None:
        sums, gains, at, threshold, out, places, place, skip = operands
        b, less = e.builder, e.builder.fneg(e.splat(threshold, LANES))
        for p, gain in enumerate(e.pixels(gains, at)):
            to = b.mul(b.add(e.element(places, place, p), skip), skip.type(LANES))
            for n, (row, factor) in enumerate(product(e.unpack(sums), (gain, b.fneg(gain)))):
                excess, zero = e.multiply_add(factor, row[p], less), gain.type(None)
                excess = b.select(b.fcmp_ordered(">", excess, zero), excess, zero)
                e.store(b.fadd(e.load(out, to, LANES, n * LANES), excess), out, to, n * LANES)

    return _operation(types.none, (sums, gains, at, types.float32, out, places, place, skip), body)


_WORDS = _Vector(LANES, real=False)


@intrinsic
def no_signs(_: Any) -> Any:
    """signs[p] = 0"""
    kind = types.UniTuple(_WORDS, PIXELS)
    return _operation(kind, (), lambda e: ir.ArrayType(_WORDS.llvm, PIXELS)(None))


@intrinsic
def shift_in_signs(_: Any, signs: Any, sums: Any, zero: Any, at: Any) -> Any:
    """signs[p] with one more bit for each filter: sums[f, p] > zero[at:]"""

    def body(e: _Emitter, signs: Any, sums: Any, zero: Any, at: Any) -> Any:
        b, rows, codes = e.builder, e.unpack(sums), cgutils.unpack_tuple(e.builder, signs)
        zero = e.load(zero, at, LANES)
        for p, code in enumerate(codes):
            code = b.shl(code, _WORDS.llvm([len(rows)] * LANES))
            for place, row in enumerate(reversed(rows)):
                bit = b.zext(b.fcmp_ordered(">", row[p], zero), _WORDS.llvm)
                code = b.or_(code, b.shl(bit, _WORDS.llvm([place] * LANES)))
            codes[p] = code
        return cgutils.pack_array(b, codes)

    return _operation(signs, (signs, sums, zero, at), body)


@intrinsic
def store_codes(_: Any, signs: Any, spare: Any, out: Any, at: Any) -> Any:
    """out[at + p] = signs[p] >> spare"""

    def body(e: _Emitter, signs: Any, spare: Any, out: Any, at: Any) -> None:
        b, narrow = e.builder, ir.VectorType(out.type.pointee, LANES)
        spare = e.splat(b.trunc(spare, ir.IntType(32)), LANES)
        codes = [b.trunc(b.lshr(code, spare), narrow) for code in cgutils.unpack_tuple(b, signs)]
        e.store_pixels(codes, out, at)

    return _operation(types.none, (signs, spare, out, at), body)


# Runs of elements.


@intrinsic
def transpose(_: Any, out: Any, to: Any, pitch: Any, source: Any, at: Any) -> Any:
    """out[to + i * pitch + j] = source[at + j * LANES + i] for i and j below LANES"""

    def body(e: _Emitter, out: Any, to: Any, pitch: Any, source: Any, at: Any) -> None:
        rows, half = [e.load(source, at, LANES, j * LANES) for j in range(LANES)], LANES // 2
        zips = [[h + k // 2 + k % 2 * LANES for k in range(LANES)] for h in (0, half)]
        for _ in range(half.bit_length()):
            rows = [
                e.builder.shuffle_vector(rows[j], rows[j + half], _WORDS.llvm(order))
                for j in range(half)
                for order in zips
            ]
        for row in rows:
            e.store(row, out, to)
            to = e.builder.add(to, pitch)

    return _operation(types.none, (out, to, pitch, source, at), body)


@intrinsic
def store_word(_: Any, out: Any, at: Any, word: Any) -> Any:
    """out[at : at + 8] = the bytes of a word, lowest first"""

    def body(e: _Emitter, out: Any, at: Any, word: Any) -> None:
        e.store(e.builder.bitcast(word, ir.VectorType(ir.IntType(8), 8)), out, at)

    return _operation(types.none, (out, at, word), body)


@intrinsic
def add_products(_: Any, sums: Any, to: Any, x: Any, i: Any, j: Any) -> Any:
    """sums[to + p] += x[i + p] * x[j + p] for p below DOUBLES; float32 in, float64 out."""

    def body(e: _Emitter, sums: Any, to: Any, x: Any, i: Any, j: Any) -> None:
        total = e.load(sums, to, DOUBLES)
        a, b = (e.builder.fpext(e.load(x, at, DOUBLES), total.type) for at in (i, j))
        e.store(e.multiply_add(a, b, total), sums, to)

    return _operation(types.none, (sums, to, x, i, j), body)


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The place of the lowest set bit of a word that has one."""
    return _operation(types.uint64, (word,), lambda e, word: e.builder.cttz(word, ir.IntType(1)(1)))


@intrinsic
def _nonzero_mask(_: Any, array: Any, at: Any) -> Any:
    """A uint64 whose bit p says whether array[at + p] is not zero."""

    def body(e: _Emitter, data: Any, at: Any) -> Any:
        run = e.load(data, at, MASK)
        real = isinstance(array.dtype, types.Float)
        compare = e.builder.fcmp_unordered if real else e.builder.icmp_unsigned
        return e.builder.bitcast(compare("!=", run, run.type(None)), ir.IntType(MASK))

    return _operation(types.uint64, (array, at), body)


@helper
def nonzero_bits(array: Array, at: int, size: int) -> np.uint64:
    """Bit p says whether array[at + p] is not zero, for MASK elements or up to `size`."""
    if at + MASK <= size:
        return _nonzero_mask(array, at)
    bits = np.uint64(0)
    for p in range(size - at):
        bits |= np.uint64(array[at + p] != 0) << np.uint64(p)
    return bits


# One value for each of GROUP classes, for the SVM.


@intrinsic
def zero_group(_: Any) -> Any:
    return _operation(_Vector(GROUP), (), lambda e: ir.VectorType(ir.FloatType(), GROUP)(None))


@intrinsic
def load_group(_: Any, array: Any, row: Any) -> Any:
    """array[row], where rows are GROUP long."""

    def body(e: _Emitter, array: Any, row: Any) -> Any:
        return e.load(array, e.builder.mul(row, row.type(GROUP)), GROUP)

    return _operation(_Vector(GROUP), (array, row), body)


@intrinsic
def store_group(_: Any, array: Any, row: Any, group: Any) -> Any:
    """array[row] = group"""

    def body(e: _Emitter, array: Any, row: Any, group: Any) -> None:
        e.store(group, array, e.builder.mul(row, row.type(GROUP)))

    return _operation(types.none, (array, row, group), body)


@intrinsic
def add_scaled(_: Any, total: Any, factor: Any, group: Any) -> Any:
    """total + factor * group"""

    def body(e: _Emitter, total: Any, factor: Any, group: Any) -> Any:
        return e.multiply_add(e.splat(factor, GROUP), group, total)

    return _operation(total, (total, types.float32, group), body)
