"""The thread count of a job, and the pool that its work runs in."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from itertools import chain, islice
from threading import Event, Lock
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from hybridnet_cli.errors import SettingsError
from hybridnet_cli.runtime.arrays import Array, batches
from hybridnet_cli.runtime.limits import usable_cpus
from hybridnet_cli.runtime.progress import progress

T = TypeVar("T")
R = TypeVar("R")

_threads: ContextVar[int | None] = ContextVar("threads", default=None)


def thread_count() -> int:
    """The limit in force; by default OMP_NUM_THREADS, within the CPUs that may be used."""
    if limit := _threads.get():
        return limit
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(usable_cpus(), int(asked)) if asked.isdecimal() and int(asked) else usable_cpus()


@contextmanager
def limit_threads(threads: int | None) -> Iterator[None]:
    """Use this many threads within the block. None keeps the limit in force.

    They are the threads of our own pool. BLAS stays on one, because its sums would otherwise be
    rounded differently for each thread count.
    """
    if threads is not None and threads < 1:
        raise SettingsError(f"--threads must be at least 1, not {threads}")
    token = _threads.set(threads or thread_count())
    try:
        with _serial_blas():
            yield
    finally:
        _threads.reset(token)


def process_wide(
    change: Callable[[], AbstractContextManager[T]],
) -> Callable[[], AbstractContextManager[T]]:
    """Share a change of a global setting: the first thread in makes it, the last out undoes it."""
    lock, undo, values = Lock(), ExitStack(), list[T]()

    @contextmanager
    def shared() -> Iterator[T]:
        with lock:
            values.append(value := values[0] if values else undo.enter_context(change()))
        try:
            yield value
        finally:
            with lock:
                values.pop()
                if not values:
                    undo.close()

    return shared


_serial_blas = process_wide(lambda: threadpool_limits(1, user_api="blas"))


def in_threads(
    work: Callable[[T], R], items: Iterable[T], stop: Event | None = None
) -> Generator[R]:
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
    pool, context = ThreadPoolExecutor(threads), copy_context()
    context.run(_threads.set, 1)
    try:
        for item in chain(first, items):
            pending.append(pool.submit(context.copy().run, work, item))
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


def map_batches(
    work: Callable[[Array], R], rows: int | Array, batch: int, task: str
) -> Iterator[tuple[slice, R]]:
    """Call `work` on batches of row numbers, in threads and with progress; yield in order."""
    numbers = np.arange(rows) if isinstance(rows, int) else rows
    places = batches(len(numbers), batch)
    with progress(task, len(numbers)) as advance:
        results = in_threads(lambda place: work(numbers[place]), places)
        for place, result in zip(places, results, strict=True):
            yield place, result
            advance(place.stop - place.start)


def collect(read: Callable[[Array], Array], rows: int | Array, batch: int, task: str) -> Array:
    """As `map_rows`, but join the results into one array. There must be at least one row."""
    whole, count = np.empty(0), rows if isinstance(rows, int) else len(rows)
    for place, part in map_batches(read, rows, batch, task):
        if place.start == 0:
            whole = np.empty((count, *part.shape[1:]), part.dtype)
        whole[place] = part
    return whole
