"""`merge` joins shards, or whole files, into one file."""

from collections.abc import Iterator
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

# Each thread reads this many images at a time. More take more memory.
BATCH_SIZE = 256


def merge(shards: Paths, out: PathLike, **settings: Unpack[MergeKeywords]) -> Path:
    """Join feature stores, or predictions files, into one. No shard of a set may be missing."""
    with started("merge", settings) as job:
        paths = finished_paths(shards)
        is_predictions = files.kind_of(paths[0]) == "predictions"
        path = output_path(out, paths)
        if is_predictions:
            _merge_predictions(job, paths, path)
        else:
            _merge_stores(job, paths, path)
        return path


def _merge_stores(job: Job, paths: list[Path], out: Path) -> None:
    with Store(paths) as store:
        samples = store.samples()
        header = store_header(samples, store.extractor, store.layout)
        if not job.outputs.must_write_store(out, header, samples):
            return
        extractor = files.read_parameters(store.first_file, "extractor")
        write_store(out, header, samples, _compressed_features(store), extractor)
        log.info(f"wrote {out}: {len(store):,} images from {len(paths):,} files")


def _compressed_features(store: Store) -> Iterator[list[bytes]]:
    for _, chunks in map_batches(store.read_compressed, len(store), BATCH_SIZE, "merging"):
        yield chunks


def _merge_predictions(job: Job, paths: list[Path], out: Path) -> None:
    predictions, samples, first_header = read_all_predictions(paths)
    settings = dict(first_header.settings)
    settings.pop("shard", None)
    settings.pop("grouped_by", None)
    settings["attention"] = bool(predictions.attention)
    header = predictions_header(first_header.parents["model"], samples, settings)
    if not job.outputs.must_write_predictions(out, header, samples):
        return
    write_predictions(out, header, predictions, samples.digests(), read_preprocessing(paths[0]))
    log.info(f"wrote {out}: {len(predictions.ids):,} predictions from {len(paths):,} files")
