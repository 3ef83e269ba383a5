"""Writing the features of images to a store, in a way that can be stopped and resumed.

The images are taken a batch at a time. Features that an old store or a part already has are copied.
The rest are computed, in threads or on a Dask cluster. Parts record the progress of the writing.
"""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from math import ceil
from pathlib import Path

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.thumbnails import MAX_KEPT_THUMBNAILS
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.features.vectors import BUNDLE, Features, batch_size_for
from hybridnet_cli.features.views import Layout
from hybridnet_cli.runtime.arrays import MATMUL_ROWS, Array, batch_size_within, batches
from hybridnet_cli.runtime.progress import progress, report_step
from hybridnet_cli.runtime.threads import map_batches, thread_count
from hybridnet_cli.settings.general import ExtractSettings
from hybridnet_cli.store import chunks
from hybridnet_cli.store.outputs import Outputs
from hybridnet_cli.store.parts import PartWriter, ReusableFeatures
from hybridnet_cli.store.shards import Shard
from hybridnet_cli.store.stores import store_header, write_store
from hybridnet_cli.store.unfinished import unfinished_work
from hybridnet_cli.store.workers import compute_compressed_features

# The limits of a part: its features before compression, and its images. A stopped job loses up to
# one part of work, and smaller parts mean more files.
MAX_PART_BYTES = 2**27
MAX_PART_IMAGES = 960
# Each thread gets about this many batches, so that none is idle for long at the end.
BATCHES_PER_THREAD = 3
DEFAULTS = ExtractSettings()


def extract_to_store(
    outputs: Outputs,
    images: Dataset,
    extractor: Extractor,
    out: Path,
    shard: Shard | None = None,
    settings: ExtractSettings = DEFAULTS,
) -> None:
    """Compute the images' features and write them to a store, unless it is up to date."""
    images.require_scale(extractor.preprocessing)
    images = images.hashed()
    header = store_header(images, extractor.fingerprint, extractor.layout, shard)
    if not outputs.must_write_store(out, header, images):
        return

    # Shards differ in size by at most one image.
    smallest_total = (len(images) - 1) * (shard.count if shard else 1)
    if smallest_total < MAX_KEPT_THUMBNAILS:
        images = images.with_thumbnails()

    largest = batch_size_within(MAX_PART_BYTES, extractor.layout.row_bytes, MAX_PART_IMAGES)
    part_size = settings.part_size or extractor.task_size(len(images), largest)
    old_stores = [] if outputs.force else [out]
    is_later_shard = shard is not None and shard.index > 0
    stored_extractor = None if is_later_shard else extractor.parameters
    with unfinished_work(out, "part") as folder:
        reusable = ReusableFeatures(folder, old_stores, extractor.fingerprint, extractor.layout)
        parts = PartWriter(folder, images.digests(), extractor.fingerprint, part_size)
        rows = _reused_or_computed(images, extractor, reusable, part_size, settings.scheduler)
        with closing(rows):
            write_store(out, header, images, rows, stored_extractor, parts.record)
    _report(out, len(images), extractor)


def save_features(features: Features, images: Dataset, extractor: Extractor, out: Path) -> None:
    """Write features that have already been computed to a store. It replaces whatever is there."""
    header = store_header(images, extractor.fingerprint, extractor.layout)
    write_store(out, header, images.with_thumbnails(), _compressed(features), extractor.parameters)
    _report(out, len(images), extractor)


def _report(out: Path, count: int, extractor: Extractor) -> None:
    report_step(f"wrote {out}: {count:,} images, {extractor.layout.size:,} features each")


def _compressed(features: Features) -> Iterator[list[bytes]]:
    compress = chunks.Compressor()
    # It fits its code to the first features that it sees, which must not depend on the threads.
    compress(features.read(np.arange(1)))

    def compress_batch(indices: Array) -> list[bytes]:
        return compress(features.read(indices))

    for _, rows in map_batches(
        compress_batch, len(features), batch_size_for(features.layout), "writing"
    ):
        yield rows


def _reused_or_computed(
    images: Dataset,
    extractor: Extractor,
    reusable: ReusableFeatures,
    part_size: int,
    scheduler: str | None,
) -> Generator[list[bytes]]:
    """Yield the images' compressed features in order, a batch at a time."""
    digests = images.digests()
    spans = batches(len(images), _batch_size(len(images), extractor.layout, part_size))
    # For each batch that has been handed out: its reused rows, and the positions of the others.
    pending: deque[tuple[dict[int, bytes], Array]] = deque()

    def images_to_compute() -> Iterator[Dataset]:
        for span in spans:
            reused = reusable.recall(digests[span])
            missing = np.delete(np.arange(span.stop - span.start), list(reused))
            pending.append((reused, missing))
            yield images[span][missing]

    reused_count = 0
    with (
        progress("extracting", len(images)) as advance,
        closing(compute_compressed_features(images_to_compute(), extractor, scheduler)) as results,
    ):
        for computed in results:
            rows, missing = pending.popleft()
            reused_count += len(rows)
            rows.update(zip(missing.tolist(), computed, strict=True))
            yield [rows[position] for position in range(len(rows))]
            advance(len(rows))
    if reused_count:
        new_count = len(images) - reused_count
        report_step(f"reused the features of {reused_count:,} images, and computed {new_count:,}")


def _batch_size(count: int, layout: Layout, part_size: int) -> int:
    # A real value is rounded according to its place in a matrix product, and that must not depend
    # on the threads. So every batch starts at a multiple of `step`.
    step = MATMUL_ROWS if layout.dtype == "float32" else BUNDLE
    within_part = part_size - part_size % step or part_size
    even_share = step * ceil(count / (BATCHES_PER_THREAD * thread_count() * step))
    return min(within_part, even_share or 1)
