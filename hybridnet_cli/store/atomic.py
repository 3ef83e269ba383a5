"""Writes that leave either the old file or the whole new one."""

import errno
import os
import re
import secrets
import socket
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hybridnet_cli.errors import HybridNetError

HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"
DRAFT = re.compile(r"\.(?P<name>.*)\.(?P<host>[0-9a-f]{8})-(?P<pid>[0-9]{1,9})-[0-9a-f]{8}\.tmp")
ABANDONED_SECONDS = 24 * 3600


@contextmanager
def atomically(target: Path) -> Iterator[Path]:
    """Yield a path of this writer's own beside the target; sync it and rename it on success."""
    target = Path(os.path.realpath(target)) if target.is_symlink() else target
    draft = target.with_name(f".{target.name[:48]}.{HOST}-{os.getpid()}-{secrets.token_hex(4)}.tmp")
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


def parts_folder(target: Path) -> Path:
    """Where finished work waits until the target is whole."""
    return target.with_name(f".{target.name}.parts")


def remove_abandoned(folder: Path, target: str | None = None) -> None:
    """Delete the drafts, of one target or of any, whose writers were killed.

    A writer on another host counts as dead once it has not written for a day.
    """
    for path in folder.glob(".*.tmp"):
        if (found := DRAFT.fullmatch(path.name)) and (not target or found["name"] == target[:48]):
            with suppress(OSError):
                idle = time.time() - path.stat().st_mtime > ABANDONED_SECONDS
                if not _running(int(found["pid"])) if found["host"] == HOST else idle:
                    path.unlink()


def _running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
