"""What `classify`, `evaluate` and `plot` do with the objects or the tiles within whole images."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hybridnet_cli.commands.job import Job
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.objects.annotated import AnnotatedImages, files_at
from hybridnet_cli.data.objects.annotations import (
    COCO,
    ImagesByStem,
    match_annotations,
    read_annotations,
)
from hybridnet_cli.data.objects.boxes import Boxes
from hybridnet_cli.data.objects.formats import Annotation
from hybridnet_cli.data.objects.pixels import WholeImage
from hybridnet_cli.data.objects.regions import Regions
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.learn.model import Model
from hybridnet_cli.learn.objects.detector import Detector
from hybridnet_cli.learn.objects.searching import (
    ImageObjects,
    score_searched,
    search,
    search_annotated,
)
from hybridnet_cli.pipeline.annotated import for_whole_images, open_annotated, require_trees
from hybridnet_cli.pipeline.known_groups import grouped_for_scoring
from hybridnet_cli.runtime.notes import notes_so_far
from hybridnet_cli.settings.fields import flag
from hybridnet_cli.settings.results import ColumnSettings, PredictSettings, RegionSettings
from hybridnet_cli.tasks.base import GroupShare, Predictions
from hybridnet_cli.tasks.object_scores import SearchedImage
from hybridnet_cli.tasks.objects import counts_in
from hybridnet_cli.tasks.reasons import ReasonCounter
from hybridnet_cli.tasks.scoring import unseen_indices
from hybridnet_cli.tasks.shares import with_shares
from hybridnet_cli.validation.results import Scores


def looks_within_images(job: Job, model: Model) -> bool:
    """Tell whether the job labels parts of the images, and not each image as a whole."""
    return isinstance(model, Detector) or job.settings(RegionSettings) != RegionSettings()


def refuse_settings(job: Job, *names: str) -> None:
    """Refuse any of these settings, which have a meaning only for whole images."""
    for name in names:
        if job.values.get(name):
            raise SettingsError(f"{flag(name)} works with whole images, and not objects or tiles")


def open_search(
    job: Job, paths: list[Path], model: Model
) -> tuple[Dataset, Callable[[Dataset], Iterator[ImageObjects]]]:
    """Open the images. Also return the function that labels the objects of any of them."""
    settings = job.settings(PredictSettings)
    parts = job.settings(RegionSettings)
    refuse_settings(job, "where", "attention", "sort_into")
    if parts.tiles and parts.regions:
        raise SettingsError("give --tiles or --regions, but not both")
    if isinstance(model, Detector) and parts.tiles:
        raise SettingsError(f"{model.name}: it finds objects by itself, so leave out --tiles")
    if isinstance(model, Detector) and parts.regions and settings.threshold:
        raise SettingsError("with --regions, all the objects are named, so leave out --threshold")
    model.require_support(settings)

    reader = for_whole_images(job.reader).as_in_training(model.extractor.preprocessing)
    reader = replace(reader, wants_labels=False).with_settings(labels=None)
    if reader.settings.groups_title == "folder":  # That needs no column.
        reader = reader.without_groups()
    images = reader.open(paths, "test")
    boxes_of: Callable[[WholeImage], Boxes] | None = None
    if parts.regions:
        regions = Regions(Path(parts.regions), images.ids(), reader)
        images = images[np.flatnonzero([image in regions for image in images.ids()])]
        boxes_of = regions.boxes_of
    elif side := parts.tiles:

        def boxes_of(image: WholeImage) -> Boxes:
            return Boxes.tiles(image.size, side)

    model.require_scale(images, settings)
    return images, lambda some: _with_warnings(search(model, some, settings, boxes_of), parts)


def _with_warnings(
    results: Iterable[ImageObjects], parts: RegionSettings
) -> Iterator[ImageObjects]:
    unit = "tiles" if parts.tiles else "objects" if parts.regions else "images"
    counter = ReasonCounter(unit)
    for result in results:
        predictions = result.predictions
        counter.add(1 if unit == "images" else len(predictions.ids), predictions.reasons)
        yield result
    counter.warn()


def shares_of(
    job: Job, model: Model, images: Dataset, results: list[ImageObjects]
) -> Iterator[GroupShare]:
    """Yield each class's count and share in each image, or in each group that was asked for."""
    model.task.require_classes("--per-group")
    groups = images.ids()
    if job.reader.settings.groups_title == "folder":
        groups = [os.path.dirname(image) or "." for image in groups]
    elif images.groups is not None and (
        job.values.get("groups") or job.values.get("group_pattern")
    ):
        groups = [group or image for group, image in zip(images.groups, groups, strict=True)]

    parts_by_group = defaultdict(list)
    for group, result in zip(groups, results, strict=True):
        parts_by_group[group].append(result.predictions)
    for group, parts in parts_by_group.items():
        predictions = Predictions.join(parts)
        if isinstance(model, Detector) or not predictions.ids:
            yield from counts_in(group, predictions)
        else:
            predictions = replace(predictions, groups=[group] * len(predictions.ids))
            yield from with_shares(predictions, model.decision, model.name, job.seed).shares or ()


