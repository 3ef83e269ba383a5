"""A lock keeps two jobs from using one work folder at the same time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hybridnet_cli.runtime.progress import log
from hybridnet_cli.store.atomic import created_folder

LOCK_FILE = ".lock"


@contextmanager
def exclusive_use(folder: Path) -> Iterator[None]:
    """Wait until no other job uses a work folder, where the file system can lock a file."""
    import filelock  # It is slow to import, and most commands need no lock.

    path = folder / LOCK_FILE
    lock = filelock.FileLock(path, fallback_to_soft=False)
    with created_folder(folder):
        with suppress(OSError):  # Without locks, `guarding_against_other_jobs` notices a clash.
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                log.warning(
                    f"{folder}: waiting for another run that uses it; give each run its own "
                    "--workdir"
                )
                lock.acquire()
        try:
            yield
        finally:
            if lock.is_locked:
                with suppress(OSError):  # On Windows, releasing the lock deletes its file.
                    path.unlink()
                lock.release()
