"""Messages and progress are shown only if the `hybridnet` logger is enabled for INFO."""

import logging
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger("hybridnet")
details = log.getChild("details")  # The command line shows these only with --verbose.
_steps_are_details = ContextVar("steps_are_details", default=False)
# For each task of the current job, how many times it has gone on long enough to be shown.
_shown_passes: ContextVar[Counter[str] | None] = ContextVar("shown_passes", default=None)

SECONDS_BEFORE_BAR = 0.5
# Without a terminal, progress is written this often. More often would clutter a log file.
SECONDS_BETWEEN_LINES = 10


def report_step(message: str) -> None:
    """Say what a stage did. Where it is one step of a longer command, that is a detail."""
    logger = details if _steps_are_details.get() else log
    logger.info(message)


@contextmanager
def steps_as_details() -> Iterator[None]:
    """Log the steps that are reported within the block as details."""
    token = _steps_are_details.set(True)
    try:
        yield
    finally:
        _steps_are_details.reset(token)


@contextmanager
def numbering_passes() -> Iterator[None]:
    """Within the block, which is one job, number each task that is shown a second time."""
    token = _shown_passes.set(Counter())
    try:
        yield
    finally:
        _shown_passes.reset(token)


def some_of(names: Sequence[object], max_count: int = 4) -> str:
    """List the first few names, for a message."""
    listed = ", ".join(map(str, names[:max_count]))
    return f"{listed}, ..." if len(names) > max_count else listed


@contextmanager
def progress(task: str, total: int | None, unit: str = "images") -> Iterator[Callable[..., object]]:
    """Yield a function `advance(amount)`, which moves a bar on a terminal and else writes lines."""
    passes = _shown_passes.get()
    if passes is None:
        passes = Counter()
    name = f"{task}, pass {passes[task] + 1}" if passes[task] else task

    has_bar = log.isEnabledFor(logging.INFO) and sys.stderr.isatty()
    start = time.monotonic()
    with (_bar if has_bar else _lines)(name, total, unit) as advance:
        yield advance
    if time.monotonic() - start >= (SECONDS_BEFORE_BAR if has_bar else SECONDS_BETWEEN_LINES):
        passes[task] += 1


@contextmanager
def _bar(task: str, total: int | None, unit: str) -> Iterator[Callable[..., object]]:
    from tqdm import tqdm

    with tqdm(
        desc=task, total=total, unit=f" {unit}", leave=False, delay=SECONDS_BEFORE_BAR
    ) as bar:
        yield bar.update


@contextmanager
def _lines(task: str, total: int | None, unit: str) -> Iterator[Callable[..., object]]:
    done = 0
    last_line_time = time.monotonic()

    def advance(amount: int = 1) -> None:
        nonlocal done, last_line_time
        done += amount
        if time.monotonic() - last_line_time >= SECONDS_BETWEEN_LINES:
            last_line_time = time.monotonic()
            of_total = f" of {total:,}" if total else ""
            log.info(f"{task}: {done:,}{of_total} {unit}")

    yield advance
