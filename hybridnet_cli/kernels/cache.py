"""The disk cache of the loops' machine code.

Each is one file, named by a hash of all that went into it and renamed into place, so jobs that
start together cannot cross.
"""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

HERE = Path(__file__).parent


def _folders() -> Iterator[Path]:
    """Where code is looked for. It is saved in the first that takes it."""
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
    return sha256(b"".join(path.read_bytes() for path in sorted(HERE.rglob("*.py")))).digest()


def cached(name: str, made_for: object, make: Callable[[], bytes]) -> bytes:
    """What `make` gives. A file starts with a checksum, as damaged code would crash."""
    name = f"{name}-{sha256(_sources() + repr(made_for).encode()).hexdigest()[:24]}.bin"
    for folder in _folders():
        with suppress(OSError):
            saved = (folder / name).read_bytes()
            if sha256(saved[32:]).digest() == saved[:32]:
                return saved[32:]
    code = make()
    for folder in _folders():
        draft = folder / f"{name}.{os.urandom(6).hex()}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(sha256(code).digest() + code)
            draft.replace(folder / name)
            break
        except OSError:
            with suppress(OSError):
                draft.unlink()
    return code
