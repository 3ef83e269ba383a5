"""The metrics of finding objects, and their wording."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.groups import group_numbers
from hybridnet_cli.data.objects.boxes import Boxes
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.runtime.text import percent, quoted
from hybridnet_cli.settings.tasks import OBJECTS
from hybridnet_cli.tasks.base import Predictions
from hybridnet_cli.tasks.tag_scores import f1_interval, in_decimals
from hybridnet_cli.tasks.wording import spread_of_trials
from hybridnet_cli.validation.results import FindingScores, ObjectScores, Scores, first_trial

USELESS_F1 = 0.5  # Below this, a class's count has more mistakes than right objects.


class SearchedImage(NamedTuple):
    """What a detector made of an image whose objects are known."""

    image_id: str
    group: str
    truth: Boxes
    named: Predictions  # of the true boxes
    found: Predictions  # the highest score first

    def matches(self) -> Array:
        """Return for each found object the index of its true box, or −1 if it is false."""
        return match_boxes(boxes_of(self.found), self.truth)


def boxes_of(predictions: Predictions) -> Boxes:
    """Return the boxes of some objects, with their predicted labels."""
    assert predictions.boxes is not None
    starts, sides = np.hsplit(predictions.boxes, 2)
    return Boxes.of(np.hstack([starts, starts + sides]), predictions.labels)


def match_boxes(found: Boxes, truth: Boxes, by_class: bool = True) -> Array:
    """Return for each found box, in turn, a true one that holds its centre and is free, or −1.

    Of several, it takes the one whose own centre is nearest.
    """
    matches = np.full(len(found), -1)
    is_free = np.ones(len(truth), bool)
    for index, (centre, label) in enumerate(zip(found.centres, found.labels, strict=True)):
        candidates = np.flatnonzero(is_free & truth.contain(centre))
        if by_class:
            candidates = candidates[truth.labels[candidates] == label]
        if len(candidates):
            distances = np.hypot(*(truth[candidates].centres - centre).T)
            matches[index] = candidates[distances.argmin()]
            is_free[matches[index]] = False
    return matches


def object_metrics(searched: Sequence[SearchedImage], classes: list[str]) -> Scores:
    """Score the finding, and the naming of the true boxes. `count` is that of the images."""
    scores: Scores = {"task": OBJECTS, "count": len(searched), "unlabelled": 0, "left_out": 0}
    if not searched:
        return scores | {"accuracy": None}
    truth = np.concatenate([image.truth.labels for image in searched])
    names = np.array([label for image in searched for label in image.named.labels], object)
    unknown = [name for name in encode_labels(truth)[1] if name not in classes]
    groups = group_numbers([image.group for image in searched])
    return scores | {
        "object_count": len(truth),
        "group_count": len(np.unique(groups)),
        "accuracy": float(np.mean(names == truth)) if len(truth) else None,
        "classes": classes + unknown,
        "unknown_classes": unknown,
        "finding": _finding_scores(searched, classes + unknown, groups),
    }


def _finding_scores(
    searched: Sequence[SearchedImage], classes: list[str], groups: Array
) -> FindingScores:
    def tally(labels: Array) -> list[int]:
        return [int(np.sum(labels == name)) for name in classes]

    # Each of these is images × classes.
    true = np.array([tally(image.truth.labels) for image in searched])
    given = np.array([tally(np.array(image.found.labels, object)) for image in searched])
    matches = [image.matches() for image in searched]
    pairs = zip(searched, matches, strict=True)
    right = np.array([tally(image.truth.labels[found[found >= 0]]) for image, found in pairs])

    per_class = [
        _class_scores(name, true[:, index], given[:, index], right[:, index])
        for index, name in enumerate(classes)
    ]
    occurs = (true + given).any(axis=0)

    def mean(values: list[float | None]) -> float:
        return float(np.mean([value or 0 for value in values], where=occurs)) if any(occurs) else 1

    wrong = true + given - 2 * right
    return {
        "f1": mean([row["f1"] for row in per_class]),
        "f1_interval": f1_interval(right[:, occurs], wrong[:, occurs], groups),
        "precision": mean([row["precision"] for row in per_class]),
        "recall": mean([row["recall"] for row in per_class]),
        "per_class": per_class,
    }


def _class_scores(label: str, true: Array, given: Array, right: Array) -> ObjectScores:
    count, found, right_count = (int(part.sum()) for part in (true, given, right))
    return {
        "label": label,
        "count": count,
        "found": found,
        "precision": right_count / found if found else None,
        "recall": right_count / count if count else None,
        "f1": 2 * right_count / (count + found) if count + found else None,
        "count_error": float(abs(given - true).mean()),
    }


# Wording.


def detail_table(scores: Scores) -> list[list[str]]:
    """Return a header, and a row for each class."""
    rows = [["class", "marked", "finds", "precision", "recall", "F1", "count off by"]]
    for row in scores["finding"]["per_class"]:
        counts = f"{row['count']:,}", f"{row['found']:,}"
        shares = map(percent, [row["precision"], row["recall"]])
        error = f"{row['count_error']:.1f} an image"
        rows.append([row["label"], *counts, *shares, in_decimals(row["f1"]), error])
    return rows


def summary_lines(scores: Scores) -> dict[str, str]:
    """Return the main scores, by name."""
    trial = first_trial(scores)
    finding = scores["finding"]
    spread = spread_of_trials(scores, in_decimals)
    if not spread and finding["f1_interval"]:
        spread = "(95% interval {:.3f} to {:.3f})".format(*finding["f1_interval"])
    lines = {"images": f"{scores['count']:,}, with {trial['object_count']:,} marked objects"}
    if scores["left_out"]:
        lines["left out"] = f"{scores['left_out']:,}, because they or their group were trained on"
    lines["finding"] = f"mean F1 {finding['f1']:.3f} {spread}".strip()
    if len(trial["classes"]) > 1:
        lines["naming"] = f"{percent(scores['accuracy'])} of the marked objects get the right class"
    return lines


def summary_sentences(scores: Scores) -> list[str]:
    """Say how well the objects are found, and what to expect on new images."""
    finding = scores["finding"]
    sentences = [
        f"In {scores['count']:,} images, the model finds {finding['recall']:.0%} of the marked "
        f"objects, and {finding['precision']:.0%} of what it finds is right. Both are means over "
        "the classes.",
        f"F1 joins the two, and is 1 if no object is missed or false. Its mean is "
        f"{finding['f1']:.3f}.",
    ]
    if finding["f1_interval"]:
        low, high = finding["f1_interval"]
        sentences.append(f"On new images like these, expect {low:.2f} to {high:.2f}.")
    return sentences


def weakness(scores: Scores) -> str:
    """Name any classes that are mostly missed or false."""
    rows = scores["finding"]["per_class"]
    poor = [row["label"] for row in rows if row["f1"] is not None and row["f1"] < USELESS_F1]
    if not poor:
        return ""
    return f"This model finds {some_of(list(map(quoted, poor)))} too poorly to rely on."


def advice(scores: Scores, is_pretrained: bool) -> list[str]:
    """Say what to try next."""
    if not weakness(scores):
        return []
    return [
        f"{weakness(scores)} Check that every object in the training images is marked, and mark "
        "more images. hybridnet suits only compact objects of a similar size."
    ]
