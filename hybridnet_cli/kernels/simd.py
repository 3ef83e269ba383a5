"""Explicit SIMD for the loops.

LLVM does not vectorise the plain convolution loops, so they are written over the operations
here. They take a C-contiguous array and a flat index, and check no bounds.
"""

from collections.abc import Callable
from functools import partial, wraps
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

    def __init__(self, builder: Any) -> None:
        self.builder = builder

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


UPDATED = None  # as a result: the type of the first argument, whose next value the operation gives


def _operation(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a function that writes LLVM instructions an operation that kernels can call.

    The function gets an emitter and then the kernel's arguments, with arrays as data pointers.
    """

    def decorate(write: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = [
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Array)
                else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            value = write(_Emitter(builder), *operands)
            return context.get_dummy_value() if value is None else value

        @wraps(write)
        def typed(_: Any, *kinds: Any) -> Any:
            returned = kinds[0] if result is UPDATED else result
            return returned(*map(_operand_type, kinds)), generate

        return intrinsic(typed)

    return decorate


def _operand_type(kind: Any) -> Any:
    """Whole numbers become int64, also in tuples, and real numbers float32."""
    if isinstance(kind, types.BaseTuple):
        return types.Tuple(list(map(_operand_type, kind)))
    if isinstance(kind, types.Number):
        return types.int64 if isinstance(kind, types.Integer) else types.float32
    return kind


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
    @_operation(types.UniTuple(types.UniTuple(_Vector(LANES), PIXELS), filters))
    def start(emit: _Emitter, bias: Any, at: Any) -> Any:
        """sums[f, p] = bias[at + f]"""
        return emit.pack([[emit.broadcast(bias, at, f)] * PIXELS for f in range(filters)])

    return start


start_map_tile = _tile_starter(MAP_FILTERS)
start_code_tile = _tile_starter(CODE_FILTERS)
start_line_tile = _tile_starter(LINE_FILTERS)


@_operation(UPDATED)
def add_taps(
    emit: _Emitter, sums: Any, bundle: Any, pixel: Any, weights: Any, tap: Any, box: Any
) -> Any:
    """sums[f, p] + Σ weights[tap + f] * bundle[pixel + p], over a box of taps that is not empty.

    `pixel` and `tap` each hold a start, and then a step for each of the box's three axes.
    """
    b = emit.builder
    pixel, tap, box = (cgutils.unpack_tuple(b, numbers) for numbers in (pixel, tap, box))
    pixel = [b.mul(number, number.type(LANES)) for number in pixel]

    def walk(axis: int, sums: Any, bundle: Any, weights: Any) -> Any:
        if axis < len(box):
            walks = [(bundle, pixel[1 + axis]), (weights, tap[1 + axis])]
            return emit.repeat(box[axis], sums, walks, partial(walk, axis + 1))
        run = emit.pixels(bundle, ir.IntType(64)(0))
        return emit.add_weighted(sums, weights, lambda _: run)

    return walk(0, sums, b.gep(bundle, pixel[:1]), b.gep(weights, tap[:1]))


@_operation(UPDATED)
def add_line_taps(
    emit: _Emitter, sums: Any, lines: Any, pixel: Any, sources: Any, weights: Any, tap: Any
) -> Any:
    """As `add_taps` along one line, where filter f reads line sources[first + f].

    `pixel` holds a start and the length of a line, and `tap` a start, a step, a count and `first`.
    """
    b = emit.builder
    at, pitch = cgutils.unpack_tuple(b, pixel)
    tap, step, count, first = cgutils.unpack_tuple(b, tap)
    starts = [b.mul(emit.element(sources, first, f), pitch) for f in range(sums.type.count)]

    def add(sums: Any, lines: Any, weights: Any) -> Any:
        return emit.add_weighted(sums, weights, lambda f: emit.pixels(lines, starts[f]))

    line = b.gep(lines, [b.mul(at, at.type(LANES))]), at.type(LANES)
    return emit.repeat(count, sums, [line, (b.gep(weights, [tap]), step)], add)


@_operation(types.none)
def store_tile(emit: _Emitter, sums: Any, out: Any, at: Any, pitch: Any) -> None:
    """out[at + f * pitch + p] = sums[f, p]"""
    for row in emit.unpack(sums):
        emit.store_pixels(row, out, at)
        at = emit.builder.add(at, pitch)


@_operation(types.none)
def add_rectified(
    emit: _Emitter, sums: Any, gains: Any, threshold: Any, out: Any, places: Any, where: Any
) -> None:
    """out[places[place + p] + skip + 2f + s] += max(0, ±gains[at + p] * sums[f, p] − threshold)

    `where` holds `at`, `place` and `skip`.
    """
    b = emit.builder
    at, place, skip = cgutils.unpack_tuple(b, where)
    less = b.fneg(emit.splat(threshold, LANES))
    for p, gain in enumerate(emit.pixels(gains, at)):
        to = b.mul(b.add(emit.element(places, place, p), skip), skip.type(LANES))
        for n, (row, factor) in enumerate(product(emit.unpack(sums), (gain, b.fneg(gain)))):
            excess, zero = emit.multiply_add(factor, row[p], less), gain.type(None)
            excess = b.select(b.fcmp_ordered(">", excess, zero), excess, zero)
            emit.store(b.fadd(emit.load(out, to, LANES, n * LANES), excess), out, to, n * LANES)


_WORDS = _Vector(LANES, real=False)


@_operation(types.UniTuple(_WORDS, PIXELS))
def no_signs(emit: _Emitter) -> Any:
    """signs[p] = 0"""
    return ir.ArrayType(_WORDS.llvm, PIXELS)(None)


@_operation(UPDATED)
def shift_in_signs(emit: _Emitter, signs: Any, sums: Any, zero: Any, at: Any) -> Any:
    """signs[p] with one more bit for each filter: sums[f, p] > zero[at:]"""
    b, rows, codes = emit.builder, emit.unpack(sums), cgutils.unpack_tuple(emit.builder, signs)
    zero = emit.load(zero, at, LANES)
    for p, code in enumerate(codes):
        code = b.shl(code, _WORDS.llvm([len(rows)] * LANES))
        for place, row in enumerate(reversed(rows)):
            bit = b.zext(b.fcmp_ordered(">", row[p], zero), _WORDS.llvm)
            code = b.or_(code, b.shl(bit, _WORDS.llvm([place] * LANES)))
        codes[p] = code
    return cgutils.pack_array(b, codes)


@_operation(types.none)
def store_codes(emit: _Emitter, signs: Any, spare: Any, out: Any, at: Any) -> None:
    """out[at + p] = signs[p] >> spare"""
    b, narrow = emit.builder, ir.VectorType(out.type.pointee, LANES)
    spare = emit.splat(b.trunc(spare, ir.IntType(32)), LANES)
    codes = [b.trunc(b.lshr(code, spare), narrow) for code in cgutils.unpack_tuple(b, signs)]
    emit.store_pixels(codes, out, at)


# Runs of elements.


@_operation(types.none)
def transpose(emit: _Emitter, out: Any, to: Any, pitch: Any, source: Any, at: Any) -> None:
    """out[to + i * pitch + j] = source[at + j * LANES + i] for i and j below LANES"""
    rows, half = [emit.load(source, at, LANES, j * LANES) for j in range(LANES)], LANES // 2
    zips = [[h + k // 2 + k % 2 * LANES for k in range(LANES)] for h in (0, half)]
    for _ in range(half.bit_length()):
        rows = [
            emit.builder.shuffle_vector(rows[j], rows[j + half], _WORDS.llvm(order))
            for j in range(half)
            for order in zips
        ]
    for row in rows:
        emit.store(row, out, to)
        to = emit.builder.add(to, pitch)


@_operation(types.none)
def store_word(emit: _Emitter, out: Any, at: Any, word: Any) -> None:
    """out[at : at + 8] = the bytes of a word, lowest first"""
    emit.store(emit.builder.bitcast(word, ir.VectorType(ir.IntType(8), 8)), out, at)


@_operation(types.uint64)
def lowest_bit(emit: _Emitter, word: Any) -> Any:
    """The place of the lowest set bit of a word that has one."""
    return emit.builder.cttz(word, ir.IntType(1)(1))


@_operation(types.uint64)
def _nonzero_mask(emit: _Emitter, array: Any, at: Any) -> Any:
    """Bit p says whether array[at + p] is not zero, for MASK elements."""
    b, run = emit.builder, emit.load(array, at, MASK)
    compare = b.icmp_unsigned if isinstance(run.type.element, ir.IntType) else b.fcmp_unordered
    return b.bitcast(compare("!=", run, run.type(None)), ir.IntType(MASK))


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


@_operation(_Vector(GROUP))
def zero_group(emit: _Emitter) -> Any:
    return ir.VectorType(ir.FloatType(), GROUP)(None)


@_operation(_Vector(GROUP))
def load_group(emit: _Emitter, array: Any, row: Any) -> Any:
    """array[row], where rows are GROUP long."""
    return emit.load(array, emit.builder.mul(row, row.type(GROUP)), GROUP)


@_operation(types.none)
def store_group(emit: _Emitter, array: Any, row: Any, group: Any) -> None:
    """array[row] = group"""
    emit.store(group, array, emit.builder.mul(row, row.type(GROUP)))


@_operation(UPDATED)
def add_scaled(emit: _Emitter, total: Any, factor: Any, group: Any) -> Any:
    """total + factor * group"""
    return emit.multiply_add(emit.splat(factor, GROUP), group, total)
