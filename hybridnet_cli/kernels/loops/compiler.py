"""From a loop's Python source to machine code.

numba types a function and writes its LLVM code. Left to itself, it would then optimise and compile
every helper by itself, again within each caller, and once more with a wrapper for Python. Here that
is done once for a whole loop.
"""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from itertools import count
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import codegen, compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from hybridnet_cli.kernels.calling import ENTRY
from hybridnet_cli.kernels.vectors import CPU, FEATURES, TRIPLE
from hybridnet_cli.runtime.progress import log

Function = Callable[..., Any]


class _Unoptimised(codegen.JITCodeLibrary):
    """A function's LLVM code, with that of all that it calls."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@cache
def _lowered(function: Function, arguments: tuple[Any, ...]) -> Any:
    flags, target = compiler.Flags(), cpu_target.target_context
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.forceinline = flags.no_rewrites = True
    flags.nrt, flags.error_model = False, "numpy"
    library = _Unoptimised(target.codegen(), function.__name__)
    with global_compiler_lock:
        lowered = compiler.compile_extra(
            cpu_target.typing_context, target, function, arguments, None, flags, {}, library
        )
        library.finalize()
    return lowered


def helper(function: Function) -> Function:
    """Let loops call this function. It is inlined."""

    @wraps(function)
    def typed(_: Any, *arguments: Any) -> Any:
        lowered = _lowered(function, tuple(map(types.unliteral, arguments)))

        def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.add_linking_libs([lowered.library])
            return context.call_internal(builder, lowered.fndesc, signature, values)

        return lowered.signature, call

    own = inspect.signature(function).parameters.values()
    first = inspect.Parameter("_", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    typed.__signature__ = inspect.Signature([first, *own])  # type: ignore[attr-defined]
    return intrinsic(typed)


def machine_code(name: str, kind: Any) -> bytes:
    """An object file of a loop, for the arguments that `calling` describes by `kind`."""
    _announce()
    module, machine = optimised(name, kind)
    return machine.emit_object(module)


def optimised(name: str, kind: Any) -> tuple[Any, Any]:
    """A loop's LLVM module, and the machine that it is for."""
    source, function = name.split(".")
    loop = getattr(import_module(f"{__package__}.{source}"), function)
    lowered = _lowered(loop, tuple(_type_of(kind)))
    module = binding.parse_assembly(str(_entry(lowered.fndesc)))
    module.triple, module.data_layout = TRIPLE, lowered.library._final_module.data_layout
    module.link_in(lowered.library._final_module, preserve=True)
    for each in *module.functions, *module.global_variables:
        if each.name != ENTRY and not each.is_declaration:
            each.linkage = "internal"
    binding.initialize_native_asmparser()
    machine = binding.Target.from_triple(TRIPLE).create_target_machine(
        CPU, FEATURES, opt=3, reloc="pic", jit=True
    )
    options = binding.create_pipeline_tuning_options(2)
    # A tile fills the registers, so unrolling a loop over taps would spill its sums to memory.
    options.loop_unrolling = False
    options.loop_vectorization = options.loop_interleaving = True
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    called = [each.name for each in module.functions if each.is_declaration]
    assert all(name.startswith("llvm.") for name in called), f"{name} needs a runtime: {called}"
    return module, machine


@cache
def _announce() -> None:
    log.info("compiling for this CPU; each piece is compiled once, when it is first needed")


def _type_of(kind: Any) -> Any:
    if kind in (int, float):
        return numba.typeof(kind())
    first, *rest = kind
    if isinstance(first, type):
        return types.BaseTuple.from_types(list(map(_type_of, rest)), first)
    return types.Array(numba.from_dtype(first), rest[0], "C")


def _entry(loop: Any) -> Any:
    """A module whose one function reads a loop's arguments from 64-bit words, and calls it.

    It returns 1 if the loop raised an exception.
    """
    module, word, target = ir.Module(), ir.IntType(64), cpu_target.target_context
    signature = target.call_conv.get_function_type(loop.restype, loop.argtypes)
    entry = ir.Function(module, ir.FunctionType(ir.IntType(32), [word.as_pointer()]), ENTRY)
    builder = ir.IRBuilder(entry.append_basic_block())
    places = count()

    def read(address: Any, place: int, kind: Any = word) -> Any:
        at = builder.gep(builder.bitcast(address, word.as_pointer()), [word(place)])
        return builder.load(builder.bitcast(at, kind.as_pointer()))

    def value(kind: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            return target.make_tuple(builder, kind, list(map(value, kind)))
        if not isinstance(kind, types.Array):
            return read(entry.args[0], next(places), target.get_value_type(kind))
        # In NumPy's C interface, these follow an array's object header: data, ndim, shape, strides.
        fields, first = read(entry.args[0], next(places), word.as_pointer()), object.__basicsize__
        data, _, *axes = (read(fields, first // 8 + n, word.as_pointer()) for n in range(4))
        shape, strides = ([read(each, axis) for axis in range(kind.ndim)] for each in axes)
        array, size = target.make_array(kind)(target, builder), kind.dtype.bitwidth // 8
        data = builder.bitcast(data, array.data.type)
        parts = {"shape": shape, "strides": strides, "itemsize": size, "meminfo": None}
        return target.populate_array(array, data=data, **parts)._getvalue()

    called, arguments = ir.Function(module, signature, loop.mangled_name), map(value, loop.argtypes)
    status, _ = target.call_conv.call_function(
        builder, called, loop.restype, loop.argtypes, list(arguments)
    )
    builder.ret(builder.zext(status.is_error, ir.IntType(32)))
    return module
