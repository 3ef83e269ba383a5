"""Holding signals back from work that an exception from their handlers would break."""

import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FrameType


class HeldSignals:
    """The calls of signal handlers that wait for a safe moment."""

    def __init__(self) -> None:
        self.holding = True
        self._waiting: deque[Callable[[], object]] = deque()

    def receive(self, handler: Callable[..., object], number: int, frame: FrameType | None) -> None:
        self._waiting.append(partial(handler, number, frame))
        if not self.holding:
            self.handle_waiting()

    def handle_waiting(self) -> None:
        if self._waiting:
            try:
                self._waiting.popleft()()
            finally:
                self.handle_waiting()

    def release(self) -> None:
        self.holding = False
        self.handle_waiting()

    @contextmanager
    def released(self) -> Iterator[None]:
        """Within the block, signals are handled as they come."""
        try:
            self.release()
            yield
        finally:
            self.holding = True


@contextmanager
def holding_signals() -> Iterator[HeldSignals]:
    """Signals that come within the block are handled at its end, unless it asks for them sooner.

    Python's handlers are set anew, which undoes `faulthandler.register` for their signals.
    """
    held = HeldSignals()
    try:
        with ExitStack() as undo:
            if threading.current_thread() is threading.main_thread():  # Handlers run in no other.
                for number in signal.valid_signals():
                    if callable(handler := signal.getsignal(number)):
                        stand_in = partial(held.receive, handler)
                        undo.callback(_restore, number, handler, stand_in)
                        signal.signal(number, stand_in)
            yield held
    finally:
        held.release()


def _restore(number: int, handler: Callable[..., object], stand_in: object) -> None:
    if signal.getsignal(number) is stand_in:  # Else a handler has put another in its place.
        signal.signal(number, handler)
