"""One thread count for the kernels, BLAS and torch, and the pool that the kernels run in."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain, islice
from threading import Event
from typing import TypeVar

from threadpoolctl import threadpool_limits

from hybridnet_cli.errors import SettingsError

T = TypeVar("T")
R = TypeVar("R")

_threads: ContextVar[int | None] = ContextVar("threads", default=None)


def thread_count() -> int:
    """The limit in force; by default, the CPUs that this process may run on."""
    if limit := _threads.get():
        return limit
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def limit_threads(threads: int | None) -> Iterator[None]:
    """Use this many threads within the block. None keeps the limit in force."""
    if threads is not None and threads < 1:
        raise SettingsError(f"--threads must be at least 1, not {threads}")
    token = _threads.set(threads or thread_count())
    try:
        with threadpool_limits(thread_count()):
            yield
    finally:
        _threads.reset(token)


def in_threads(
    work: Callable[[T], R], items: Iterable[T], stop: Event | None = None
) -> Iterator[R]:
    """`map(work, items)`, in order, with only a few results waiting at any time.

    Nested calls run on their caller's thread. `stop` is set once no more results are wanted, so
    that long work can give up.
    """
    threads, items = thread_count(), iter(items)
    first = list(islice(items, 2))
    if threads == 1 or len(first) < 2:
        yield from map(work, chain(first, items))
        return
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(threads, initializer=_threads.set, initargs=(1,))
    try:
        for item in chain(first, items):
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        if stop:
            stop.set()
        pool.shutdown(cancel_futures=True)


def for_each(work: Callable[[T], object], items: Iterable[T]) -> None:
    """Run `work` on every item, in threads, for its effects."""
    deque(in_threads(work, items), maxlen=0)


def serial_blas() -> threadpool_limits:
    """A context for pools whose workers call BLAS, which would else multiply the threads."""
    return threadpool_limits(1, user_api="blas")
