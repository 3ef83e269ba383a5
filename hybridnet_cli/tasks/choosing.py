"""The register of tasks, and choosing the one that suits some training images."""

import os
from collections import Counter
from dataclasses import replace

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.label_kinds import Images
from hybridnet_cli.data.naming import GOOD_CLASS, NOT_GOOD_WORDS, names_good_parts, words_in
from hybridnet_cli.data.sources.side_files import table_beside
from hybridnet_cli.data.tables.names import label_array, unify_spelling
from hybridnet_cli.data.tables.numbers import parse_number
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.runtime.shell import shell_word
from hybridnet_cli.runtime.text import quoted
from hybridnet_cli.settings.fields import flag
from hybridnet_cli.settings.tasks import CLASSES, TaskSettings
from hybridnet_cli.tasks.base import Task
from hybridnet_cli.tasks.classes import Classes
from hybridnet_cli.tasks.numbers import Numbers
from hybridnet_cli.tasks.objects import Objects
from hybridnet_cli.tasks.pass_fail import PassFail
from hybridnet_cli.tasks.tags import Tags

# By the name that files give it.
TASKS: dict[str, type[Task]] = {
    task.name: task for task in (Classes, PassFail, Numbers, Tags, Objects)
}
# A table's column with more different whole numbers than this may well hold measurements.
MAX_NUMBERED_CLASSES = 20


def choose_task(
    images: Dataset, test: Dataset | None, settings: TaskSettings, assumes_good: bool = False
) -> tuple[Task, Dataset]:
    """Choose the task, and return it with the images as they are labelled for it.

    Images of one class, or of none, are good parts if --normal or their name says so, or if the
    caller `assumes_good`. They then get the good class's name.
    """
    if images.label_kind != CLASSES:
        return choose_by_labels(images, settings)
    if not settings.task:
        _refuse_doubtful_numbers(images)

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


def choose_by_labels(samples: Images, settings: TaskSettings) -> tuple[Task, Images]:
    """Choose classes, numbers or tags by the samples' `label_kind`, and respell their labels."""
    if samples.label_kind == CLASSES:
        return Classes(samples.classes, min_recall=settings.min_recall), samples

    task, samples = TASKS[samples.label_kind].for_labels(samples)
    for name in "normal", "max_false_alarms", "min_recall":
        if getattr(settings, name) is not None:
            task.require_classes(flag(name))
    return task, samples


def _refuse_doubtful_numbers(images: Dataset) -> None:
    """Stop at a table's column of many whole numbers, most of which occur only once."""
    counts = Counter(label for label in images.labels if parse_number(label) is not None)
    single_count = list(counts.values()).count(1)
    are_many = len(counts) > MAX_NUMBERED_CLASSES and 2 * single_count > len(counts)
    if are_many and images.has_labels_from_table:
        raise SettingsError(
            f"{images.name}: its labels are {len(counts):,} different numbers, most of which "
            "occur only once; if they are measurements or counts, give --task numbers, and if each "
            "is a class, give --task classes"
        )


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
    give_labels = f"--labels {shell_word(table)}" if table else "a table of them as --labels"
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
