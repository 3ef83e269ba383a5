"""What applying an extractor or a model reads: the file itself, and images or stores for it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.opening import limited
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.data.sources.base import DIGEST_BYTES
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.features.rows import batch_rows
from hybridnet_cli.learn.heads.model import Model
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.runtime.arrays import MATMUL_ROWS, Array
from hybridnet_cli.store import files
from hybridnet_cli.store.shards import Shard
from hybridnet_cli.store.stores import Store, require_extractor


@dataclass(frozen=True)
class ClassifyInput:
    """Images or rows of a store. Digests and features are computed only when asked for."""

    ids: list[str]
    labels: Array
    groups: Array | None
    grouped_by: tuple[str, ...]
    digests: Callable[[], Array]
    features: Callable[[Array], Array]
    batch: int
    shard: Shard | None = None
    images: Dataset | None = None  # None for a store


def read_extractor(extractor_file: files.File, device: str = "cpu") -> Extractor:
    return Extractor.restore(files.read_parameters(extractor_file, "extractor"), device)


def preprocessing_of(extractor_file: files.File) -> Preprocessing:
    return Preprocessing.restore(files.read_settings(extractor_file, "extractor"))


def read_model(file: files.File) -> Model:
    extractor, head, classes = files.read_model_parts(file)
    with files.reporting_damage(file.filename, "its header"):
        kind = files.read_header(file).settings["head"]
        return Model.restore(kind, head, extractor.settings, classes)


def training_digests(model: files.File) -> Array:
    """The digests of the images that a model was trained on. Version 1 does not keep them."""
    if "digests" not in model:
        return np.empty((0, DIGEST_BYTES), np.uint8)
    return files.read_array(model, "digests")


def image_input(extractor: Extractor, images: Dataset, shard: Shard | None = None) -> ClassifyInput:
    return ClassifyInput(
        images.ids(),
        images.labels,
        images.groups,
        images.grouped_by,
        cache(images.digests),
        lambda rows: extractor.transform(images[rows]),
        extractor.task_size(len(images)),
        shard,
        images,
    )


@contextmanager
def open_input(
    job: Job, paths: list[Path], model: files.File, screened: bool = False
) -> Iterator[ClassifyInput]:
    if not files.kind_of(paths[0]):
        images, shard = job.reading_as(preprocessing_of(model)).open_shard(paths, "test")
        extractor = read_extractor(model, job.context.device)
        images.require_scale(extractor.preprocessing, screened)
        yield image_input(extractor, images, shard)
        return
    with Store(paths, whole=len(paths) > 1) as store:
        wanted = files.extractor_fingerprint(model)
        require_extractor(store.name, store.extractor, model.filename, wanted)
        if "labels" in job.given:
            raise HybridNetError(
                f"{store.name}: a store has its own labels; give --labels to extract"
            )
        details = store.details()
        ids, labels, groups = details.ids, details.labels, job.groups_of(details)
        chosen = limited(labels, job.given.get("limit"), job.seed)
        if shard := job.shard((ids[row] for row in chosen), labels[chosen]):
            chosen = chosen[shard.rows(len(chosen))]
        elif len(paths) == 1:
            shard = Shard.of(store.headers[0])
        yield ClassifyInput(
            [ids[row] for row in chosen],
            labels[chosen],
            None if groups is None else groups[chosen],
            () if groups is None else details.grouped_by,
            lambda: details.digests[chosen],
            lambda rows: store.read(chosen[rows]),
            max(MATMUL_ROWS, batch_rows(store.layout)),
            shard,
        )
