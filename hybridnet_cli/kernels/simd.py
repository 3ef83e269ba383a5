"""Explicit SIMD operations for the kernels.

LLVM does not vectorise the plain convolution loops, so they are written over the operations
here. These take a C-contiguous array and a flat index, and check no bounds. The body of an
operation runs while a kernel is compiled, and writes the LLVM instructions that will do the work.
"""

from collections.abc import Callable
from functools import partial, wraps
from itertools import chain, product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from hybridnet_cli.kernels.compiling import inlined
from hybridnet_cli.kernels.vectors import (
    CODE_FILTERS,
    GROUP_SIZE,
    LANES,
    LINE_FILTERS,
    MAP_FILTERS,
    MASK_BITS,
    REGISTERS,
    TILE_PIXELS,
    TRIPLE,
)
from hybridnet_cli.runtime.arrays import Array, batches

# With few registers, an empty instruction after each sum keeps the order as it is written. LLVM
# would otherwise load all the weights first, and spill sums to memory.
KEEP_SUMS_IN_ORDER = REGISTERS == 16 and TRIPLE.startswith("x86")

_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)


class _Vector(types.Type):
    """The numba type of a vector of float32, or of 32-bit integers if it is not `real`."""

    def __init__(self, lanes: int, real: bool = True) -> None:
        self.llvm = ir.VectorType(ir.FloatType() if real else _INT32, lanes)
        super().__init__(str(self.llvm))


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    """The data model by which numba keeps a `_Vector` as a plain LLVM vector."""

    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


