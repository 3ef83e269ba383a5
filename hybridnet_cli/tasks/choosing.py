"""The register of tasks, and choosing the one that suits some training images."""

import os
import shlex
from dataclasses import replace

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.naming import GOOD_CLASS, NOT_GOOD_WORDS, names_good_parts, words_in
from hybridnet_cli.data.sources.side_files import table_beside
from hybridnet_cli.data.tables.names import label_array, unify_spelling
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.runtime.text import quoted
from hybridnet_cli.settings.tasks import TaskSettings
from hybridnet_cli.tasks.base import Task
from hybridnet_cli.tasks.classes import Classes
from hybridnet_cli.tasks.pass_fail import PassFail

# By the name that files give it.
TASKS: dict[str, type[Task]] = {task.name: task for task in (Classes, PassFail)}


def choose_task(
    images: Dataset, test: Dataset | None, settings: TaskSettings, assumes_good: bool = False
) -> tuple[Task, Dataset]:
    """Choose the task, and return it with the images as they are labelled for it.

    Images of one class, or of none, are good parts if --normal or their name says so, or if the
    caller `assumes_good`. They then get the good class's name.
    """
    wants_any_fault = settings.min_recall is not None and not settings.min_recall[0]
    if len(set(images.labels)) == 1:
        if not settings.normal and not assumes_good:
            _require_good_name(images)
        normal = settings.normal or _name_of_only_class(images, test)
        images = replace(images, labels=np.full(len(images), normal, object))
    elif settings.normal or settings.max_false_alarms is not None or wants_any_fault:
        normal = _good_class(images, settings.normal)
    else:
        return Classes(images.classes, min_recall=settings.min_recall), images

    if settings.max_false_alarms is not None and settings.min_recall:
        raise SettingsError("there is one threshold, so give --max-false-alarms or --min-recall")
    task = PassFail.for_training(
        images.classes, normal, settings.max_false_alarms, settings.min_recall
    )
    return task, images


def _name_of_only_class(images: Dataset, test: Dataset | None) -> str:
    """Name the good class of images that all have the same label, or none."""
    classes = images.classes
    test_classes = test.classes if test else []
    also_in_test = [name for name in classes if name in test_classes]
    names = *classes, *test_classes, images.sources[0].base_name
    named_as_good = filter(GOOD_CLASS.fullmatch, names)
    return [*also_in_test, *named_as_good, *filter(names_good_parts, classes), "good"][0]


def _require_good_name(images: Dataset) -> None:
    """Refuse images of one class or of none, unless their class or folder is named as good."""
    label = images.labels[0]
    if names_good_parts(label):
        return
    if names_good_parts(images.sources[0].base_name) and NOT_GOOD_WORDS.isdisjoint(words_in(label)):
        return

    table = table_beside(images.name, images.ids()) if os.path.isdir(images.name) else None
    give_labels = f"--labels {shlex.quote(table)}" if table else "a table of them as --labels"
    problem = f"are all of one class, {quoted(label)}" if label else "have no labels"
    if images.channel_files:
        channels = ", ".join(images.channel_files)
        problem += f" ({channels} were taken for channels; if not, give --no-join-channels)"
    raise HybridNetError(
        f"{images.name}: its images {problem}, and training needs two classes or more. To label "
        "them, put each class in a folder of its own, or use `hybridnet label`. If "
        f"they have labels, give {give_labels}. If they all show good parts, say so with --normal "
        "good"
    )


def _good_class(images: Dataset, normal: str | None) -> str:
    """Find the good class among several: the one that --normal names, or else by its name."""
    classes = images.classes
    if normal:
        candidates = unify_spelling(label_array([normal]), classes).tolist()
    else:
        candidates = list(filter(GOOD_CLASS.fullmatch, classes))
    if len(candidates) != 1 or candidates[0] not in classes:
        raise SettingsError(
            f"{images.name}: give its good class as --normal; its classes are "
            + some_of(list(map(quoted, classes)))
        )
    return candidates[0]
