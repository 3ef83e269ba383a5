"""Writes that leave either the old file or the whole new one."""

import fcntl
import os
import re
import secrets
import socket
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.progress import log

HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"
DRAFT = re.compile(r"\.(?P<name>.*)\.(?P<host>[0-9a-f]{8})-(?P<pid>[0-9]{1,9})-[0-9a-f]{8}\.tmp")
ABANDONED_SECONDS = 24 * 3600


@contextmanager
def atomically(target: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a path of this writer's own beside the target, and rename it on success.

    A `durable` file is synced to the disk first, so that it outlasts a power cut.
    """
    target = Path(os.path.realpath(target)) if target.is_symlink() else target
    draft = target.with_name(f".{target.name[:48]}.{HOST}-{os.getpid()}-{secrets.token_hex(4)}.tmp")
    try:
        with created_folder(target.parent):
            try:
                yield draft
                if durable:
                    _sync(draft)
                os.replace(draft, target)
                if durable:
                    with suppress(OSError):  # SMB and WSL mounts may refuse it for a folder.
                        _sync(target.parent)
            finally:
                draft.unlink(missing_ok=True)
    except OSError as error:
        if not error.errno:
            raise
        raise HybridNetError(f"{target}: it cannot be written: {error.strerror}") from None


def write_bytes(target: Path, content: Iterable[bytes]) -> None:
    """Write a file that is not HDF5, atomically."""
    with atomically(target) as draft, open(draft, "wb") as file:
        file.writelines(content)


@contextmanager
def created_folder(folder: Path) -> Iterator[None]:
    """Create a folder and its parents. If the block fails, those that are new and empty go."""
    new = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        with suppress(OSError):
            for path in new:
                path.rmdir()
        raise


@contextmanager
def exclusive_use(folder: Path) -> Iterator[None]:
    """Wait until no other job uses a work folder, where the file system can lock one."""
    with created_folder(folder):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            with suppress(OSError):  # As on NFS. Then `files.guarding` keeps jobs apart.
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    log.warning(
                        f"{folder}: waiting for another run that uses it; give each run its own "
                        "--workdir"
                    )
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


def parts_folder(target: Path) -> Path:
    """Where finished work waits until the target is whole."""
    return target.with_name(f".{target.name}.parts")


def remove_abandoned(folder: Path, target: str | None = None) -> None:
    """Delete the drafts, of one target or of any, whose writers were killed.

    A writer on another host counts as dead once it has not written for a day.
    """
    for path in folder.glob(".*.tmp"):
        if (draft := DRAFT.fullmatch(path.name)) and (not target or draft["name"] == target[:48]):
            with suppress(OSError):
                idle = time.time() - path.stat().st_mtime > ABANDONED_SECONDS
                dead = not _running(int(draft["pid"])) if draft["host"] == HOST else idle
                if dead:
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
