"""What `run` read, how it prepared and measured it, and what to try next, in words."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.objects.annotated import AnnotatedImages
from hybridnet_cli.data.preprocessing import Preprocessing, cropped_share
from hybridnet_cli.data.tables.numbers import are_mostly_numbers
from hybridnet_cli.data.tables.tags import separators_of, split_tags
from hybridnet_cli.features.families.base import Branch
from hybridnet_cli.learn.evaluation import Outcome
from hybridnet_cli.learn.objects.detector import Detector
from hybridnet_cli.learn.protocol import GroupedImages, Trial
from hybridnet_cli.learn.recipe import Recipe
from hybridnet_cli.report.advice import (
    TrainingFacts,
    advice_on_classes,
    advice_on_inspection,
    advice_on_labels,
)
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.runtime.text import quoted
from hybridnet_cli.settings.fields import show_size
from hybridnet_cli.settings.network import FeatureOptions
from hybridnet_cli.tasks.base import Task
from hybridnet_cli.tasks.classes import ClassDecision, Classes
from hybridnet_cli.tasks.pass_fail import PassFail
from hybridnet_cli.tasks.pass_fail_rule import PassFailRule
from hybridnet_cli.tasks.rare_classes import MAX_FALSE_ALARMS
from hybridnet_cli.validation.results import Scores

# An image counts as shrunk if both its sides fall below this share of what they were.
SHRUNK_SHARE = 0.9
MAX_NAMED_SUSPECTS = 10  # --json lists them all.


class Preparation(NamedTuple):
    """How the images were prepared."""

    text: str
    was_shrunk: bool
    was_cropped: bool


def describe_run(
    images: GroupedImages,
    trial: Trial,
    recipe: Recipe,
    options: FeatureOptions,
    outcome: Outcome,
    scores: Scores,
    audit_command: str,
    is_task_given: bool,
) -> Scores:
    """Return the keys of a run's result that are text. `scores` are those of this trial."""
    plan = outcome.weighing.plan if outcome.weighing else recipe.plan
    branches = list(plan.branches)
    if recipe.anomaly:
        branches.append(recipe.anomaly.branch)
    prepared = _describe_branches(images.train, plan.preprocessing, branches)
    about = {
        "read": _describe_images(images.train, trial.task),
        **({} if is_task_given else _describe_task(images.train, trial.task)),
        "grouped": images.description,
        "prepared": prepared.text,
        "measured": trial.method,
    }

    networks = [branch.settings.model for branch in branches if branch.family.pretrained]
    if networks:
        about["pretrained"] = ", ".join(map(unquote, dict.fromkeys(networks)))
    elif options.blend.pretrained:
        about["pretrained"] = "none kept: our own features validated better"
    unscored = _describe_unscored(trial, scores["count"])
    if unscored:
        about["not scored"] = unscored

    task = trial.task
    decision = outcome.model.decision
    described: Scores = {"near_duplicates": images.near_duplicates, "about": about}
    advice = []
    if isinstance(task, PassFail) and isinstance(decision, PassFailRule):
        about["threshold"] = _describe_threshold(decision, task, scores)
        described["suspects"] = trial.train[np.array(decision.suspects, int)].ids()
        _warn_of_suspects(described["suspects"])
        advice = advice_on_inspection(scores, task, decision, bool(options.blend.pretrained))
    elif isinstance(task, Classes):
        if isinstance(decision, ClassDecision) and decision.rare_offsets:
            about["rare classes"] = _describe_rare_classes(decision.favoured_classes(task.classes))
        training = TrainingFacts(
            class_sizes=Counter(trial.train.labels),
            options=options,
            is_balanced=bool(recipe.head.balance),
            min_recall=task.min_recall,
            was_shrunk=prepared.was_shrunk,
            was_cropped=prepared.was_cropped,
        )
        advice = advice_on_classes(scores, training)
        if outcome.predictions and scores["count"]:
            advice += advice_on_labels(outcome.predictions, audit_command)
    elif scores["count"]:
        advice = task.advice(scores, bool(options.blend.pretrained))
    about |= decision.about(task.classes)
    return described | {"advice": advice}


def describe_objects(
    annotated: AnnotatedImages, grouped: GroupedImages, method: str, detector: Detector
) -> dict[str, str]:
    """Return the lines about a run that has learned to find objects."""
    images = annotated.images
    counts = Counter(annotated.all_boxes.labels)
    listed = some_of([f"{counts[name]:,} {quoted(name)}" for name in detector.classes], 10)
    pairs = zip(detector.classes, detector.thresholds, strict=True)
    thresholds = some_of([f"{quoted(name)} {value:.2f}" for name, value in pairs], 10)
    return {
        "read": f"{len(images):,} images with the boxes of {listed}, from {images.name}",
        "task": "objects, because the folder has boxes; to ignore those, give --label-column none",
        "grouped": grouped.description,
        "measured": method,
        "thresholds": f"an object is reported if its score is at least: {thresholds}",
    }


def _describe_task(images: Dataset, task: Task) -> dict[str, str]:
    """Name the task that was guessed, unless it is plain that the labels are classes."""
    if not task.is_categorical:
        return {"task": f"{task.name}; if the labels are names of classes, give --task classes"}
    if (
        images.has_labels_from_table
        and are_mostly_numbers(images.classes)
        and len(images.classes) > 2
    ):
        return {"task": "classes; if the labels are grades or counts, give --task numbers"}
    if images.has_labels_from_table and _may_list_tags(images.classes):
        return {"task": "classes; if a label can list several tags, give --task tags"}
    return {}


