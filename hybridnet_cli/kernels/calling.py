"""Calling a compiled loop. With its machine code in the cache, that needs no numba."""

import ctypes
import os
import struct
from collections.abc import Callable
from threading import Lock
from typing import Any

import numpy as np
from llvmlite import binding

from hybridnet_cli.kernels import cache
from hybridnet_cli.kernels.vectors import CPU, FEATURES, TRIPLE

ENTRY = "entry"  # The one function in a loop's machine code. It takes the address of its words.
_loading = Lock()
os.register_at_fork(
    before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
)


class Loop:
    """A function of `loops/`, by "module.function". It is compiled once for each kind of call."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._loaded: dict[Any, tuple[Callable[[bytes], int], struct.Struct, Any]] = {}

    def __call__(self, *arguments: Any) -> None:
        words: list[int | float] = []
        kind = _flatten(arguments, words)
        entry, layout, _ = self._loaded.get(kind) or self._load(kind, words)
        if entry(layout.pack(*words)):
            raise RuntimeError(f"the loop {self.name} raised an exception")

    def _load(self, kind: Any, words: list[int | float]) -> Any:
        made_for = kind, TRIPLE, CPU, FEATURES, binding.llvm_version_info, object.__basicsize__

        def compiled() -> bytes:
            from hybridnet_cli.kernels.loops.compiler import machine_code

            return machine_code(self.name, kind)

        with _loading:
            if kind not in self._loaded:
                engine = _engine(cache.cached(self.name, made_for, compiled))
                entry = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p)(
                    engine.get_function_address(ENTRY)
                )
                layout = "".join("d" if isinstance(word, float) else "q" for word in words)
                self._loaded[kind] = entry, struct.Struct(layout), engine  # It owns the code.
        return self._loaded[kind]


def _flatten(value: Any, words: list[int | float]) -> Any:
    """Append a word for each number and array in a value, and return what its type depends on."""
    if isinstance(value, np.ndarray):
        if not (value.flags.c_contiguous and value.dtype.isnative):
            raise ValueError("a loop takes only C-contiguous arrays in the machine's byte order")
        words.append(id(value))  # The loop reads the array's fields from this address.
        return value.dtype, value.ndim
    if isinstance(value, tuple):
        return type(value), *[_flatten(each, words) for each in value]
    number = float if isinstance(value, (float, np.floating)) else int
    words.append(number(value))
    return number


def _engine(code: bytes) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(TRIPLE).create_target_machine(jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine
