"""Explicit SIMD for the kernels: the one module that knows about vectors and registers.

LLVM does not vectorise the plain convolution loops, so kernels are written over the operations
here. They take a C-contiguous array and a flat index, and check no bounds.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, register_model


def _registers() -> tuple[int, int]:
    """Floats a register, and the number of registers, on the CPU that numba compiles for."""
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    if triple.startswith(("aarch64", "arm64")):
        return 4, 32
    if "+avx512f" in features.split(","):
        return 16, 32
    return (8 if "+avx" in features.split(",") else 4), 16


LANES, REGISTERS = _registers()


class Tile(NamedTuple):
    """Running sums that stay in registers: some filters' responses over a run of pixels."""

    filters: int
    pixels: int


# A quarter of the registers is left for operands. Inner layers usually have 9 or 27 filters and
# the last has 8, so each gets a shape that wastes none.
MAP_TILE = Tile(3, LANES * (6 if REGISTERS == 32 else 4))
CODE_TILE = Tile(REGISTERS // 4, LANES * 3)

GROUP = 8  # Classes in one SVM vector. Small groups share few support vectors and suit threads.
DOUBLES = 16  # Elements that `add_products` takes at once.
MASK = 64  # Elements that `nonzero_bits` takes at once.


class _Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"float32x{lanes}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.lanes))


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

    def broadcast(self, array: Any, at: Any, skip: int) -> Any:
        element = self.builder.gep(array, [self.builder.add(at, at.type(skip))])
        return self.splat(self.builder.load(element), LANES)

    def multiply_add(self, a: Any, b: Any, total: Any) -> Any:
        name = f"llvm.fmuladd.v{a.type.count}{a.type.element.intrinsic_name}"
        signature = ir.FunctionType(a.type, [a.type] * 3)
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, [a, b, total])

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


# Tiles, for convolution.


def _tile_starter(tile: Tile) -> Any:
    vectors = tile.pixels // LANES
    kind = types.UniTuple(types.UniTuple(_Vector(LANES), vectors), tile.filters)

    @intrinsic
    def start(_: Any, bias: Any, at: Any) -> Any:
        """sums[f, p] = bias[at + f]"""

        def body(e: _Emitter, bias: Any, at: Any) -> Any:
            return e.pack([[e.broadcast(bias, at, f)] * vectors for f in range(tile.filters)])

        return _operation(kind, (bias, at), body)

    return start


start_map_tile = _tile_starter(MAP_TILE)
start_code_tile = _tile_starter(CODE_TILE)


@intrinsic
def add_tap(_: Any, sums: Any, pixels: Any, at: Any, weights: Any, first: Any) -> Any:
    """sums[f, p] + weights[first + f] * pixels[at + p]"""

    def body(e: _Emitter, sums: Any, pixels: Any, at: Any, weights: Any, first: Any) -> Any:
        rows = e.unpack(sums)
        run = [e.load(pixels, at, LANES, v * LANES) for v in range(len(rows[0]))]
        for f, row in enumerate(rows):
            weight = e.broadcast(weights, first, f)
            row[:] = [e.multiply_add(weight, x, total) for x, total in zip(run, row, strict=True)]
        return e.pack(rows)

    return _operation(sums, (sums, pixels, at, weights, first), body)


@intrinsic
def store_tile(_: Any, sums: Any, out: Any, at: Any, pitch: Any) -> Any:
    """out[at + f * pitch + p] = sums[f, p]"""

    def body(e: _Emitter, sums: Any, out: Any, at: Any, pitch: Any) -> None:
        for row in e.unpack(sums):
            for v, total in enumerate(row):
                e.store(total, out, at, v * LANES)
            at = e.builder.add(at, pitch)

    return _operation(types.none, (sums, out, at, pitch), body)


@intrinsic
def shift_in_signs(_: Any, sums: Any, zero: Any, codes: Any, at: Any, count: Any) -> Any:
    """Append one bit, sums[f, p] > zero, to codes[at + p] for each of the first `count` filters."""

    def body(e: _Emitter, sums: Any, zero: Any, codes: Any, at: Any, count: Any) -> None:
        b, rows = e.builder, e.unpack(sums)
        wide = ir.VectorType(ir.IntType(32), LANES)
        spare = e.splat(b.trunc(b.sub(count.type(len(rows)), count), wide.element), LANES)
        for v in range(len(rows[0])):
            old = e.load(codes, at, LANES, v * LANES)
            code = b.shl(b.zext(old, wide), wide([len(rows)] * LANES))
            for place, row in enumerate(reversed(rows)):
                positive = b.fcmp_ordered(">", row[v], e.splat(zero, LANES))
                code = b.select(positive, b.or_(code, wide([1 << place] * LANES)), code)
            e.store(b.trunc(b.lshr(code, spare), old.type), codes, at, v * LANES)

    return _operation(types.none, (sums, types.float32, codes, at, count), body)


# Runs of elements.


@intrinsic
def copy_lanes(_: Any, out: Any, to: Any, source: Any, at: Any) -> Any:
    """out[to : to + LANES] = source[at : at + LANES]"""

    def body(e: _Emitter, out: Any, to: Any, source: Any, at: Any) -> None:
        e.store(e.load(source, at, LANES), out, to)

    return _operation(types.none, (out, to, source, at), body)


@intrinsic
def add_products(_: Any, sums: Any, to: Any, x: Any, i: Any, j: Any) -> Any:
    """sums[to + p] += x[i + p] * x[j + p] for p below DOUBLES; float32 in, float64 out."""

    def body(e: _Emitter, sums: Any, to: Any, x: Any, i: Any, j: Any) -> None:
        total = e.load(sums, to, DOUBLES)
        a, b = (e.builder.fpext(e.load(x, at, DOUBLES), total.type) for at in (i, j))
        e.store(e.multiply_add(a, b, total), sums, to)

    return _operation(types.none, (sums, to, x, i, j), body)


@intrinsic
def nonzero_bits(_: Any, array: Any, at: Any) -> Any:
    """A uint64 whose bit p says whether array[at + p] is not zero."""

    def body(e: _Emitter, data: Any, at: Any) -> Any:
        run = e.load(data, at, MASK)
        real = isinstance(array.dtype, types.Float)
        compare = e.builder.fcmp_unordered if real else e.builder.icmp_unsigned
        return e.builder.bitcast(compare("!=", run, run.type(None)), ir.IntType(MASK))

    return _operation(types.uint64, (array, at), body)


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
