"""Writes that leave either the old file or the whole new one."""

import errno
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hybridnet_cli.errors import HybridNetError


@contextmanager
def atomically(target: Path) -> Iterator[Path]:
    """Yield a path of this writer's own beside the target; sync it and rename it on success."""
    target = Path(os.path.realpath(target)) if target.is_symlink() else target
    draft = target.with_name(f".{target.name[:64]}.{secrets.token_hex(6)}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        _sync(draft)
        os.replace(draft, target)
        _sync(target.parent)
    except (OSError, RuntimeError) as error:
        # HDF5 reports a failed write as either kind, with the system's error number in its text.
        found = re.search(r"errno = (\d+)", str(error))
        number = int(found[1]) if found else getattr(error, "errno", 0)
        if number not in errno.errorcode:
            raise
        raise HybridNetError(f"{target}: it cannot be written: {os.strerror(number)}") from None
    finally:
        if os.path.lexists(draft):
            draft.unlink()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
