"""The decorators that have numba compile a function."""

import os
from collections.abc import Callable
from functools import cache, partial, wraps
from hashlib import sha256
from pathlib import Path
from pickle import UnpicklingError
from threading import Lock
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable

from hybridnet_cli.kernels.vectors import CPU, FEATURES
from hybridnet_cli.runtime.progress import log

# A change to any of the kernels' files makes all cached code stale.
SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))

# A child that is forked in the middle of compiling would wait for numba's lock forever.
_compiling = Lock()
if hasattr(os, "register_at_fork"):  # Windows does not fork.
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling.release,
    )

# This decorator lets kernels call a function. It is inlined, so that tiles stay in registers.
inlined = register_jitable(forceinline=True, error_model="numpy")


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a function of C-contiguous arrays, numbers and tuples, once for each signature."""
    dispatchers: dict[Any, Any] = {}

    @wraps(function)
    def call(*arguments: Any) -> None:
        key = _type_key(arguments)
        if key not in dispatchers:
            with _compiling:
                if key not in dispatchers:  # Another thread may have compiled it meanwhile.
                    signature = tuple(numba.typeof(argument) for argument in arguments)
                    dispatchers[key] = compile_kernel(function, signature)
        dispatchers[key](*arguments)

    return call


def _type_key(value: Any) -> Any:
    """Return all that decides a value's type in numba.

    `numba.typeof` itself takes as long as a small kernel.
    """
    if isinstance(value, np.ndarray):
        if not value.flags.c_contiguous:  # The operations of `simd` would misread it.
            raise ValueError("a kernel takes only C-contiguous arrays")
        return value.dtype, value.ndim, value.flags.writeable
    if isinstance(value, tuple):
        return type(value), tuple(map(_type_key, value))
    return type(value)


def compile_kernel(function: Callable[..., None], signature: tuple[Any, ...]) -> Any:
    """Return numba's dispatcher for one signature, from its disk cache if possible.

    numba names a cache file after the function, so the name holds a hash of all that the code
    depends on. Otherwise numba would miss a change to an inlined function in another file, and
    jobs that compile for different types or CPUs at once could each be handed the other's code.
    """
    target = repr((signature, CPU, FEATURES, numba.__version__)).encode()
    renamed = FunctionType(function.__code__, function.__globals__)
    renamed.__qualname__ += "_" + sha256(SOURCES + target).hexdigest()[:16]

    jit = partial(numba.njit, [signature], nogil=True, error_model="numpy")
    try:
        dispatcher = jit(cache=True)(renamed)
    except (RuntimeError, OSError, EOFError, UnpicklingError):
        # The cache has no folder, or its disk is full, or it is damaged.
        _log_once(
            "compiled code cannot be saved, so every run will compile it again; set "
            "NUMBA_CACHE_DIR to a new, writable folder"
        )
        return jit()(renamed)

    if dispatcher.stats.cache_misses:
        _log_once("preparing for this processor, which makes the first run slower")
    return dispatcher


@cache
def _log_once(message: str) -> None:
    log.info(message)
