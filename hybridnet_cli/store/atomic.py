"""These functions write a file atomically: they leave either the old file or the whole new one."""

import os
import re
import secrets
import socket
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from hybridnet_cli.errors import HybridNetError

HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"
# A draft is named after its target, and after the host and the process that write it.
DRAFT = re.compile(r"\.(?P<name>.*)\.(?P<host>[0-9a-f]{8})-(?P<pid>[0-9]{1,9})-[0-9a-f]{8}\.tmp")
# A draft's name has only this much of its target's, so that it is not too long.
MAX_NAME_LENGTH = 48
# Another host's draft is deleted once it has been idle for this long. A shorter time frees the disk
# sooner, but could delete the draft of a slow job.
ABANDONED_SECONDS = 24 * 3600


@contextmanager
def atomically(target: Path, durable: bool = True) -> Iterator[Path]:
    """Yield the path of a draft beside the target, and rename it to the target on success.

    A `durable` file is synced to the disk first, so that it outlasts a power cut.
    """
    if target.is_symlink():
        target = Path(os.path.realpath(target))
    writer = f"{HOST}-{os.getpid()}-{secrets.token_hex(4)}"
    draft = target.with_name(f".{target.name[:MAX_NAME_LENGTH]}.{writer}.tmp")

    try:
        with created_folder(target.parent):
            try:
                yield draft
                if durable:
                    _sync_file(draft)
                os.replace(draft, target)
                if durable:
                    _sync_folder(target.parent)
            finally:
                draft.unlink(missing_ok=True)
    except OSError as error:
        if not error.errno:
            raise
        message = f"{target}: it cannot be written: {error.strerror}"
        if isinstance(error, PermissionError) and target.is_file():
            message += "; if another program has it open, close it there"
        raise HybridNetError(message) from None


def write_bytes(target: Path, content: Iterable[bytes]) -> None:
    """Write a file that is not HDF5, atomically."""
    with atomically(target) as draft, open(draft, "wb") as file:
        file.writelines(content)


@contextmanager
def created_folder(folder: Path) -> Iterator[None]:
    """Create a folder and its parents. If the block fails, remove the new ones that are empty."""
    new_folders = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        with suppress(OSError):
            for path in new_folders:
                path.rmdir()
        raise


def parts_folder(target: Path) -> Path:
    """Return the hidden folder that holds finished work until the target is complete."""
    return target.with_name(f".{target.name}.parts")


def remove_abandoned(folder: Path, target: str | None = None) -> None:
    """Delete the drafts whose writers were killed: those of one target, or else all of them.

    A writer on another host counts as dead once it has not written for a day.
    """
    for path in folder.glob(".*.tmp"):
        draft = DRAFT.fullmatch(path.name)
        if not draft or (target and draft["name"] != target[:MAX_NAME_LENGTH]):
            continue
        with suppress(OSError):
            if draft["host"] == HOST:
                is_abandoned = not psutil.pid_exists(int(draft["pid"]))
            else:
                is_abandoned = time.time() - path.stat().st_mtime > ABANDONED_SECONDS
            if is_abandoned:
                path.unlink()


def _sync_file(path: Path) -> None:
    with open(path, "r+b") as file:  # Windows syncs only a file that is open for writing.
        os.fsync(file.fileno())


def _sync_folder(path: Path) -> None:
    with suppress(OSError):  # Windows and some network drives refuse it.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