class _Emitter:
    """A writer of LLVM vector instructions.

    An `index` is a value of the compiled code, and an `offset` is a Python number added to it.
    """

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def times(self, value: Any, factor: int) -> Any:
        """Multiply an integer by a constant."""
        return self.builder.mul(value, value.type(factor))

    def _element_pointer(self, array: Any, index: Any, offset: int) -> Any:
        return self.builder.gep(array, [self.builder.add(index, index.type(offset))])

    def _vector_pointer(self, array: Any, index: Any, offset: int, lanes: int) -> Any:
        pointer = self._element_pointer(array, index, offset)
        vector_type = ir.VectorType(array.type.pointee, lanes)
        return self.builder.bitcast(pointer, vector_type.as_pointer())

    def load(self, array: Any, index: Any, lanes: int, offset: int = 0) -> Any:
        """Load a vector that starts at array[index + offset]."""
        return self.builder.load(self._vector_pointer(array, index, offset, lanes), align=1)

    def store(self, vector: Any, array: Any, index: Any, offset: int = 0) -> None:
        """Store a vector from array[index + offset] on."""
        pointer = self._vector_pointer(array, index, offset, vector.type.count)
        self.builder.store(vector, pointer, align=1)

    def load_element(self, array: Any, index: Any, offset: int) -> Any:
        """Load the one number array[index + offset]."""
        return self.builder.load(self._element_pointer(array, index, offset))

    def splat(self, scalar: Any, lanes: int) -> Any:
        """Return a vector with this number in every lane."""
        zeros = ir.VectorType(scalar.type, lanes)(None)
        in_first_lane = self.builder.insert_element(zeros, scalar, _INT32(0))
        from_first_lane = ir.VectorType(_INT32, lanes)(None)
        return self.builder.shuffle_vector(in_first_lane, zeros, from_first_lane)

    def broadcast(self, array: Any, index: Any, offset: int) -> Any:
        """Load array[index + offset] into every lane."""
        return self.splat(self.load_element(array, index, offset), LANES)

    def load_pixels(self, bundle: Any, pixel: Any) -> list[Any]:
        """Load a vector for each of a tile's pixels, from this pixel on."""
        index = self.times(pixel, LANES)
        return [self.load(bundle, index, LANES, p * LANES) for p in range(TILE_PIXELS)]

    def store_pixels(self, vectors: list[Any], bundle: Any, pixel: Any) -> None:
        """Store a vector for each of a tile's pixels, from this pixel on."""
        for p, vector in enumerate(vectors):
            self.store(vector, bundle, self.times(pixel, LANES), p * LANES)

    def multiply_add(self, a: Any, b: Any, total: Any) -> Any:
        """Return a * b + total, in one instruction if the CPU has it."""
        name = f"llvm.fmuladd.v{a.type.count}{a.type.element.intrinsic_name}"
        signature = ir.FunctionType(a.type, [a.type] * 3)
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, [a, b, total])

    def add_weighted(self, sums: Any, weights: Any, pixels_for: Callable[[int], list[Any]]) -> Any:
        """Return the tile sums[f, p] + weights[f] * pixels_for(f)[p]."""
        rows = self.unpack(sums)
        for f, row in enumerate(rows):
            weight = self.broadcast(weights, _INT64(0), f)
            for p, pixel in enumerate(pixels_for(f)):
                row[p] = self.multiply_add(weight, pixel, row[p])
                if KEEP_SUMS_IN_ORDER:
                    row[p] = self._pin(row[p])
        return self.pack(rows)

    def _pin(self, vector: Any) -> Any:
        """Pass a vector through an empty instruction, across which LLVM moves no load."""
        signature = ir.FunctionType(vector.type, [vector.type])
        return self.builder.asm(signature, "", "=x,0,~{memory}", [vector], side_effect=True)

    def repeat(
        self, count: Any, tile: Any, pointers: list[Any], steps: list[Any], body: Callable[..., Any]
    ) -> Any:
        """Write a loop that runs tile = body(tile, *pointers) `count` times, and at least once.

        After each pass, each pointer moves on by its step. Stepping pointers leaves the innermost
        loop with nothing to compute but its sums.
        """
        builder = self.builder
        sums = self._flatten(tile)
        entry_block = builder.block
        loop_block = builder.append_basic_block()
        exit_block = builder.append_basic_block()
        builder.branch(loop_block)
        builder.position_at_end(loop_block)

        def loop_variable(start: Any) -> Any:
            variable = builder.phi(start.type)
            variable.add_incoming(start, entry_block)
            return variable

        remaining = loop_variable(count)
        pointers = [loop_variable(pointer) for pointer in pointers]
        sums = [loop_variable(total) for total in sums]

        rows = [sums[row] for row in batches(len(sums), TILE_PIXELS)]
        tile = body(self.pack(rows), *pointers)

        next_remaining = builder.sub(remaining, remaining.type(1))
        remaining.add_incoming(next_remaining, builder.block)
        for pointer, step in zip(pointers, steps, strict=True):
            pointer.add_incoming(builder.gep(pointer, [step]), builder.block)
        for total, next_total in zip(sums, self._flatten(tile), strict=True):
            total.add_incoming(next_total, builder.block)

        goes_on = builder.icmp_signed(">", next_remaining, remaining.type(0))
        builder.cbranch(goes_on, loop_block, exit_block)
        builder.position_at_end(exit_block)
        return tile

    def unpack(self, tile: Any) -> list[list[Any]]:
        """Return a tile's vectors, by filter and then by pixel."""
        rows = cgutils.unpack_tuple(self.builder, tile)
        return [cgutils.unpack_tuple(self.builder, row) for row in rows]

    def _flatten(self, tile: Any) -> list[Any]:
        return list(chain.from_iterable(self.unpack(tile)))

    def pack(self, rows: list[list[Any]]) -> Any:
        """Return the tile of these vectors, which go by filter and then by pixel."""
        packed_rows = [cgutils.pack_array(self.builder, row) for row in rows]
        return cgutils.pack_array(self.builder, packed_rows)


LIKE_FIRST_ARGUMENT = None  # This is the result type of an operation that updates that argument.


