"""Opening the images, or the feature stores, that a command is given."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.grouping import BY_PATTERN
from hybridnet_cli.data.groups import groups_by_pattern
from hybridnet_cli.data.naming import is_image
from hybridnet_cli.data.opening import arriving_images, indices_within_limit, open_images, path_list
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.features.extractor import Extractor, FeatureTable
from hybridnet_cli.settings.fields import Paths
from hybridnet_cli.settings.images import DEFAULT_PLANE
from hybridnet_cli.settings.sources import GroupSettings
from hybridnet_cli.settings.tasks import CLASSES
from hybridnet_cli.store import files
from hybridnet_cli.store.atomic import parts_folder
from hybridnet_cli.store.shards import Shard
from hybridnet_cli.store.stores import Store, require_extractor


class OpenedFeatures(NamedTuple):
    """Samples with their features, and which shard of a larger set they are, if any."""

    table: FeatureTable
    shard: Shard | None


@dataclass(frozen=True)
class Reader(Request):
    """Opens paths in the way that the user's settings ask."""

    seed: int = 0  # of the sample that --limit takes
    scale: float | None = None
    plane: str = DEFAULT_PLANE
    shard: tuple[int, int] | None = None  # which of how many shares to read

    # Variants of this reader.

    def with_settings(self, **changes: Any) -> Self:
        """Return this reader with some of its source settings changed."""
        return replace(self, settings=replace(self.settings, **changes))

    def for_other_images(self) -> Self:
        """Return this reader without the settings that describe only the command's main images."""
        return self.with_settings(labels=None, limit=None, split=None)

    def for_labels(self, kind: str) -> Self:
        """Return a reader of the labels of test images, for a model of this kind of label."""
        if kind == CLASSES and not self.settings.task:
            return self  # It must still notice a table that has several labels in a cell.
        return self.with_settings(task=kind)

    def without_groups(self) -> Self:
        """Return a reader that does not look for groups."""
        return replace(self, finds_groups=False)

    def as_in_training(self, preprocessing: Preprocessing) -> Self:
        """Return a reader that flattens stacks and joins channels as was done in training."""
        return replace(self, plane=preprocessing.plane, channel_files=preprocessing.channel_files)

    # Opening.

    def open(self, paths: Paths, default_split: str | None = None) -> Dataset:
        """List the images. Of a source with several splits, `default_split` is read."""
        return self.open_shard(paths, default_split)[0]

    def open_shard(
        self, paths: Paths, default_split: str | None = None
    ) -> tuple[Dataset, Shard | None]:
        """As `open`, but also say which shard the images are, if any. A shard may be empty."""
        for path in path_list(paths):
            kind = None if is_image(path.name) else files.kind_of(path)
            if kind:
                raise HybridNetError(f"{path}: this is {files.KINDS[kind]}; expected images")
        images = open_images(paths, replace(self, default_split=default_split), self.seed)
        images = replace(images, scale=self.scale, plane=self.plane)

        shard = None
        if self.shard:
            shard = Shard.for_listing(*self.shard, images.each_id(), images.labels)
            images = images[shard.span(len(images))]
        return self.without_unreadable(images), shard

    def without_unreadable(self, images: Dataset) -> Dataset:
        """Leave out the images that cannot be read, if --on-error asks for that."""
        if self.settings.on_error == "skip":
            images = images.readable()
        if not len(images) and not self.shard:
            raise HybridNetError(f"{images.name}: none of its images can be read")
        return images

    def arriving(self) -> Iterator[Dataset]:
        """Yield the images that standard input names, as they arrive. Some may be unreadable."""
        for images in arriving_images(self):
            yield replace(images, scale=self.scale, plane=self.plane)

    @contextmanager
    def open_features(
        self, paths: list[Path], extractor: Extractor, extractor_name: str
    ) -> Iterator[OpenedFeatures]:
        """Open images, or stores that this extractor made, as a table of features."""
        if not files.kind_of(paths[0]):
            images, shard = self.as_in_training(extractor.preprocessing).open_shard(paths, "test")
            yield OpenedFeatures(FeatureTable.of_images(images, extractor), shard)
            return

        with Store(paths, complete=len(paths) > 1) as store:
            require_extractor(store.name, store.extractor, extractor_name, extractor.fingerprint)
            if self.settings.labels:
                raise HybridNetError(
                    f"{store.name}: a store has its own labels; give --labels to extract"
                )
            table = FeatureTable.of_features(regrouped(store.samples(), self.settings), store)
            table = table[
                indices_within_limit(table.samples.labels, self.settings.limit, self.seed)
            ]
            shard = Shard.of(store.headers[0]) if len(paths) == 1 else None
            if self.shard:
                shard = Shard.for_listing(*self.shard, table.samples.ids(), table.samples.labels)
                table = table[np.arange(len(table))[shard.span(len(table))]]
            yield OpenedFeatures(table, shard)


def regrouped(samples: Samples, settings: GroupSettings) -> Samples:
    """Give the samples of a file the groups that the settings ask for: by default, their own."""
    if settings.ignores_groups:
        return replace(samples, groups=None, grouped_by=())
    if settings.group_pattern:
        groups = groups_by_pattern(samples.ids(), settings.group_pattern)
        return replace(samples, groups=groups, grouped_by=(BY_PATTERN,))
    if settings.groups and settings.groups.lower() not in map(str.lower, samples.grouped_by):
        raise HybridNetError(
            f"{samples.name}: it keeps no groups by {settings.groups!r}; give --groups to extract "
            "or classify, or leave it out here to use any groups that the file keeps"
        )
    return samples if samples.groups is not None else replace(samples, grouped_by=())


def finished_paths(paths: Paths) -> list[Path]:
    """As `path_list`, but a file that is still being made gets an error of its own."""
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if not path.exists() and parts_folder(path).exists():
            raise HybridNetError(f"{path}: it is unfinished; run its command again to finish it")
    return path_list(paths)
