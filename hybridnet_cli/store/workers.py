"""Where a store's features are computed: in this process's threads, or on a Dask cluster."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import CancelledError
from contextlib import closing
from threading import Event
from typing import Any

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.errors import HybridNetError, require_extra
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.runtime.arrays import batches
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.runtime.threads import in_threads, limit_threads
from hybridnet_cli.store import chunks


def compute_compressed_features(
    tasks: Iterable[Dataset], extractor: Extractor, scheduler: str | None
) -> Generator[list[bytes]]:
    """Yield, for each set of images in order, every image's compressed features."""
    if scheduler:
        return _on_cluster(tasks, extractor, scheduler)
    stop = Event()
    return in_threads(lambda images: _compute(extractor, images, stop), tasks, stop)


def _compute(extractor: Extractor, images: Dataset, stop: Event) -> list[bytes]:
    layout = extractor.layout
    batch_size = extractor.device_batch_size
    buffer = np.empty((min(len(images), batch_size), layout.size), layout.dtype)
    compress = chunks.Compressor()
    rows: list[bytes] = []
    for batch in batches(len(images), batch_size):
        if stop.is_set():
            break
        part = images[batch]
        rows += compress(extractor.transform(part, buffer[: len(part)]))
    return rows


def _compute_on_worker(extractor: Extractor, images: Dataset) -> list[bytes]:
    with limit_threads(1):  # A worker already runs a task on each of its threads.
        return _compute(extractor, images, Event())


def _on_cluster(
    tasks: Iterable[Dataset], extractor: Extractor, address: str
) -> Generator[list[bytes]]:
    """Compute on Dask. Workers keep no state and write nothing, so a lost one's work is redone."""
    require_extra("dask", "--scheduler")
    from distributed import Client, KilledWorker

    try:
        with closing(Client(address, set_as_default=False)) as client:
            if not client.nthreads():
                log.info(f"{address}: waiting for workers")
            stored = extractor.parameters
            remote = client.submit(Extractor.restore, stored, extractor.device, pure=False)
            pending: deque[Any] = deque()
            for images in tasks:
                future = client.submit(_compute_on_worker, remote, images.detached(), pure=False)
                pending.append(future)
                while len(pending) > 2 * max(1, sum(client.nthreads().values())):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
    except (OSError, ValueError, ImportError, CancelledError, KilledWorker) as error:
        raise HybridNetError(
            f"{address}: the cluster failed ({error}); run the same command again to go on"
        ) from None
