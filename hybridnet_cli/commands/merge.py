"""merge: shards, or whole stores, to one file."""

from pathlib import Path
from typing import Unpack

from hybridnet_cli.commands.job import Job, started
from hybridnet_cli.pipeline.reading import finished_paths
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.runtime.threads import map_batches
from hybridnet_cli.settings.fields import PathLike, Paths
from hybridnet_cli.settings.keywords import MergeKeywords
from hybridnet_cli.store import files
from hybridnet_cli.store.outputs import output_path
from hybridnet_cli.store.predictions import (
    predictions_header,
    read_all_predictions,
    read_preprocessing,
    write_predictions,
)
from hybridnet_cli.store.stores import Store, store_header, write_store

BATCH = 256


def merge(shards: Paths, out: PathLike, **settings: Unpack[MergeKeywords]) -> Path:
    """Join feature stores, or predictions files. The shards of a set must all be there."""
    with started("merge", settings) as job:
        paths = finished_paths(shards)
        join = _merge_predictions if files.kind_of(paths[0]) == "predictions" else _merge_stores
        join(job, paths, path := output_path(out, paths))
        return path


def _merge_stores(job: Job, paths: list[Path], out: Path) -> None:
    with Store(paths) as store:
        samples = store.samples()
        header = store_header(samples, store.extractor, store.layout)
        if job.outputs.must_write_store(out, header, samples):
            read = map_batches(lambda rows: list(store.encoded(rows)), len(store), BATCH, "merging")
            rows = (chunk for _, chunks in read for chunk in chunks)
            extractor = files.read_parameters(store.first_file, "extractor")
            write_store(out, header, samples, rows, extractor)
            log.info(f"wrote {out}: {len(store):,} images from {len(paths):,} files")


def _merge_predictions(job: Job, paths: list[Path], out: Path) -> None:
    predictions, rows, first = read_all_predictions(paths)
    settings = {k: v for k, v in first.settings.items() if k not in ("shard", "grouped_by")}
    settings["attention"] = bool(predictions.attention)
    header = predictions_header(first.parents["model"], rows, settings)
    if job.outputs.must_write_predictions(out, header, rows):
        write_predictions(out, header, predictions, rows.digests(), read_preprocessing(paths[0]))
        log.info(f"wrote {out}: {len(predictions.ids):,} predictions from {len(paths):,} files")
