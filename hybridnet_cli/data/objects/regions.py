"""The objects that another tool has found: boxes, or label masks as of Cellpose and StarDist."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.naming import as_text, is_image
from hybridnet_cli.data.objects.annotated import files_at, project_files_above
from hybridnet_cli.data.objects.annotations import (
    ImagesByStem,
    boxes_in,
    match_annotations,
    read_annotations,
    stem_of,
)
from hybridnet_cli.data.objects.boxes import Boxes
from hybridnet_cli.data.objects.formats import Annotation
from hybridnet_cli.data.objects.pixels import WholeImage
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.files import FileSource
from hybridnet_cli.data.tables.rows import Table
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note

# A mask has its image's name, perhaps with such an ending. Cellpose adds `_cp_masks`.
MASK_ENDING = re.compile(r"[-_.](cp_masks|masks?|labels?|seg|stardist|stardist[-_.]labels?)$")
MAX_COLOURS = 255  # With more, a colour image is a photograph.


class Regions:
    """The files of --regions, matched with some images."""

    def __init__(self, path: Path, ids: Sequence[str], request: Request) -> None:
        self._request = replace(request, decoded_images=None)
        files = files_at(path, request)
        images = ImagesByStem(ids)
        formats = read_annotations(files, images, project_files_above(path, request))
        self._annotations: dict[str, Annotation] = {}
        self._masks: dict[str, Table] = {}
        if formats:
            self._annotations = match_annotations(formats, images)
        else:
            self._masks = _masks_by_image(path, files, ids)

        masks = {os.path.realpath(as_text(mask.path)) for mask in self._masks.values()}
        missing = [
            image for image in ids if image not in self and os.path.realpath(image) not in masks
        ]
        if missing:
            note(
                f"{path}: left out {len(missing):,} of the images, for which it has no mask or "
                f"boxes, such as {missing[0]}"
            )

    def __contains__(self, image_id: str) -> bool:
        return image_id in self._annotations or image_id in self._masks

    def boxes_of(self, image: WholeImage) -> Boxes:
        """Return the boxes of an image's objects, for a mask in the order of its numbers."""
        if image.name in self._annotations:
            return boxes_in(image, self._annotations[image.name])
        file = self._masks[image.name]
        source = FileSource(file.path, [file.path], self._request, file.opener)
        mask = WholeImage.read(replace(Dataset.of([source]), plane="max"), 0)
        if mask.size != image.size:
            raise HybridNetError(
                f"{file}: it has {mask.size[1]}x{mask.size[0]} pixels, but {image.name} has "
                f"{image.size[1]}x{image.size[0]}; give the mask of the whole image"
            )
        return _boxes_of_mask(file, mask.pixels)


def _masks_by_image(path: Path, files: list[Table], ids: Sequence[str]) -> dict[str, Table]:
    candidates = [file for file in files if is_image(file.path)]
    if len(ids) == len(candidates) == 1 and path.is_file():
        return {ids[0]: candidates[0]}

    # Where the masks lie among the images, only their names tell them apart.
    marked = [file for file in candidates if MASK_ENDING.search(stem_of(file.path))]
    marked_paths = {os.path.realpath(file.path) for file in marked}
    images = ImagesByStem([image for image in ids if os.path.realpath(image) not in marked_paths])
    masks: dict[str, Table] = {}
    for file in marked or candidates:
        stem = stem_of(file.path)
        match = images.nearest(file.path, [stem, MASK_ENDING.sub("", stem)])
        if not match or os.path.realpath(match[0]) == os.path.realpath(file.path):
            continue
        if masks.setdefault(match[0], file) is not file:
            raise HybridNetError(
                f"{file}: it and {masks[match[0]]} are both masks of {match[0]}; keep only one"
            )
    if not masks:
        raise HybridNetError(
            f"{path}: it has neither boxes nor masks for these images. A mask is a PNG or a TIFF "
            "with its image's name, perhaps followed by _masks or _cp_masks"
        )
    return masks


def _boxes_of_mask(file: Table, pixels: Array) -> Boxes:
    """Return a box for each number above 0. In a binary mask, each connected region is one."""
    from scipy import ndimage

    plane = pixels[..., 0]
    is_coloured = (pixels != plane[..., None]).any()
    if is_coloured:  # A mask with a palette has a colour for each object.
        plane = pixels @ 256 ** np.arange(pixels.shape[2], dtype=np.int32)
    numbers = np.unique(plane[plane > 0])
    if (numbers % 1).any() or (is_coloured and len(numbers) > MAX_COLOURS):
        raise HybridNetError(
            f"{file}: it is not a label mask. Such a mask has 0 for the background, and a whole "
            "number for each object"
        )
    if len(numbers) == 1:
        labels, _ = ndimage.label(plane > 0)
    else:
        labels = np.empty(plane.shape, np.int32)
        for row, values in zip(labels, plane, strict=True):
            row[:] = numbers.searchsorted(values, side="right")
    spans = ndimage.find_objects(labels)
    return Boxes.of((across.start, down.start, across.stop, down.stop) for down, across in spans)