def _operation(result_type: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function that writes LLVM instructions into an operation that kernels can call.

    The function gets an emitter and then the kernel's arguments, with arrays as data pointers.
    """

    def decorate(write: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = []
            for value_type, value in zip(signature.args, values, strict=True):
                if isinstance(value_type, types.Array):
                    value = context.make_array(value_type)(context, builder, value).data
                operands.append(value)

            result = write(_Emitter(builder), *operands)
            return context.get_dummy_value() if result is None else result

        @wraps(write)
        def infer_types(_: Any, *argument_types: Any) -> Any:
            returned = argument_types[0] if result_type is LIKE_FIRST_ARGUMENT else result_type
            signature = returned(*map(_operand_type, argument_types))
            return signature, generate

        return intrinsic(infer_types)

    return decorate


def _operand_type(argument_type: Any) -> Any:
    """Return int64 for an integer and float32 for a real number, also within tuples."""
    if isinstance(argument_type, types.BaseTuple):
        return types.Tuple([_operand_type(item_type) for item_type in argument_type])
    if isinstance(argument_type, types.Integer):
        return types.int64
    if isinstance(argument_type, types.Number):
        return types.float32
    return argument_type


@intrinsic
def borrowed(_: Any, arguments: Any) -> Any:
    """Return a tuple of a kernel's arguments, with no reference counts on their arrays.

    The kernel's caller holds the arrays. numba would count references at each call of an inlined
    function, with atomic instructions that threads contend for.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def borrow(value_type: Any, value: Any) -> Any:
            if isinstance(value_type, types.BaseTuple):
                items = map(borrow, value_type, cgutils.unpack_tuple(builder, value))
                return context.make_tuple(builder, value_type, list(items))
            if isinstance(value_type, types.Array):
                array = context.make_array(value_type)(context, builder, value)
                array.meminfo = array.meminfo.type(None)
                return array._getvalue()
            return value

        return borrow(arguments, values[0])

    return arguments(arguments), generate


# Operations on tiles, for convolution. A tile sums[f, p] has a vector for each filter f and pixel
# p. Indices into a bundle count pixels, each of which is a vector.


def _tile_starter(filters: int) -> Any:
    """Make the operation that starts a tile of this many filters."""

    @_operation(types.UniTuple(types.UniTuple(_Vector(LANES), TILE_PIXELS), filters))
    def start(emit: _Emitter, bias: Any, first_filter: Any) -> Any:
        """Return the tile sums[f, p] = bias[first_filter + f]."""
        biases = [emit.broadcast(bias, first_filter, f) for f in range(filters)]
        return emit.pack([[vector] * TILE_PIXELS for vector in biases])

    return start


start_map_tile = _tile_starter(MAP_FILTERS)
start_code_tile = _tile_starter(CODE_FILTERS)
start_line_tile = _tile_starter(LINE_FILTERS)


@_operation(LIKE_FIRST_ARGUMENT)
def add_taps(
    emit: _Emitter,
    sums: Any,
    bundle: Any,
    first_pixel: Any,
    pixel_strides: Any,
    weights: Any,
    first_tap: Any,
    tap_strides: Any,
    box: Any,
) -> Any:
    """Return sums[f, p] + Σ weights[tap + f] * bundle[pixel + p], over a box of taps.

    `box` has the number of taps along each of three axes, and none may be zero. Along each axis,
    `pixel` and `tap` move on by their strides.
    """
    builder = emit.builder
    box = cgutils.unpack_tuple(builder, box)
    pixel_strides = cgutils.unpack_tuple(builder, pixel_strides)
    tap_strides = cgutils.unpack_tuple(builder, tap_strides)
    bundle_start = emit.times(first_pixel, LANES)
    bundle_strides = [emit.times(stride, LANES) for stride in pixel_strides]

    def loop_over(axis: int, sums: Any, bundle: Any, weights: Any) -> Any:
        if axis == len(box):
            pixels = emit.load_pixels(bundle, _INT64(0))
            return emit.add_weighted(sums, weights, lambda _: pixels)
        steps = [bundle_strides[axis], tap_strides[axis]]
        return emit.repeat(box[axis], sums, [bundle, weights], steps, partial(loop_over, axis + 1))

    bundle = builder.gep(bundle, [bundle_start])
    weights = builder.gep(weights, [first_tap])
    return loop_over(0, sums, bundle, weights)


@_operation(LIKE_FIRST_ARGUMENT)
def add_line_taps(
    emit: _Emitter,
    sums: Any,
    lines: Any,
    first_pixel: Any,
    pitch: Any,
    sources: Any,
    first_filter: Any,
    weights: Any,
    first_tap: Any,
    tap_stride: Any,
    tap_count: Any,
) -> Any:
    """Do what `add_taps` does along one line, where filter f reads line sources[first_filter + f].

    Each of the `lines` is `pitch` pixels long.
    """
    builder = emit.builder
    line_starts = [
        builder.mul(emit.load_element(sources, first_filter, f), pitch)
        for f in range(sums.type.count)
    ]

    def add_tap(sums: Any, lines: Any, weights: Any) -> Any:
        return emit.add_weighted(sums, weights, lambda f: emit.load_pixels(lines, line_starts[f]))

    lines = builder.gep(lines, [emit.times(first_pixel, LANES)])
    weights = builder.gep(weights, [first_tap])
    steps = [_INT64(LANES), tap_stride]
    return emit.repeat(tap_count, sums, [lines, weights], steps, add_tap)


@_operation(types.none)
def store_tile(emit: _Emitter, sums: Any, out: Any, start: Any, pitch: Any) -> None:
    """Set out[start + f * pitch + p] = sums[f, p]."""
    for row in emit.unpack(sums):
        emit.store_pixels(row, out, start)
        start = emit.builder.add(start, pitch)


@_operation(types.none)
def add_rectified(
    emit: _Emitter,
    sums: Any,
    gains: Any,
    first_gain: Any,
    threshold: Any,
    out: Any,
    offsets: Any,
    pixel: Any,
    first_sum: Any,
) -> None:
    """Add max(0, ±gains[first_gain + p] * sums[f, p] − threshold) to `out`.

    The positive sign goes to out[offsets[pixel + p] + first_sum + 2f], and the negative one to the
    vector after that.
    """
    builder = emit.builder
    minus_threshold = builder.fneg(emit.splat(threshold, LANES))
    for p, gain in enumerate(emit.load_pixels(gains, first_gain)):
        offset = emit.load_element(offsets, pixel, p)
        start = emit.times(builder.add(offset, first_sum), LANES)
        zero = gain.type(None)

        rows = emit.unpack(sums)
        signed_gains = (gain, builder.fneg(gain))
        for n, (row, signed_gain) in enumerate(product(rows, signed_gains)):
            excess = emit.multiply_add(signed_gain, row[p], minus_threshold)
            rectified = builder.select(builder.fcmp_ordered(">", excess, zero), excess, zero)
            total = builder.fadd(emit.load(out, start, LANES, n * LANES), rectified)
            emit.store(total, out, start, n * LANES)


_INTEGERS = _Vector(LANES, real=False)


@_operation(types.UniTuple(_INTEGERS, TILE_PIXELS))
def no_signs(emit: _Emitter) -> Any:
    """Return signs[p] = 0, the codes of a tile's pixels before they have any bits."""
    return ir.ArrayType(_INTEGERS.llvm, TILE_PIXELS)(None)


@_operation(LIKE_FIRST_ARGUMENT)
def shift_in_signs(emit: _Emitter, signs: Any, sums: Any, thresholds: Any, start: Any) -> Any:
    """Return signs[p] with one more bit for each filter, set if sums[f, p] > thresholds[start:]."""
    builder = emit.builder
    rows = emit.unpack(sums)
    codes = cgutils.unpack_tuple(builder, signs)
    threshold = emit.load(thresholds, start, LANES)

    def shift_left(vector: Any, bits: int) -> Any:
        return builder.shl(vector, _INTEGERS.llvm([bits] * LANES))

    for p, code in enumerate(codes):
        code = shift_left(code, len(rows))
        for position, row in enumerate(reversed(rows)):
            bit = builder.zext(builder.fcmp_ordered(">", row[p], threshold), _INTEGERS.llvm)
            code = builder.or_(code, shift_left(bit, position))
        codes[p] = code
    return cgutils.pack_array(builder, codes)


@_operation(types.none)
def store_codes(emit: _Emitter, signs: Any, spare_bits: Any, out: Any, start: Any) -> None:
    """Set out[start + p] = signs[p] >> spare_bits."""
    builder = emit.builder
    code_type = ir.VectorType(out.type.pointee, LANES)
    shift = emit.splat(builder.trunc(spare_bits, _INT32), LANES)
    codes = [
        builder.trunc(builder.lshr(code, shift), code_type)
        for code in cgutils.unpack_tuple(builder, signs)
    ]
    emit.store_pixels(codes, out, start)


# Operations on runs of elements.


@_operation(types.none)
def transpose(emit: _Emitter, out: Any, start: Any, pitch: Any, source: Any, corner: Any) -> None:
    """Set out[start + i * pitch + j] = source[corner + j * LANES + i], for i and j below LANES."""
    builder = emit.builder
    rows = [emit.load(source, corner, LANES, j * LANES) for j in range(LANES)]

    # These shuffles interleave the lower halves of two vectors, and their upper halves.
    half = LANES // 2
    lower_halves = [k // 2 + k % 2 * LANES for k in range(LANES)]
    upper_halves = [lane + half for lane in lower_halves]

    # Interleaving each row with the one half a square below, log2(LANES) times, transposes it.
    for _ in range(half.bit_length()):
        interleaved = []
        for first, second in zip(rows[:half], rows[half:], strict=True):
            for lanes in (lower_halves, upper_halves):
                interleaved.append(
                    emit.builder.shuffle_vector(first, second, _INTEGERS.llvm(lanes))
                )
        rows = interleaved

    for row in rows:
        emit.store(row, out, start)
        start = builder.add(start, pitch)


@_operation(types.none)
def store_word(emit: _Emitter, out: Any, start: Any, word: Any) -> None:
    """Set out[start : start + 8] to the bytes of a word, lowest first."""
    emit.store(emit.builder.bitcast(word, ir.VectorType(ir.IntType(8), 8)), out, start)


@_operation(types.uint64)
def lowest_bit(emit: _Emitter, word: Any) -> Any:
    """Return the position of the lowest set bit of a word, which must not be zero."""
    return emit.builder.cttz(word, ir.IntType(1)(1))


@_operation(types.uint64)
def _nonzero_mask(emit: _Emitter, array: Any, start: Any) -> Any:
    """Return a word whose bit p is set if array[start + p] is not zero, for MASK_BITS elements."""
    builder = emit.builder
    elements = emit.load(array, start, MASK_BITS)
    is_integer = isinstance(elements.type.element, ir.IntType)
    compare = builder.icmp_unsigned if is_integer else builder.fcmp_unordered
    return builder.bitcast(compare("!=", elements, elements.type(None)), ir.IntType(MASK_BITS))


@inlined
def nonzero_bits(array: Array, start: int, size: int) -> np.uint64:
    """Return a word whose bit p is set if array[start + p] is not zero.

    It covers MASK_BITS elements, or as many as lie before `size`.
    """
    if start + MASK_BITS <= size:
        return _nonzero_mask(array, start)
    bits = np.uint64(0)
    for p in range(size - start):
        bits |= np.uint64(array[start + p] != 0) << np.uint64(p)
    return bits


# Operations on groups, for the SVM. A group is a vector of GROUP_SIZE values, one for each class.


@_operation(_Vector(GROUP_SIZE))
def zero_group(emit: _Emitter) -> Any:
    """Return a group of zeros."""
    return ir.VectorType(ir.FloatType(), GROUP_SIZE)(None)


@_operation(_Vector(GROUP_SIZE))
def load_group(emit: _Emitter, array: Any, row: Any) -> Any:
    """Return array[row], of an array whose rows are GROUP_SIZE long."""
    return emit.load(array, emit.times(row, GROUP_SIZE), GROUP_SIZE)


@_operation(types.none)
def store_group(emit: _Emitter, array: Any, row: Any, group: Any) -> None:
    """Set array[row] = group."""
    emit.store(group, array, emit.times(row, GROUP_SIZE))


@_operation(LIKE_FIRST_ARGUMENT)
def add_scaled(emit: _Emitter, total: Any, factor: Any, group: Any) -> Any:
    """Return total + factor * group."""
    return emit.multiply_add(emit.splat(factor, GROUP_SIZE), group, total)
