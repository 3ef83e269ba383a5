"""Messages and progress. Silent unless the `hybridnet` logger is enabled for INFO."""

import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger("hybridnet")
details = log.getChild("details")  # The command line shows these only with --verbose.
_as_details = ContextVar("as_details", default=False)

SECONDS_BETWEEN_LINES = 10


def report_step(message: str) -> None:
    """Say what a stage did. Where it is one step of a longer command, that is a detail."""
    (details if _as_details.get() else log).info(message)


@contextmanager
def steps_as_details() -> Iterator[None]:
    token = _as_details.set(True)
    try:
        yield
    finally:
        _as_details.reset(token)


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
