"""extract: images and an extractor to a feature store.

The images are taken a stretch at a time. Rows that an old store or a part already has are copied;
the rest are computed, in threads or on a Dask cluster, and kept in parts until the store is whole.
"""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Unpack

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.features.rows import BUNDLE
from hybridnet_cli.features.views import Layout
from hybridnet_cli.pipeline.inputs import checked_against
from hybridnet_cli.pipeline.job import Job, started
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.runtime.arrays import MATMUL_ROWS, Array, Parameters, rows_within
from hybridnet_cli.runtime.progress import progress, report_step
from hybridnet_cli.runtime.threads import even_batches
from hybridnet_cli.settings.keywords import ExtractKeywords, PathLike, Paths
from hybridnet_cli.store import files
from hybridnet_cli.store.shards import Shard
from hybridnet_cli.store.stores import RowDetails, write_store
from hybridnet_cli.store.unfinished import Parts, parts_of

PART_BYTES, MOST_PART_ROWS = 2**27, 960  # A part's features before compression, and its rows.


def extract(
    images: Paths, filters: PathLike, out: PathLike, **settings: Unpack[ExtractKeywords]
) -> Path:
    """Write the features of images to a store. `filters` is any file that carries an extractor."""
    with started("extract", settings) as job:
        found, shard = job.open_shard(images)
        return write_features(job, found, Path(filters), output_path(out, images, filters), shard)


def write_features(
    job: Job, images: Dataset, filters: Path, out: Path, shard: Shard | None = None
) -> Path:
    with files.open_with_extractor(filters) as extractor_file:
        stored = files.read_parameters(extractor_file, "extractor")
        settings = stored.settings
        layout, extractor = (
            Layout.restore(settings["layout"]),
            files.extractor_fingerprint(extractor_file),
        )
        images = checked_against(extractor_file, Preprocessing.restore(settings), images)
        details = RowDetails(
            images.ids(), images.labels, images.digests(), images.skipped, images.groups
        )
        header = details.header(extractor, layout, shard)

        if job.outputs.must_write_store(out, header, details):
            size = job.given.get("part_size") or _part_size(stored, len(images))
            stores = [] if job.given.get("force") else [out]
            with (
                parts_of(out, stores, extractor, layout, size) as parts,
                closing(_rows(job, images, details.digests, stored, parts)) as rows,
            ):
                write_store(out, header, details, rows, None if shard and shard.index else stored)
            report_step(f"wrote {out}: {len(images):,} images, {layout.size:,} features each")
    return out


def _part_size(stored: Parameters, count: int) -> int:
    extractor = Extractor.restore(stored)
    most = rows_within(PART_BYTES, extractor.layout.row_bytes, MOST_PART_ROWS)
    return extractor.task_size(count, most)


def _rows(
    job: Job, images: Dataset, digests: Array, extractor: Parameters, parts: Parts
) -> Generator[bytes]:
    from hybridnet_cli.pipeline import workers

    # Real values are rounded by their place in a product, which must not depend on the threads.
    step = MATMUL_ROWS if parts.layout.dtype == "float32" else BUNDLE
    stretches = even_batches(len(images), parts.size - parts.size % step or parts.size, step)
    waiting: deque[tuple[dict[int, bytes], Array]] = deque()

    def tasks() -> Iterator[Dataset]:
        for stretch in stretches:
            known = parts.recall(digests[stretch])
            waiting.append((known, np.delete(np.arange(stretch.stop - stretch.start), list(known))))
            yield images[stretch][waiting[-1][1]]

    reused = 0
    with (
        progress("extracting", len(images)) as advance,
        closing(workers.encode_all(tasks(), extractor, job.given)) as results,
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
        report_step(
            f"reused the features of {reused:,} images, and computed {len(images) - reused:,}"
        )
