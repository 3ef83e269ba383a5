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

SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))

# A child that is forked in the middle of compiling would wait for numba's lock forever.
_compiling = Lock()
os.register_at_fork(
    before=_compiling.acquire,
    after_in_parent=_compiling.release,
    after_in_child=_compiling.release,
)

# Lets kernels call a function. It is inlined, so that tiles stay in registers.
helper = register_jitable(forceinline=True, error_model="numpy")


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a function of C-contiguous arrays, numbers and tuples, once for each signature."""
    loops: dict[Any, Any] = {}

    @wraps(function)
    def call(*arguments: Any) -> None:
        kind = _kind(arguments)
        if kind not in loops:
            with _compiling:
                if kind not in loops:
                    loops[kind] = compiled(function, tuple(map(numba.typeof, arguments)))
        loops[kind](*arguments)

    return call


def _kind(value: Any) -> Any:
    """What a value's type in numba depends on. `numba.typeof` takes as long as a small kernel."""
    if isinstance(value, np.ndarray):
        if not value.flags.c_contiguous:  # The operations of `simd` would misread it.
            raise ValueError("a kernel takes only C-contiguous arrays")
        return value.dtype, value.ndim, value.flags.writeable
    if isinstance(value, tuple):
        return type(value), *map(_kind, value)
    return type(value)


def compiled(function: Callable[..., None], signature: tuple[Any, ...]) -> Any:
    """numba's dispatcher for one signature, from its disk cache if possible.

    numba names a cache file after the function, so the name holds a hash of all that the code
    depends on. Otherwise numba would miss a change to a helper in another file, and jobs that
    compile for different types or CPUs at once could each be handed the other's code.
    """
    target = repr((signature, CPU, FEATURES, numba.__version__)).encode()
    named = FunctionType(function.__code__, function.__globals__)
    named.__qualname__ += "_" + sha256(SOURCES + target).hexdigest()[:16]
    jit = partial(numba.njit, [signature], nogil=True, error_model="numpy")
    try:
        loop = jit(cache=True)(named)
    except (RuntimeError, OSError, EOFError, UnpicklingError):  # No folder, no room, or damage.
        _say_once("compiled code cannot be kept; set NUMBA_CACHE_DIR to a new, writable folder")
        return jit()(named)
    if loop.stats.cache_misses:
        _say_once("compiling for this CPU; each piece is compiled once, when it is first needed")
    return loop


@cache
def _say_once(message: str) -> None:
    log.info(message)
