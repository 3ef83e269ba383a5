"""Notes: what a user should know beside a result. Each is also logged as a warning."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from hybridnet_cli.runtime.progress import log

# The notes of the job in hand, by their text without any example.
_notes: ContextVar[dict[str, str] | None] = ContextVar("notes", default=None)


@contextmanager
def taking_notes() -> Iterator[None]:
    token = _notes.set({})
    try:
        yield
    finally:
        _notes.reset(token)


def note(text: str, example: str = "") -> None:
    """Tell the user, once in a job. `example` names the first file to which it applies."""
    if (notes := _notes.get()) is None:  # There is no job, as in an estimator's `predict`.
        notes = {}
    if text not in notes:
        notes[text] = f"{example}: {text}" if example else text
        log.warning(notes[text])


def notes_so_far() -> list[str]:
    return list((_notes.get() or {}).values())
