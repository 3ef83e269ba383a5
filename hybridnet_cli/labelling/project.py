"""A folder that is being labelled. Every change is written to its table before it counts."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from threading import RLock
from typing import NamedTuple

from hybridnet_cli.data.opening import open_images
from hybridnet_cli.data.request import Request
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.labelling.edits import extend_random_sample
from hybridnet_cli.labelling.folder import Listing, Stamps, is_for_training, stamps_of
from hybridnet_cli.labelling.table import LabelFile, Labels
from hybridnet_cli.runtime.progress import steps_as_details

MAX_UNDO_STEPS = 1000


class Snapshot(NamedTuple):
    """The images and their labels at one moment. Neither changes afterwards."""

    listing: Listing
    labels: Labels


class UndoStep(NamedTuple):
    """What a change replaced."""

    description: str
    before: Labels  # with only the records that changed
    paths: list[str]  # of the images that the change was about


class Project:
    """The images of a folder with their labels. Any thread may read `current`, or change it."""

    def __init__(self, folder: Path, table_path: Path, request: Request, seed: int) -> None:
        """Read the folder. Until the table exists, `request` says where labels come from."""
        self.folder = folder
        self.table = LabelFile(table_path, request)
        self.unreadable: dict[str, str] = {}  # by path, why an image cannot be read
        self._request = replace(request, merges_splits=True, finds_groups=False)
        self._seed = seed
        self._lock = RLock()
        self._undo_steps: deque[UndoStep] = deque(maxlen=MAX_UNDO_STEPS)
        self._replaced_verdicts: dict[str, set[tuple[str, ...]]] = defaultdict(set)  # by path

        has_table = table_path.exists()
        listing = self._list_images(stamps_of(folder), reads_tables=not has_table)
        if has_table:
            labels = self._read_table(listing)
        else:
            labels = listing.first_labels(self._trusts_folders)
        self.current = Snapshot(listing, labels)

    @property
    def _trusts_folders(self) -> bool:
        settings = self._request.settings
        return bool(settings.class_level or settings.labels)

    def _list_images(self, stamps: Stamps, reads_tables: bool) -> Listing:
        request = self._request
        if not reads_tables:
            settings = replace(request.settings, labels=None, label_column="none")
            request = replace(request, settings=settings, wants_labels=False)
        with steps_as_details():
            return Listing(self.folder, open_images(self.folder, request), stamps, self._seed)

    def _read_table(self, listing: Listing) -> Labels:
        labels = self.table.read(listing.ids, listing.paths)
        if self.table.is_users_own and not labels.classes:  # It has only other columns.
            records = dict(labels.records)
            for path, first in listing.first_labels(self._trusts_folders).records.items():
                records[path] = records.get(path, first)._replace(label=first.label)
            labels = replace(labels, records=records)
        return listing.update(labels)

    # Changes by other programs.

    def refresh(self) -> None:
        """Take in any files that have been added, changed or removed, and any edit of the table."""
        self._require_folder()
        stamps = stamps_of(self.folder)
        if stamps != self.current.listing.stamps:
            listing = self._list_images(stamps, reads_tables=False)
            with self._lock:
                self._reload_if_edited()
                old_stamps = self.current.listing.stamps
                self.unreadable = {
                    path: reason
                    for path, reason in self.unreadable.copy().items()
                    if path in listing.index_of and stamps.get(path) == old_stamps.get(path)
                }
                labels = listing.update(self.current.labels)
                if not self.current.labels.records.keys() <= labels.records.keys():
                    self._undo_steps.clear()  # They name images by paths that are gone.
                self.current = Snapshot(listing, labels)
        with self._lock:
            self._reload_if_edited()

    def add_checksums(self, checksums: Mapping[str, str]) -> None:
        """Add a checksum to each label that lacks one, so that it follows a file that moves."""
        with self._lock:
            self._require_folder()
            self._reload_if_edited()
            labels = self.current.labels
            completed = {
                path: record._replace(checksum=checksums[path])
                for path, record in labels.records.items()
                if record.label and not record.checksum and checksums.get(path)
            }
            if not completed:
                return
            labels = replace(labels, records=labels.records | completed)
            if self.table.path.exists() and not self.table.is_users_own:
                self.table.write(labels)
            self.current = self.current._replace(labels=labels)

    def _reload_if_edited(self) -> None:
        if self.table.has_changed():
            listing = self.current.listing
            edited = self._read_table(listing)
            merged = self._with_newer_labels(edited)
            if merged is not edited:
                self.table.write(merged)
            self.current = Snapshot(listing, merged)
            self._undo_steps.clear()

    def _with_newer_labels(self, edited: Labels) -> Labels:
        """Restore the labels that were given while a spreadsheet had an older table open."""
        ours = self.current.labels.records
        restored = {
            path: ours[path]._replace(other_cells=record.other_cells)
            for path, record in edited.records.items()
            if path in ours
            and record.verdict != ours[path].verdict
            and record.verdict in self._replaced_verdicts.get(path, ())
        }
        if not restored:
            return edited
        return replace(edited, records=edited.records | restored).with_all_classes()

    def _require_folder(self) -> None:
        for folder in self.folder, self.table.path.parent:
            if not os.path.isdir(folder):
                raise HybridNetError(
                    f"{folder} has been moved or renamed. The labels so far are safe. To go on, "
                    "run the command again with the new name."
                )

    # Changes by the user.

    def change(
        self, description: str, edit: Callable[[Labels], Labels], paths: Iterable[str] = ()
    ) -> None:
        """Apply an edit that can be undone. `paths` name the images that it is about."""
        paths = list(paths)
        with self._lock:
            self._require_folder()
            self._reload_if_edited()
            listing, old = self.current
            for path in paths:
                if path not in listing.index_of:
                    raise HybridNetError(f"{path} is no longer in the folder.")

            new = extend_random_sample(edit(old), self.sampling_order(self.current))
            self._write(new)
            changed = {
                path: record
                for path, record in old.records.items()
                if new.records[path] is not record
            }
            self._undo_steps.append(UndoStep(description, replace(old, records=changed), paths))

    def undo(self) -> UndoStep:
        """Take back the last change, and return it."""
        with self._lock:
            self._require_folder()
            self._reload_if_edited()
            if not self._undo_steps:
                raise HybridNetError("There is nothing to undo.")
            step = self._undo_steps[-1]
            records = self.current.labels.records | step.before.records
            self._write(replace(step.before, records=records).with_all_classes())
            return self._undo_steps.pop()

    @property
    def can_undo(self) -> bool:
        """Whether there is a change to take back."""
        return bool(self._undo_steps)

    def write_table(self) -> Snapshot:
        """Write the table even if nothing has changed, and return what it says."""
        with self._lock:
            self._require_folder()
            self._reload_if_edited()
            self._write(self.current.labels)
            return self.current

    def _write(self, labels: Labels) -> None:
        self.table.write(labels)
        for path, record in self.current.labels.records.items():
            if labels.records[path] is not record:
                self._replaced_verdicts[path].add(record.verdict)
        self.current = self.current._replace(labels=labels)

    def sampling_order(self, snapshot: Snapshot) -> Iterable[str]:
        """Yield the images from which the random sample is drawn, in the order of drawing."""
        listing, labels = snapshot
        for path in listing.random_order:
            if path not in self.unreadable and is_for_training(labels.records[path]):
                yield path
