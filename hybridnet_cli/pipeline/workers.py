"""Where extraction is computed: in this process's threads, or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import CancelledError
from contextlib import closing
from threading import Event
from typing import Any

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.errors import HybridNetError, require_extra
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.runtime.arrays import Parameters, batches
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.runtime.threads import in_threads, limit_threads
from hybridnet_cli.store import chunks

Results = Generator[list[bytes]]


def encode_all(tasks: Iterable[Dataset], stored: Parameters, given: Mapping[str, Any]) -> Results:
    """For each set of images, in order, its encoded rows."""
    device = given.get("device", "cpu")
    if "scheduler" in given:
        return _on_cluster(tasks, stored, given["scheduler"], device)
    extractor, stop = Extractor.restore(stored, device), Event()
    return in_threads(lambda images: _encode(extractor, images, stop.is_set), tasks, stop)


def batch_for(extractor: Extractor) -> int:
    """How many images a thread transforms at once."""
    if extractor.device == "cpu":
        return extractor.batch
    from hybridnet_cli.features.accelerated import device_batch

    return device_batch(extractor)


def _encode(
    extractor: Extractor, images: Dataset, stopped: Callable[[], bool] = lambda: False
) -> list[bytes]:
    layout, encode, rows = extractor.layout, chunks.Compressor(), list[bytes]()
    size = batch_for(extractor)
    features = np.empty((min(len(images), size), layout.size), layout.dtype)
    for batch in batches(len(images), size):
        if not stopped():
            part = images[batch]
            rows += encode(extractor.transform(part, features[: len(part)]))
    return rows


def _encode_on_worker(extractor: Extractor, images: Dataset) -> list[bytes]:
    with limit_threads(1):  # A worker's own threads are its parallelism.
        return _encode(extractor, images)


def _on_cluster(tasks: Iterable[Dataset], stored: Parameters, address: str, device: str) -> Results:
    """Workers keep no state and write nothing, so Dask can redo whatever a lost one held."""
    require_extra("dask", "--scheduler")
    from distributed import Client, KilledWorker

    try:
        with closing(Client(address, set_as_default=False)) as client:
            if not client.nthreads():
                log.info(f"{address}: waiting for workers")
            extractor = client.submit(Extractor.restore, stored, device, pure=False)
            pending: deque[Any] = deque()
            for images in tasks:
                sent = images.detached()
                pending.append(client.submit(_encode_on_worker, extractor, sent, pure=False))
                while len(pending) > 2 * max(1, sum(client.nthreads().values())):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
    except (OSError, ValueError, ImportError, CancelledError, KilledWorker) as error:
        raise HybridNetError(
            f"{address}: the cluster failed ({error}); run the same command again to go on"
        ) from None
