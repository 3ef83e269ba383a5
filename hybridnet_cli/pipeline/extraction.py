"""Writing the features of images to a store.

The images are taken a stretch at a time. Rows that an old store or a part already has are copied;
the rest are computed, in threads or on a Dask cluster, and kept in parts until the store is whole.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from math import ceil
from pathlib import Path

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.features.rows import BUNDLE, Features, batch_rows
from hybridnet_cli.features.views import Layout
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.pipeline.workers import encode_all
from hybridnet_cli.runtime.arrays import MATMUL_ROWS, Array, Parameters, batches, rows_within
from hybridnet_cli.runtime.progress import progress, report_step
from hybridnet_cli.runtime.threads import map_rows, thread_count
from hybridnet_cli.store import chunks, fingerprints
from hybridnet_cli.store.shards import Shard
from hybridnet_cli.store.stores import RowDetails, write_store
from hybridnet_cli.store.unfinished import Parts, unfinished_work

PART_BYTES, MOST_PART_ROWS = 2**27, 960  # A part's features before compression, and its rows.


def write_features(
    job: Job,
    images: Dataset,
    extractor: Parameters,
    out: Path,
    shard: Shard | None = None,
    features: Callable[[], Features] | None = None,
) -> Path:
    """Write the store, unless it is up to date. `features` gives its rows, if they are at hand."""
    layout = Layout.restore(extractor.settings["layout"])
    fingerprint = fingerprints.of_parameters(extractor)
    images.require_scale(Preprocessing.restore(extractor.settings))
    details = RowDetails.of(images)
    header = details.header(fingerprint, layout, shard)
    if not job.outputs.must_write_store(out, header, details):
        return out
    if features:
        write_store(out, header, details, _encoded(features()), extractor)
    else:
        most = rows_within(PART_BYTES, layout.row_bytes, MOST_PART_ROWS)
        if not (size := job.given.get("part_size")):
            size = Extractor.restore(extractor).task_size(len(images), most)
        stores = [] if job.given.get("force") else [out]
        carried = None if shard and shard.index else extractor  # Of shards, only the first has it.
        with unfinished_work(out, "part") as folder:
            parts = Parts(folder, stores, fingerprint, layout, size)
            with closing(_rows(job, images, details.digests, extractor, parts)) as rows:
                write_store(out, header, details, rows, carried)
    report_step(f"wrote {out}: {len(images):,} images, {layout.size:,} features each")
    return out


def _encoded(features: Features) -> Iterator[bytes]:
    encode, batch = chunks.Compressor(), batch_rows(features.layout)
    encode(features.read(np.arange(1)))  # It fits its code to these, whatever the threads do.
    for _, rows in map_rows(lambda r: encode(features.read(r)), len(features), batch, "writing"):
        yield from rows


def _rows(
    job: Job, images: Dataset, digests: Array, extractor: Parameters, parts: Parts
) -> Generator[bytes]:
    """Each image's encoded row, in order: recalled from `parts`, or else computed."""
    # Real values are rounded by their place in a product, which must not depend on the threads.
    step = MATMUL_ROWS if parts.layout.dtype == "float32" else BUNDLE
    most = parts.size - parts.size % step or parts.size
    even = step * ceil(len(images) / (3 * thread_count() * step))  # Then no thread idles long.
    stretches = batches(len(images), min(most, even or 1))
    waiting: deque[tuple[dict[int, bytes], Array]] = deque()

    def tasks() -> Iterator[Dataset]:
        for stretch in stretches:
            known = parts.recall(digests[stretch])
            waiting.append((known, np.delete(np.arange(stretch.stop - stretch.start), list(known))))
            yield images[stretch][waiting[-1][1]]

    reused = 0
    with (
        progress("extracting", len(images)) as advance,
        closing(encode_all(tasks(), extractor, job.given)) as results,
    ):
        for stretch, computed in zip(stretches, results, strict=True):
            rows, missing = waiting.popleft()
            reused += len(rows)
            if stretch.stop < len(images):  # After the last, the store itself is written.
                parts.keep(digests[stretch][missing], computed)
            rows.update(zip(missing.tolist(), computed, strict=True))
            yield from (rows[place] for place in range(len(rows)))
            advance(len(rows))
    if reused:
        new = len(images) - reused
        report_step(f"reused the features of {reused:,} images, and computed {new:,}")
