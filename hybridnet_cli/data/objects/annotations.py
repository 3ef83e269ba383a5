"""Finding the annotation of each image, and fitting its boxes to the image."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from hybridnet_cli.data.naming import as_text, is_image, split_named
from hybridnet_cli.data.objects.boxes import Boxes
from hybridnet_cli.data.objects.formats import (
    Annotation,
    YoloProject,
    looks_like_yolo,
    read_json,
    read_voc,
)
from hybridnet_cli.data.objects.pixels import WholeImage
from hybridnet_cli.data.tables.rows import Table
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.settings.fields import Size

SUFFIXES = ".json", ".xml", ".txt"
COCO = "COCO"
YOLO = "YOLO"
# Among so many of the texts that are named as images, YOLO's labels would show.
SNIFFED_TEXTS = 300
MIN_BOX_SIDE = 2  # A smaller box is a slip of the mouse.
# An image counts as a resized copy if its two sides have changed by factors that are this alike.
MAX_STRETCH = 1.02


def stem_of(name: str) -> str:
    """Return the name by which a file is matched: without folders, or the suffix of an image."""
    name = os.path.basename(as_text(name).replace("\\", "/")).casefold()
    return os.path.splitext(name)[0] if is_image(name) else name


def folders_of(path: str) -> list[str]:
    """Return the names of a path's folders, the outermost first."""
    return as_text(path).replace("\\", "/").split("/")[:-1]


class ImagesByStem:
    """Finds the images that a file means, where several folders may have images of one name."""

    def __init__(self, ids: Sequence[str]) -> None:
        self.ids = ids
        self._by_stem = defaultdict(list)
        image_counts = Counter[str]()  # by the name of a folder
        for image in ids:
            self._by_stem[stem_of(image)].append(image)
            image_counts.update(set(folders_of(image)))
        # The splits that have a folder. One that holds all the images divides nothing.
        self._splits = {split_named(name) for name, n in image_counts.items() if n < len(ids)}

    def __contains__(self, name: str) -> bool:
        return stem_of(name) in self._by_stem

    def nearest(self, file: str, names: Sequence[str], split: str = "") -> tuple[str, int] | None:
        """Return the image of the first of these names that has one, and how well its path fits."""
        name = next((name for name in names if name in self), None)
        if name is None:
            return None
        clues = _clues_in(file) | _clues_in(name) | {split, *map(os.path.basename, names)}
        fits = {
            image: len(clues & {*_clues_in(image), os.path.basename(image)})
            for image in self._by_stem[stem_of(name)]
            if not self._is_of_other_split(image, file, split)
        }
        if not fits:
            return None
        best, *others = sorted(fits, key=lambda image: -fits[image])
        if others and fits[others[0]] == fits[best]:
            raise HybridNetError(
                f"{file}: it could be about {best} or {others[0]}; give the images different names"
            )
        return best, fits[best]

    def _is_of_other_split(self, image: str, file: str, split: str) -> bool:
        """Tell whether an image lies in one split's folder, and a file is about another's."""
        own_folders = set(folders_of(image)) - set(folders_of(file))
        file_folders = set(folders_of(file)) - set(folders_of(image))
        image_splits = set(map(split_named, own_folders)) - {None}
        file_splits = ({split} if split else set(map(split_named, file_folders))) - {None}
        return bool(image_splits and file_splits & self._splits and not image_splits & file_splits)


def _clues_in(path: str) -> set[str]:
    folders = folders_of(path)
    return {*folders, *filter(None, map(split_named, folders))}


def read_annotations(
    files: Sequence[Table], images: ImagesByStem, project_files: Iterable[Table] = ()
) -> dict[str, list[Annotation]]:
    """Read the files of each format that marks any object, and return them by its name.

    `project_files` may name YOLO's classes, if none of `files` does.
    """

    def with_suffix(suffix: str) -> list[Table]:
        return [file for file in files if file.path.lower().endswith(suffix)]

    def read_all(read: Callable[[Table], list[Annotation]], suffix: str) -> list[Annotation]:
        return [annotation for file in with_suffix(suffix) for annotation in read(file)]

    from_json = read_all(read_json, ".json")
    formats = {
        COCO: [annotation for annotation in from_json if annotation.image_id is not None],
        "Pascal VOC": read_all(read_voc, ".xml"),
        "LabelMe": [annotation for annotation in from_json if annotation.image_id is None],
    }
    texts = [file for file in with_suffix(".txt") if os.path.splitext(file.path)[0] in images]
    if any(looks_like_yolo(texts[index]) for index in sample(len(texts), SNIFFED_TEXTS, 0)):
        project = YoloProject.among(files)
        if not project.names:
            project = YoloProject.among(list(project_files))
        formats[YOLO] = list(map(project.read, texts))
        if project.is_finished:
            formats[YOLO] += _without_objects(formats[YOLO], images)
    return {name: found for name, found in formats.items() if any(len(a.boxes) for a in found)}


