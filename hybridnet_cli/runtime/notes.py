"""A note is something that a user should know beside a result. Each is also logged as a warning."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from hybridnet_cli.runtime.progress import log

# The notes of the current job. The key is a note's text without its example.
_notes: ContextVar[dict[str, str] | None] = ContextVar("notes", default=None)


@contextmanager
def taking_notes() -> Iterator[None]:
    """Collect the notes that are made within the block, which is one job."""
    token = _notes.set({})
    try:
        yield
    finally:
        _notes.reset(token)


def note(text: str, example: str = "") -> None:
    """Tell the user something, once in a job. `example` is the first file to which it applies."""
    notes = _notes.get()
    if notes is None:  # There is no job, as in an estimator's `predict`.
        notes = {}
    if text not in notes:
        notes[text] = f"{example}: {text}" if example else text
        log.warning(notes[text])


def notes_so_far() -> list[str]:
    """Return the notes of the current job, in the order in which they were made."""
    notes = _notes.get() or {}
    return list(notes.values())
