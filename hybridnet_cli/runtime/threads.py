"""This module keeps the thread count of a job, and runs the job's work in a pool."""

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
from hybridnet_cli.runtime.limits import usable_cpus, usable_memory
from hybridnet_cli.runtime.progress import progress

T = TypeVar("T")
R = TypeVar("R")

# So many tasks may be pending for each thread. More keep the threads busy, but take more memory.
PENDING_PER_THREAD = 2
# A thread that reads a photograph of 20 megapixels whole needs nearly this much memory.
MEMORY_PER_THREAD = 2**29

_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


def thread_count() -> int:
    """Return the limit in force: by default OMP_NUM_THREADS, or what the CPUs and memory allow."""
    limit = _thread_limit.get()
    if limit:
        return limit
    requested = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if requested.isdecimal() and int(requested) > 0:
        return min(usable_cpus(), int(requested))
    return max(1, min(usable_cpus(), usable_memory() // MEMORY_PER_THREAD))


@contextmanager
def limit_threads(threads: int | None) -> Iterator[None]:
    """Use this many threads within the block. None keeps the limit in force.

    They are the threads of our own pool. BLAS stays on one, because its sums would otherwise be
    rounded differently for each thread count.
    """
    if threads is not None and threads < 1:
        raise SettingsError(f"--threads must be at least 1, not {threads}")
    token = _thread_limit.set(threads or thread_count())
    try:
        with _serial_blas():
            yield
    finally:
        _thread_limit.reset(token)


def process_wide(
    change: Callable[[], AbstractContextManager[T]],
) -> Callable[[], AbstractContextManager[T]]:
    """Let threads share a context manager that changes a global setting.

    The first thread to enter makes the change, and the last one to leave undoes it.
    """
    lock = Lock()
    undo = ExitStack()
    user_count = 0
    value: T  # what the context manager gave to the first thread

    @contextmanager
    def shared() -> Iterator[T]:
        nonlocal user_count, value
        with lock:
            if user_count == 0:
                value = undo.enter_context(change())
            user_count += 1
        try:
            yield value
        finally:
            with lock:
                user_count -= 1
                if user_count == 0:
                    undo.close()

    return shared


@process_wide
def _serial_blas() -> AbstractContextManager[object]:
    return threadpool_limits(1, user_api="blas")


def in_threads(
    work: Callable[[T], R], items: Iterable[T], stop: Event | None = None
) -> Generator[R]:
    """Run `work` on each item in the job's threads, and yield the results in order.

    Only a few results wait at any time. Nested calls run on their caller's thread. `stop` is set
    once no more results are wanted, so that long work can give up.
    """
    threads = thread_count()
    remaining_items = iter(items)
    first_two = list(islice(remaining_items, 2))
    items = chain(first_two, remaining_items)
    if threads == 1 or len(first_two) < 2:
        yield from map(work, items)
        return

    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(threads)
    worker_context = copy_context()
    worker_context.run(_thread_limit.set, 1)
    try:
        for item in items:
            pending.append(pool.submit(worker_context.copy().run, work, item))
            if len(pending) > PENDING_PER_THREAD * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        if stop:
            stop.set()
        pool.shutdown(cancel_futures=True)


def for_each(work: Callable[[T], object], items: Iterable[T]) -> None:
    """Run `work` on every item, in threads, and drop the results."""
    deque(in_threads(work, items), maxlen=0)


def map_batches(
    work: Callable[[Array], R], indices: int | Array, batch: int, task: str
) -> Iterator[tuple[slice, R]]:
    """Call `work` on batches of indices, in threads, and show the progress.

    If `indices` is a number n, it means range(n). This yields pairs in order: a batch's slice of
    the indices, and its result.
    """
    all_indices = np.arange(indices) if isinstance(indices, int) else indices
    spans = batches(len(all_indices), batch)
    with progress(task, len(all_indices)) as advance:
        results = in_threads(lambda span: work(all_indices[span]), spans)
        for span, result in zip(spans, results, strict=True):
            yield span, result
            advance(span.stop - span.start)


def collect(read: Callable[[Array], Array], indices: int | Array, batch: int, task: str) -> Array:
    """Call `read` as `map_batches` does, and join its results into one array.

    There must be at least one index.
    """
    count = indices if isinstance(indices, int) else len(indices)
    joined = np.empty(0)
    for span, part in map_batches(read, indices, batch, task):
        if span.start == 0:  # The first result tells the shape and the type.
            joined = np.empty((count, *part.shape[1:]), part.dtype)
        joined[span] = part
    return joined