def coco_results(job: Job, paths: list[Path], results: list[ImageObjects]) -> str:
    """Write objects as COCO's results, with the ids of any COCO file that is about their images."""
    ids = [result.image_id for result in results]
    annotations = _coco_annotations(job, paths, ids)
    known_ids = {name: n for one in annotations.values() for name, n in one.category_ids.items()}
    classes = results[0].predictions.classes if results else []
    numbers = [number for number in known_ids.values() if isinstance(number, int)]
    others = [name for name in classes if name not in known_ids]
    category_ids = known_ids | {
        name: n for n, name in enumerate(others, max(numbers, default=0) + 1)
    }
    image_ids = {image: annotation.image_id for image, annotation in annotations.items()}
    last_id = max((n for n in image_ids.values() if isinstance(n, int)), default=0)

    records: list[dict[str, Any]] = []
    for number, (image, predictions) in enumerate(results, last_id + 1):
        predictions.task.require_classes("a .json file of results")
        assert predictions.boxes is not None
        scores = predictions.task.columns(predictions, ColumnSettings())["score"]
        for label, box, score in zip(predictions.labels, predictions.boxes, scores, strict=True):
            if label:
                records.append(
                    {
                        "image_id": image_ids.get(image, number),
                        "category_id": category_ids[label],
                        "bbox": box.tolist(),
                        "score": round(float(score), 4),
                        "file_name": image,
                        "category_name": label,
                    }
                )
    return json.dumps(records) + "\n"


def _coco_annotations(job: Job, paths: list[Path], ids: list[str]) -> dict[str, Annotation]:
    named = job.reader.settings.labels or job.settings(RegionSettings).regions
    places = [Path(named)] if named else filter(Path.exists, paths)
    files = [file for place in places for file in files_at(place, job.reader)]
    images = ImagesByStem(ids)
    formats = read_annotations([file for file in files if file.path.endswith(".json")], images)
    if COCO in formats:
        with suppress(HybridNetError):  # It is about other images.
            return match_annotations({COCO: formats[COCO]}, images)
    return {}


def evaluate_detector(
    job: Job, paths: list[Path], detector: Detector, model_path: Path
) -> tuple[Scores, AnnotatedImages, list[SearchedImage]]:
    """Score a detector on annotated images, without those that it or their group was trained on."""
    refuse_settings(job, "top", "normal", "verification")
    settings = job.settings(PredictSettings)
    detector.require_support(settings)
    reader = job.reader.as_in_training(detector.extractor.preprocessing)
    annotated = open_annotated(
        reader, require_trees(reader, paths), reader.settings.split or "test"
    )
    annotated = annotated.spelt_as(detector.classes)

    images = annotated.images.with_thumbnails()
    samples, in_trained_group = grouped_for_scoring(images, detector, model_path, reader)
    is_seen = detector.was_trained_on(images) | in_trained_group
    images = replace(images, groups=samples.groups)
    seen_groups = [] if images.groups is None else images.groups[is_seen].tolist()
    unseen = unseen_indices(
        images.name,
        images.ids(),
        is_seen,
        images.groups,
        seen_groups,
        reader.settings.ignores_groups,
    )

    annotated = annotated.only(images[unseen])
    searched = search_annotated(detector, annotated, settings.threshold)
    scores = score_searched(images.name, searched, detector.classes)
    scores |= {"left_out": len(images) - len(unseen), "notes": notes_so_far()}
    return scores, annotated, searched
