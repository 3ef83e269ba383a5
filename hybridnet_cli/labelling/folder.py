"""The images of the folder that is being labelled, and how their records follow them."""

import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import TypeAlias

import numpy as np

from hybridnet_cli.data.codecs.checks import UnreadableImage
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.listing import is_hidden, walk
from hybridnet_cli.data.naming import TABLE_SUFFIXES, are_identifiers, as_text, names_good_parts
from hybridnet_cli.data.tables.app_format import NO, path_key, with_new_images_labelled
from hybridnet_cli.data.tables.columns import SPLIT_COLUMN
from hybridnet_cli.labelling.table import Labels, Record, users_columns
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.paths import join_path

# By its relative path, a text that changes whenever a file is written.
Stamps: TypeAlias = dict[str, str]

CHECKSUM_DIGITS = 12
TRAINING_SPLITS = "", "train"


def stamps_of(folder: Path) -> Stamps:
    """Look at every file below a folder that could be an image."""
    stamps = {}
    for name in walk(str(folder)):
        if not is_hidden(os.path.basename(name)) and not name.lower().endswith(TABLE_SUFFIXES):
            with suppress(OSError):  # It has just been deleted, or is a broken link.
                status = os.stat(os.path.join(folder, name))
                stamps[path_key(as_text(name))] = f"{status.st_mtime_ns:x}-{status.st_size:x}"
    return stamps


class Listing:
    """The images that were in a folder at one moment. Each goes by its relative path."""

    def __init__(self, folder: Path, images: Dataset, stamps: Stamps, seed: int) -> None:
        """`images` have the labels that their folders, or another table, give them."""
        self.images = images
        self.stamps = stamps
        self._seed = seed
        self.ids = images.ids()
        prefix = as_text(join_path(folder, ""))
        self.paths = [path_key(image_id.removeprefix(prefix)) for image_id in self.ids]
        self.index_of = {path: index for index, path in enumerate(self.paths)}

    @cached_property
    def random_order(self) -> list[str]:
        """All the paths, shuffled. Adding images does not change the order of the others."""
        return sorted(self.paths, key=lambda path: sha256(f"{self._seed} {path}".encode()).digest())

    def select(self, paths: list[str]) -> Dataset:
        """Return the images with these paths."""
        return self.images[np.array([self.index_of[path] for path in paths], int)]

    def checksum(self, path: str) -> str:
        """Return a short hash of an image's file, or the empty string if it cannot be read."""
        index = self.index_of[path]
        source = self.images.sources[self.images.source_numbers[index]]
        with suppress(UnreadableImage):
            [digest] = source.digests(self.images.source_indices[[index]])
            return f"sha256:{digest.hex()[:CHECKSUM_DIGITS]}"
        return ""

    def first_labels(self, trusts_folders: bool) -> Labels:
        """Return the labels and columns that the images have before the app has a table."""
        labels = self.images.labels
        if not trusts_folders and not self._has_classes():
            labels = np.full(len(labels), "", object)
        titles = tuple(users_columns(self.images.columns))
        records = self._new_records(labels, titles, np.arange(len(labels)))
        for index in np.flatnonzero(~self.images.is_fair_to_score & (labels != "")):
            records[self.paths[index]] = records[self.paths[index]]._replace(random_sample=NO)
        return Labels(records, titles).with_all_classes()

    def _has_classes(self) -> bool:
        """Tell whether its labels are classes, and not one wrapper or folders such as `day3`."""
        names = set(self.images.labels) - {""}
        if self.images.sources[0].has_table_labels:
            return True
        if len(names) == 1:
            return names_good_parts(min(names)) or "" in self.images.labels
        return not are_identifiers(names)

    def update(self, labels: Labels) -> Labels:
        """Give every image a record, and drop those of missing images that say nothing."""
        records = self._after_moves(labels)
        is_listed = np.array([path in records for path in self.paths], bool)
        known = np.array([records.get(path, Record()).label for path in self.paths], object)
        new_labels = with_new_images_labelled(known, is_listed, self.images.labels)
        records |= self._new_records(new_labels, labels.other_titles, np.flatnonzero(~is_listed))
        missing = {
            path: record
            for path, record in records.items()
            if path not in self.index_of and _is_worth_keeping(path, record)
        }
        present = {path: records[path] for path in self.paths}
        return replace(labels, records=present | missing).with_all_classes()

    def _new_records(
        self, labels: Array, titles: tuple[str, ...], indices: Array
    ) -> dict[str, Record]:
        columns = users_columns(self.images.columns) if titles and len(indices) else {}
        records = {}
        for index in indices:
            cells = {title: columns[title][index] for title in titles if title in columns}
            if SPLIT_COLUMN in titles and not cells.get(SPLIT_COLUMN):
                cells[SPLIT_COLUMN] = "train"  # Otherwise `run` would pass over the image.
            records[self.paths[index]] = Record(labels[index], other_cells=cells)
        return records

    def _after_moves(self, labels: Labels) -> dict[str, Record]:
        """Let each record follow its file to another name or subfolder, by its checksum."""
        records = dict(labels.records)
        lost_by_checksum = defaultdict(list)
        for path, record in records.items():
            if record.checksum and path not in self.index_of:
                lost_by_checksum[record.checksum].append(path)
        if not lost_by_checksum:
            return records

        # A file that was copied before its original was deleted already has a blank record.
        lost_names = {
            os.path.basename(path) for paths in lost_by_checksum.values() for path in paths
        }
        read_splits = self.images.columns.parsed.get(SPLIT_COLUMN)
        splits = read_splits() if read_splits else [""] * len(self.paths)
        for path, folder_label, split in zip(self.paths, self.images.labels, splits, strict=True):
            if path in records and (
                records[path].label or os.path.basename(path) not in lost_names
            ):
                continue
            lost = lost_by_checksum.get(self.checksum(path))
            if not lost:
                continue
            old_path = lost.pop(0)
            record = records.pop(old_path)
            if has_folders_label(old_path, record) and folder_label in labels.classes:
                record = record._replace(label=folder_label)  # It was moved to correct its label.
            if split:
                record = record._replace(other_cells={**record.other_cells, SPLIT_COLUMN: split})
            records[path] = record
        return records


def is_for_training(record: Record) -> bool:
    """Tell whether an image is in no held-out split."""
    return record.other_cells.get(SPLIT_COLUMN, "") in TRAINING_SPLITS


def has_folders_label(path: str, record: Record) -> bool:
    """Tell whether an image's label is only the name of a folder that it is in."""
    return not record.labelled_by and record.label in path.split("/")[:-1]


def _is_worth_keeping(path: str, record: Record) -> bool:
    """Tell whether the record of a missing image says more than its path did."""
    has_own_label = record.label and not has_folders_label(path, record)
    has_cells = any(cell for title, cell in record.other_cells.items() if title != SPLIT_COLUMN)
    return bool(has_own_label or has_cells)
