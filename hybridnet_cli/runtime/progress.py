"""Messages and progress. Silent unless the `hybridnet` logger is enabled for INFO."""

import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

log = logging.getLogger("hybridnet")

SECONDS_BETWEEN_LINES = 10


warned: set[str] = set()  # Each job starts by clearing it.


def warn_once(message: str, example: str) -> None:
    if message not in warned:
        warned.add(message)
        log.warning(f"{example}: {message}")


def some_of(names: Sequence[object], most: int = 4) -> str:
    """The first few names, for a message."""
    return ", ".join(map(str, names[:most])) + (", ..." if len(names) > most else "")


@contextmanager
def progress(task: str, total: int | None, unit: str = "images") -> Iterator[Callable[..., object]]:
    """Yields `advance(amount)`, which moves a bar on a terminal and elsewhere writes lines."""
    if log.isEnabledFor(logging.INFO) and sys.stderr.isatty():
        from tqdm import tqdm

        with tqdm(desc=task, total=total, unit=f" {unit}", leave=False, delay=0.5) as bar:
            yield bar.update
        return

    done, said = 0, time.monotonic()

    def advance(amount: int = 1) -> None:
        nonlocal done, said
        done += amount
        if time.monotonic() - said >= SECONDS_BETWEEN_LINES:
            said = time.monotonic()
            log.info(f"{task}: {done:,}{f' of {total:,}' if total else ''} {unit}")

    yield advance