def _may_list_tags(classes: list[str]) -> bool:
    """Tell whether a class's name has a separator in it, and another class among its parts."""
    separators = separators_of(classes)
    return any(
        part != name and part in classes
        for name in classes
        for part in split_tags(name, separators)
    )


def _describe_unscored(trial: Trial, scored_count: int) -> str:
    """Say which training images cross-validation did not score, if there are any."""
    phrases = []
    chosen_count = np.count_nonzero(~trial.train.is_fair_to_score)
    if trial.splits and chosen_count:
        phrases.append(f"{chosen_count:,} of the images, which were not picked at random")
    needed_count = len(trial.train) - chosen_count - scored_count
    if len(trial.splits) > 1 and needed_count:
        phrases.append(
            f"{needed_count:,} of the images, which a class could not spare from training"
        )
    return "; ".join(phrases)


def _warn_of_suspects(ids: list[str]) -> None:
    if ids:
        note(
            "these good training images look faulty, so the model leaves them out and will fail "
            f"parts like them: {some_of(ids, MAX_NAMED_SUSPECTS)}. If they are faulty, look for "
            "others too, remove them all and train again: a fault that stays among the good images "
            "teaches the model to pass it. If they are good, add more images like them"
        )


def _describe_threshold(rule: PassFailRule, task: PassFail, scores: Scores) -> str:
    from scipy.special import betaincinv

    # The share beyond the k-th highest of n values has a beta distribution.
    rank = np.clip(rule.false_alarms * (rule.good_groups + 1), 1, rule.good_groups)
    upper_bound = betaincinv(rank, rule.good_groups + 1 - rank, 0.95)
    if "pass_fail" in scores and scores["pass_fail"]["false_alarms_interval"]:
        upper_bound = max(upper_bound, scores["pass_fail"]["false_alarms_interval"][1])
    normal = quoted(task.classes[rule.normal])
    false_alarms = f"about {rule.false_alarms:.1%} of new {normal} images should fail"
    aim = f"set so that {false_alarms}"
    if task.min_recall:
        kind = task.min_recall[0]
        faults = f"{quoted(kind)} faults" if kind else "faults"
        aim = (
            f"set to find about {rule.recall:.0%} of new {faults} that are like your examples. "
            f"The cost is that {false_alarms}"
        )
    return (
        f"{aim}. That is estimated from {rule.good_groups:,} different good parts, so the real "
        f"rate could be as high as {upper_bound:.0%}"
    )


def _describe_rare_classes(names: list[str]) -> str:
    return (
        f"{some_of(list(map(quoted, names)))}; to find more of their images, the model may give "
        f"such a label to up to {MAX_FALSE_ALARMS:.0%} of the others. --no-balance turns this off"
    )


def _describe_images(images: Dataset, task: Task) -> str:
    text = f"{len(images):,} images {task.describe_labels(images.labels)}, from {images.name}"
    folder_levels = images.sources[0].reading
    if folder_levels not in ("", "class"):
        text += f" ({folder_levels})"
    if images.channel_files:
        text += f"; each is joined from a file for the channels {', '.join(images.channel_files)}"
    if images.skipped:
        text += f"; skipped {len(images.skipped):,}"
    return text


def _describe_branches(
    images: Dataset, preprocessing: Preprocessing, branches: list[Branch]
) -> Preparation:
    """Describe the largest size at which any branch sees the images."""
    shrinks = [branch.settings.shrink for branch in branches if branch.family.reads_originals]
    sizes = [branch.size for branch in branches if not branch.family.reads_originals]
    size = min(max(sizes, default=preprocessing.size), preprocessing.size)
    prepared = _describe_preprocessing(images, replace(preprocessing, size=size))
    if not shrinks:
        return prepared
    scale = f"1/{min(shrinks)} of each side" if min(shrinks) > 1 else "full size"
    text = f"in small squares that cover the whole image, at {scale}"
    if sizes:
        text += f"; also {prepared.text}"
    return Preparation(text, was_shrunk=False, was_cropped=False)


def _describe_preprocessing(images: Dataset, preprocessing: Preprocessing) -> Preparation:
    """Describe what happens to a sample of the images. A large JPEG counts at its decoded size."""
    factors = np.array(preprocessing.size) / [summary.size for summary in images.summaries]
    steps = []
    if (factors != 1).any():
        steps.append("shrunk" if (factors < 1).any() else "enlarged")
    lost = cropped_share(images.summaries, preprocessing.size)
    if lost:
        crop = f"cropped by up to {lost:.0%} of a side"
        steps.append({"crop": crop, "pad": "padded", "stretch": "stretched"}[preprocessing.fit])

    channels = preprocessing.channels
    colour = {1: "gray", 3: "colour"}.get(channels, f"{channels} channels")
    changes = " and ".join(steps) or "neither shrunk nor cropped"
    return Preparation(
        f"as {show_size(preprocessing.size)} pixels in {colour} ({changes})",
        was_shrunk=bool((factors.max(axis=1) < SHRUNK_SHARE).any()),
        was_cropped=lost > 0 and preprocessing.fit == "crop",
    )
