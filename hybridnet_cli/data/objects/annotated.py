"""Folders and archives of images in which the objects are marked."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np

from hybridnet_cli.data import fingerprints
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.grouping import with_named_groups
from hybridnet_cli.data.groups import Columns
from hybridnet_cli.data.listing import open_binary
from hybridnet_cli.data.naming import as_text, split_named, split_of_table
from hybridnet_cli.data.objects.annotations import (
    SUFFIXES,
    ImagesByStem,
    boxes_in,
    folders_of,
    match_annotations,
    read_annotations,
)
from hybridnet_cli.data.objects.boxes import Boxes
from hybridnet_cli.data.objects.formats import (
    YAML_SUFFIXES,
    Annotation,
    YoloProject,
    is_project_file,
)
from hybridnet_cli.data.objects.pixels import WholeImage
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.channels import ImageFiles
from hybridnet_cli.data.sources.folders import Tree, is_tree
from hybridnet_cli.data.tables.names import encode_labels, unify_spelling
from hybridnet_cli.data.tables.rows import Table
from hybridnet_cli.data.tables.tags import as_tag_list
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.threads import map_batches
from hybridnet_cli.settings.fields import Size
from hybridnet_cli.settings.tasks import TAGS

# The lists of images for each split. A later one overrules an earlier one.
SPLIT_LISTS = "trainval.txt", "train.txt", "val.txt", "valid.txt", "test.txt"
MAX_PROJECT_DEPTH = 2  # as in `set/labels/val` below `set/data.yaml`
OTHER_VOC_CHALLENGES = {"Action", "Layout", "Segmentation"}  # Each has lists of its own.


@dataclass(frozen=True)
class AnnotatedImages:
    """Images with the boxes of their objects.

    Each image's label lists the classes that are in it as tags, so that splits can balance them.
    """

    images: Dataset
    boxes_by_id: Mapping[str, Boxes]
    sizes_by_id: Mapping[str, Size]

    @classmethod
    def of(cls, images: Dataset, annotations: Mapping[str, Annotation]) -> Self:
        """Decode each image once, to fit its boxes to it."""

        def fit(indices: np.ndarray) -> tuple[Boxes, Size]:
            image = WholeImage.read(images, indices[0])
            return boxes_in(image, annotations[image.name]), image.size

        fitted = [result for _, result in map_batches(fit, len(images), 1, "reading boxes")]
        ids = images.ids()
        boxes, sizes = (dict(zip(ids, part, strict=True)) for part in zip(*fitted, strict=True))
        return cls(images.hashed(), boxes, sizes).spelt_as()

    def spelt_as(self, classes: Sequence[str] = ()) -> Self:
        """Give each class one spelling: that of `classes`, if it is among them."""
        written = np.concatenate([boxes.labels for boxes in self.boxes_by_id.values()])
        spelling = dict(zip(written, unify_spelling(written, classes), strict=True))
        boxes_by_id = {
            image: Boxes.of(boxes.corners, map(spelling.__getitem__, boxes.labels))
            for image, boxes in self.boxes_by_id.items()
        }
        labels = [as_tag_list(boxes_by_id[image].labels) for image in self.images.ids()]
        images = replace(self.images, labels=np.array(labels, object), label_kind=TAGS)
        return replace(self, images=images, boxes_by_id=boxes_by_id)

    def only(self, images: Dataset) -> Self:
        """Return these of the images."""
        return replace(self, images=images)

    def followed_by(self, other: Self) -> Self:
        """Join two sets into one."""
        return type(self)(
            self.images.followed_by(other.images),
            {**self.boxes_by_id, **other.boxes_by_id},
            {**self.sizes_by_id, **other.sizes_by_id},
        )

    @property
    def boxes(self) -> list[Boxes]:
        """The boxes of each image."""
        return [self.boxes_by_id[image] for image in self.images.ids()]

    @property
    def sizes(self) -> list[Size]:
        """The height and the width of each image."""
        return [self.sizes_by_id[image] for image in self.images.ids()]

    @property
    def all_boxes(self) -> Boxes:
        """The boxes of all the images together."""
        return Boxes.join(self.boxes)

    @property
    def classes(self) -> list[str]:
        """The distinct labels of the boxes, in natural order."""
        return encode_labels(self.all_boxes.labels)[1]

    def fingerprint(self) -> str:
        """Hash the images, their groups and their boxes."""
        boxes = self.all_boxes
        parts = [self.images.fingerprint(), list(map(len, self.boxes)), boxes.labels.tolist()]
        return fingerprints.fingerprint(parts, {"corners": boxes.corners})


class AnnotatedTree:
    """A folder or an archive with images and their annotations, of any splits."""

    def __init__(
        self, tree: Tree, files: list[Table], formats: dict[str, list[Annotation]], request: Request
    ) -> None:
        self._tree = tree
        self._request = request
        self._files = ImageFiles(str(tree.root), tree.examples(request), request, tree.opener)
        self._ids = list(map(as_text, self._files.paths))
        self._by_stem = ImagesByStem(self._ids)
        self.annotations = match_annotations(formats, self._by_stem)
        self._splits = self._find_splits(files)
        used_files = {annotation.file for annotation in self.annotations.values()}
        for found in formats.values():
            if not used_files.isdisjoint(annotation.file for annotation in found):
                self._note_strays(found)

    def _note_strays(self, annotations: list[Annotation]) -> None:
        strays = [
            one
            for one in annotations
            if not self._by_stem.nearest(one.file, one.image_names, one.split)
        ]
        if strays:
            note(
                f"{self._tree.root}: {len(strays):,} annotations are about images that are not "
                f"there, such as {os.path.basename(strays[0].image_names[0])} in {strays[0].file}"
            )

    @classmethod
    def find(cls, path: Path, request: Request, expects_objects: bool = False) -> Self | None:
        """Open a folder or an archive, if its files or those of --labels mark objects.

        Unless the caller expects objects, a single stray file is passed over. So are
        LabelMe's files that also label the whole image.
        """
        if not is_tree(path):
            return None
        tree = Tree.of(path, request)
        labels = request.settings.labels
        others = [as_text(name) for name in tree.paths if not name.lower().endswith(SUFFIXES)]
        if len(others) == len(tree.paths) and not labels:
            return None

        own_files = _files_of(tree, request)
        files = files_at(Path(labels), request) if labels else own_files
        project_files = own_files + project_files_above(path, request)
        formats = read_annotations(files, ImagesByStem(others), project_files)
        annotations = list(chain(*formats.values()))
        is_for_whole_images = any(annotation.labels_whole_image for annotation in annotations)
        if not annotations or (
            not expects_objects and (is_for_whole_images or len(annotations) == 1)
        ):
            return None
        return cls(tree, own_files + files if labels else files, formats, request)

    def _find_splits(self, files: list[Table]) -> list[str]:
        """Return each image's split: by the lists, by its annotation's name, or by its folders."""
        splits = {}
        for image in self._ids:
            folders = folders_of(os.path.relpath(image, self._tree.root))
            splits[image] = next(filter(None, map(split_named, reversed(folders))), "")
        for image, annotation in self.annotations.items():
            splits[image] = annotation.split or splits[image]

        split_by_list = {name: split_of_table(name) for name in SPLIT_LISTS}
        yaml_files = [file for file in files if file.path.lower().endswith(YAML_SUFFIXES)]
        for ending, split in YoloProject.among(yaml_files).split_paths.items():
            split_by_list[os.path.basename(ending).lower()] = split
            splits |= {image: split for image in self._ids if f"{ending}/" in f"/{image}"}

        lists = [(file, name) for name in split_by_list for file in files if _is_list(file, name)]
        for file, name in lists:
            split = split_by_list[name]
            with file.open_text() as text:
                matches = [self._by_stem.nearest(file.path, [line.strip()], split) for line in text]
            splits |= {image: split for image, _ in filter(None, matches)}

        named = {splits[image] for image in self.annotations} - {""}
        # Where no other split is named, or only those that are held out, the rest is for training.
        rest = "train" if named == {"train"} or (named and "train" not in named) else ""
        return [splits[image] or rest for image in self._ids]

    @property
    def splits(self) -> set[str]:
        """The splits that have annotated images."""
        pairs = zip(self._ids, self._splits, strict=True)
        return {split for image, split in pairs if split and image in self.annotations}

    def images(self, split: str) -> Dataset:
        """Return the annotated images of a split. Without a test split, `val` serves as that."""
        root = self._tree.root
        if split == "test" and "test" not in self.splits:
            split = "val"
        if len(self.splits) == 1:
            [split] = self.splits
        request = replace(self._request, settings=replace(self._request.settings, split=split))
        indices = request.indices_of_split(root, self._splits, self._ids)
        unmarked = [index for index in indices if self._ids[index] not in self.annotations]
        if unmarked:
            note(
                f"{root}: left out {len(unmarked):,} images that no annotation is about, such as "
                f"{self._ids[unmarked[0]]}. If an image has no objects, save an empty annotation. "
                "To label whole images by their folders instead, give --label-column none"
            )
        indices = sorted(set(indices) - set(unmarked))
        if not indices:
            raise HybridNetError(f"{root}: no image of that split has an annotation")

        source = self._files.source([self._files.paths[index] for index in indices])
        folders = np.array([os.path.dirname(self._ids[index]) for index in indices], object)
        if request.settings.groups_title == "folder":
            source.columns |= Columns({"folder": folders.copy})
        return Dataset.of([source])


def _is_list(file: Table, name: str) -> bool:
    is_of_detection = OTHER_VOC_CHALLENGES.isdisjoint(folders_of(file.path)[-1:])
    return os.path.basename(file.path).lower() == name and is_of_detection


def files_at(path: Path, request: Request) -> list[Table]:
    """Return the files in a folder or an archive, or else the one file at this path."""
    if not path.exists():
        raise HybridNetError(f"{path}: there is no such file or folder")
    if not is_tree(path):
        return [request.table(path, open_binary)]
    return _files_of(Tree.of(path, request), request)


def _files_of(tree: Tree, request: Request) -> list[Table]:
    return [request.table(name, tree.opener) for name in tree.paths]


def project_files_above(path: Path, request: Request) -> list[Table]:
    """Return the files that may name YOLO's classes, if this is one folder of a larger data set."""
    for folder in path.absolute().parents[:MAX_PROJECT_DEPTH]:
        with suppress(OSError):
            paths = [file for file in sorted(folder.iterdir()) if is_project_file(file.name)]
            if paths:
                return [request.table(file) for file in paths if file.is_file()]
    return []


def joined_images(trees: Sequence[AnnotatedTree], split: str, request: Request) -> Dataset:
    """Return the annotated images of several folders, with the groups that their names give."""
    parts = [tree.images(split) for tree in trees]
    images = Dataset.of(list(chain.from_iterable(part.sources for part in parts)))
    images = replace(images, label_kind=TAGS)
    return with_named_groups(images, request.settings) if request.finds_groups else images
