"""A work folder's record of the training images, by which new images of their groups are known.

A model names no file and no group, so that it can be handed on. This file stays behind.
"""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from hybridnet_cli.data import fingerprints
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.paths import relative_path
from hybridnet_cli.settings.sources import GroupSettings
from hybridnet_cli.store import files
from hybridnet_cli.store.writing import Content, label_contents, write_file


@dataclass(frozen=True)
class TrainingGroups:
    """All that the training images were grouped by."""

    samples: Samples
    columns: dict[str, Array]  # by title, those that gave groups
    settings: GroupSettings
    start_folder: str  # where relative ids start from, itself relative to the work folder

    @classmethod
    def of(cls, images: Dataset, settings: GroupSettings, work_folder: Path) -> Self:
        """Record the training images of a run."""
        readers = images.columns.parsed
        columns = {title: readers[title]() for title in images.grouped_by if title in readers}
        return cls(images, columns, settings, relative_path(os.curdir, work_folder))

    @property
    def header(self) -> files.Header:
        """The header of its file. A model of the same images has the same parent `images`."""
        settings = {
            "groups": self.settings.groups,
            "group_pattern": self.settings.group_pattern,
            "start_folder": self.start_folder,
        }
        fingerprint = fingerprints.fingerprint([self.samples.ids(), self._column_lists()], {})
        parents = {"images": self.samples.ungrouped_fingerprint()}
        return files.Header("groups", settings, parents, fingerprint)

    def _column_lists(self) -> dict[str, list[str]]:
        return {title: cells.tolist() for title, cells in self.columns.items()}

    def save(self, path: Path) -> None:
        """Write it to a file. It replaces whatever is there."""
        contents: dict[str, Content | None] = {
            "ids": self.samples.ids(),
            "digests": self.samples.digests(),
            "thumbnails": self.samples.known_thumbnails,
            "columns": [json.dumps(self._column_lists())],
        }
        write_file(path, self.header, contents | label_contents(self.samples.labels))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read it from a file."""
        with files.open_file(path, "groups") as file, files.reporting_damage(path):
            settings = files.read_header(file).settings
            ids = np.array(files.read_strings(file, "ids"), object)
            samples = Samples(
                name=str(path),
                labels=files.read_labels(file, len(ids)),
                known_ids=ids,
                known_digests=files.read_array(file, "digests"),
            )
            if "thumbnails" in file:
                samples = replace(samples, known_thumbnails=files.read_array(file, "thumbnails"))
            lists = json.loads(files.read_strings(file, "columns")[0])
        columns = {title: np.array(cells, object) for title, cells in lists.items()}
        return cls(samples, columns, GroupSettings.pick(settings), settings["start_folder"])