def _without_objects(annotations: list[Annotation], images: ImagesByStem) -> list[Annotation]:
    """Annotate the images that lack a file, in the folders where others have one."""
    annotated = _by_image(annotations, images)
    folders = set(map(os.path.dirname, annotated))
    return [
        Annotation(image, (image,), Boxes.of([]))
        for image in images.ids
        if image not in annotated and os.path.dirname(image) in folders
    ]


def match_annotations(
    formats: dict[str, list[Annotation]], images: ImagesByStem
) -> dict[str, Annotation]:
    """Return the annotations by their images' ids, in the format that covers the most images."""
    matches = [_by_image(annotations, images) for annotations in formats.values()]
    best = max(matches, key=len)
    if not best:
        first = next(iter(formats.values()))[0]
        raise HybridNetError(
            f"{first.file}: none of the images that it is about are here, such as "
            f"{os.path.basename(first.image_names[0])}"
        )
    if sum(map(bool, matches)) > 1:
        example = next(iter(best.values())).file
        note(f"the boxes are in several formats, and only the files like {example} are used")
    return best


def _by_image(annotations: list[Annotation], images: ImagesByStem) -> dict[str, Annotation]:
    chosen: dict[str, Annotation] = {}
    fits: dict[str, int] = {}
    for annotation in annotations:
        match = images.nearest(annotation.file, annotation.image_names, annotation.split)
        if not match:
            continue
        image, fit = match
        rival = chosen.get(image)
        if rival and fits[image] == fit:
            annotation = _merged(rival, annotation, image)
        if fit >= fits.get(image, 0):
            chosen[image] = annotation
            fits[image] = fit
    return chosen


def _merged(first: Annotation, second: Annotation, image: str) -> Annotation:
    """Join two annotations of one image, as from the file of a whole set and that of a split."""
    if not np.array_equal(first.boxes.corners, second.boxes.corners):
        raise HybridNetError(
            f"{second.file}: it and {first.file} give {image} different boxes; keep only one"
        )
    splits = {first.split, second.split}
    return replace(
        first, split=next((name for name in ("test", "val") if name in splits), max(splits))
    )


def boxes_in(image: WholeImage, annotation: Annotation) -> Boxes:
    """Return an annotation's boxes in the pixels of its upright image, without any empty ones."""
    boxes = annotation.boxes
    if annotation.is_relative:
        boxes = boxes.moved(np.array(image.size[::-1]))
    elif annotation.size and annotation.size != image.size:
        boxes = _from_other_size(image, annotation, annotation.size)

    inside = boxes.within(image.size)
    is_usable = inside.sides.min(axis=1) >= MIN_BOX_SIDE
    for index in np.flatnonzero(~is_usable):
        is_outside = (boxes.sides[index] >= MIN_BOX_SIDE).all()
        problem = "lies outside its image" if is_outside else "is empty"
        note(f"{annotation.file}: box {index + 1} of {image.name} {problem}, and is left out")
    return inside[is_usable]


def _from_other_size(image: WholeImage, annotation: Annotation, size: Size) -> Boxes:
    """Fit boxes that were drawn before the image was turned upright, or before it was resized."""
    orientation = image.orientation()
    if size[::-1] == image.size and orientation > 4:
        return annotation.boxes.upright(orientation, image.size)

    factors = np.divide(image.size, size)[::-1]
    if factors.max() > MAX_STRETCH * factors.min():
        raise HybridNetError(
            f"{annotation.file}: its boxes are for an image of {size[1]}x{size[0]} pixels, but "
            f"{image.name} has {image.size[1]}x{image.size[0]}; correct the size or the image"
        )
    note("some images were resized after their boxes were drawn, so the boxes are too", image.name)
    return annotation.boxes.moved(factors)
