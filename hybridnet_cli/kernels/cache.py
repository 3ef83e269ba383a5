"""The disk cache of compiled kernels.

numba's own numbers its files through an index, which jobs that start together can cross, and it
fails where neither the install folder nor the home can be written. Here each kernel is one file,
named by a hash of all that went into it and renamed into place.
"""

import os
import pickle
import secrets
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

HERE = Path(__file__).parent


def _folders() -> Iterator[Path]:
    """Where kernels are looked for. They are saved in the first that takes them."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen)
    else:
        yield HERE / "__pycache__"
        yield Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "hybridnet")
    with suppress(OSError):
        shared = Path(tempfile.gettempdir(), f"hybridnet-kernels-{os.getuid()}")
        shared.mkdir(0o700, exist_ok=True)
        status = shared.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:  # Its files are code.
            yield shared


@cache
def _sources() -> bytes:
    return b"".join(path.read_bytes() for path in sorted(HERE.glob("*.py")))


class KernelCache(NullCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"

    def _file_name(self, signature: Any, codegen: Any) -> str:
        made_of = signature, codegen.magic_tuple(), numba.__version__, sys.version_info[:2]
        return f"{self.name}-{sha256(_sources() + repr(made_of).encode()).hexdigest()[:24]}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        name = self._file_name(signature, context.codegen())
        for folder in _folders():
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                saved = pickle.loads((folder / name).read_bytes())
                rtsys.initialize(context)
                return CompileResult._rebuild(context, *saved)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        name = self._file_name(signature, compiled.codegen)
        for folder in _folders():
            draft = folder / f"{name}.{secrets.token_hex(6)}"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(serialize.dumps(compiled._reduce()))
                draft.replace(folder / name)
                return
            except OSError:
                with suppress(OSError):
                    draft.unlink()
