"""Grouping the images that `evaluate` scores, with the training images if those are on record."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from hybridnet_cli.data.codecs.checks import UnreadableImage
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.grouping import with_duplicates_grouped, with_named_groups
from hybridnet_cli.data.groups import Columns
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.data.sources.base import Source
from hybridnet_cli.data.sources.files import PSEUDONYM_START, FileSource
from hybridnet_cli.data.sources.manifests import make_opener
from hybridnet_cli.learn.model import Model
from hybridnet_cli.learn.protocol import find_groups
from hybridnet_cli.pipeline.reading import Reader
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.paths import with_slashes
from hybridnet_cli.settings.fields import Size
from hybridnet_cli.store import files
from hybridnet_cli.store.training_groups import TrainingGroups
from hybridnet_cli.store.workdir import GROUPS


def grouped_for_scoring(
    samples: Samples, model: Model, model_path: Path, reader: Reader
) -> tuple[Samples, Array]:
    """Group test images, and tell for each whether the model was trained on its group.

    That is known only for images that are given as such, to a model that is in its work folder.
    They are then grouped together with the training images, as `run --test` groups them.
    """
    if reader.settings.ignores_groups:
        return samples, np.zeros(len(samples), bool)

    path = model_path.with_name(GROUPS)
    record = TrainingGroups.load(path) if files.kind_of(path) == "groups" else None
    is_of_model = record and record.header.parents["images"] == model.training.parents.get("images")
    if not record or not is_of_model or not isinstance(samples, Dataset):
        return with_duplicates_grouped(samples), np.zeros(len(samples), bool)

    settings = reader.settings
    has_own_grouping = settings.groups or settings.group_pattern
    grouping = settings if has_own_grouping or record.settings.ignores_groups else record.settings
    train = _as_dataset(record, path.parent, reader, samples)
    if grouping.groups and not _has_column_in_both(grouping.groups, train, samples):
        note(
            f"{samples.name}: it and the training images do not both have groups by "
            f"{grouping.groups!r}, so images of a training group may be scored, which would make "
            "the result too good"
        )
        return with_duplicates_grouped(samples), np.zeros(len(samples), bool)
    if train.known_thumbnails is not None:
        train, test, *_ = find_groups(train, samples, model.task, grouping)
        assert test is not None
        return test, _share_a_group(test, train)

    both = with_named_groups(train.followed_by(samples), grouping, required=False)
    return with_duplicates_grouped(samples), _share_a_group(both[len(train) :], both[: len(train)])


def _has_column_in_both(title: str, train: Dataset, test: Dataset) -> bool:
    return all(title.lower() in map(str.lower, images.columns.parsed) for images in (train, test))


def _share_a_group(test: Samples, train: Samples) -> Array:
    if test.groups is None or train.groups is None:
        return np.zeros(len(test), bool)
    training_groups = set(train.groups) - {""}
    return np.array([group in training_groups for group in test.groups], bool)


class _RecordedSource(Source):
    """Training images of which only the names are at hand."""

    has_file_names = True

    def __init__(self, samples: Samples, columns: dict[str, Array]) -> None:
        self.name = samples.name
        self.labels = samples.labels
        self.columns = Columns({title: cells.copy for title, cells in columns.items()})
        self._ids = samples.ids()

    def id(self, index: int) -> str:
        return self._ids[index]

    def read(self, indices: Array, size: Size, plane: str) -> Iterator[Array]:
        raise UnreadableImage(self.id(indices[0]), "only its name is on record")

    def digests(self, indices: Array) -> list[bytes]:
        raise UnreadableImage(self.id(indices[0]), "only its name is on record")

    def detached(self, indices: Array) -> Source:
        raise UnreadableImage(self.id(indices[0]), "only its name is on record")


def _as_dataset(
    record: TrainingGroups, work_folder: Path, reader: Reader, test: Dataset
) -> Dataset:
    """Return the training images, whose columns are titled as those of the test images are."""
    samples = record.samples
    test_titles = {title.lower(): title for title in test.columns.parsed}
    columns = {
        test_titles.get(title.lower(), title): _with_current_pseudonyms(
            title, record, work_folder, reader
        )
        for title in record.columns
    }
    return replace(
        Dataset.of([_RecordedSource(samples, columns)]),
        label_kind=test.label_kind,
        known_digests=samples.known_digests,
        known_thumbnails=samples.known_thumbnails,
    )


def _with_current_pseudonyms(
    title: str, record: TrainingGroups, work_folder: Path, reader: Reader
) -> Array:
    """Return a column in which any DICOM patients have the names that this job gives them.

    No file keeps a value from a DICOM header, so one training file of each patient is read again.
    """
    cells = record.columns[title]
    ids = record.samples.ids()
    examples = {name: index for index, name in enumerate(cells) if name.startswith(PSEUDONYM_START)}
    if not examples:
        return cells

    start = work_folder / record.start_folder
    paths = [with_slashes(start / ids[index]) for index in examples.values()]
    source = FileSource(
        title, paths, reader.with_settings(groups=title), make_opener(paths, reader)
    )
    current = dict(zip(examples, source.columns.parsed[title](), strict=True))
    lost_count = list(current.values()).count("")
    if lost_count:
        note(
            f"the training files of {lost_count:,} patients have moved, so any new images of those "
            "patients are scored, which makes the result too good; use `run --test` instead"
        )
    return np.array([current.get(name, name) for name in cells], object)
