"""How kernels are compiled: on first use, once, into a disk cache."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba.core import event

from hybridnet_cli.kernels.cache import KernelCache
from hybridnet_cli.runtime.progress import log

Kernel = Callable[..., Any]


def kernel(function: Kernel) -> Kernel:
    """Compile a function that Python calls."""
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, error_model="numpy")(function)
    dispatcher._cache = KernelCache(function)
    return dispatcher


def helper(function: Kernel) -> Kernel:
    """Compile a function that only kernels call. It is cached with them, and cannot allocate."""
    bare = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return numba.njit(forceinline=True, error_model="numpy", **bare)(function)


@cache
def _announce() -> None:
    log.info("compiling the kernels for this CPU; later runs load them from a cache")


class _Announcer(event.Listener):
    def on_start(self, event: Any) -> None:
        if event.data["dispatcher"].py_func.__module__.startswith(__package__):
            _announce()

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
