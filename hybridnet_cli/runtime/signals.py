"""Signals are held back from work that an exception from their handlers would break."""

import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FrameType


class HeldSignals:
    """A queue of calls to signal handlers, which wait for a safe moment."""

    def __init__(self) -> None:
        self._is_holding = True
        self._waiting: deque[Callable[[], object]] = deque()

    def receive(self, handler: Callable[..., object], number: int, frame: FrameType | None) -> None:
        """Queue a call to a signal's handler, and make it at once unless signals are held."""
        self._waiting.append(partial(handler, number, frame))
        if not self._is_holding:
            self.handle_waiting()

    def handle_waiting(self) -> None:
        """Call all the handlers that are waiting, even if some of them raise an exception."""
        if not self._waiting:
            return
        try:
            call_handler = self._waiting.popleft()
            call_handler()
        finally:
            self.handle_waiting()

    def release(self) -> None:
        """Handle the signals that are waiting, and from now on handle signals as they come."""
        self._is_holding = False
        self.handle_waiting()

    @contextmanager
    def released(self) -> Iterator[None]:
        """Handle signals as they come within the block, and hold them again after it."""
        try:
            self.release()
            yield
        finally:
            self._is_holding = True


@contextmanager
def holding_signals() -> Iterator[HeldSignals]:
    """Hold the signals that come within the block until its end, or until it asks for them.

    Python's handlers are set anew, which undoes `faulthandler.register` for their signals.
    """
    held = HeldSignals()
    try:
        with ExitStack() as undo:
            if threading.current_thread() is threading.main_thread():  # Handlers run in no other.
                _divert_signals(held, undo)
            yield held
    finally:
        held.release()


def _divert_signals(held: HeldSignals, undo: ExitStack) -> None:
    """Send every signal that has a handler in Python to `held`, until `undo` is closed."""
    for number in signal.valid_signals():
        handler = signal.getsignal(number)
        if callable(handler):
            stand_in = partial(held.receive, handler)
            undo.callback(_restore_handler, number, handler, stand_in)
            signal.signal(number, stand_in)


def _restore_handler(number: int, handler: Callable[..., object], stand_in: object) -> None:
    # If the stand-in is gone, a handler has installed another one, which must stay.
    if signal.getsignal(number) is stand_in:
        signal.signal(number, handler)
