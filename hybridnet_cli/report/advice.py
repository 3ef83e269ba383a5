"""What a person should know about a result, and what to try next.

A piece of advice is a paragraph, and perhaps a command on a second line.
"""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.learn.pass_fail import PassFail
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.settings.commands import as_flags
from hybridnet_cli.settings.families import ENCODERS
from hybridnet_cli.settings.heads import InspectionSettings
from hybridnet_cli.validation.metrics import Z95
from hybridnet_cli.validation.predictions import Predictions
from hybridnet_cli.validation.results import ClassScores, Scores

LEAST_IMAGES = 3  # of a class, for its recall to be worth a remark
EVEN_SHARE = 0.8  # With every class this large beside the largest, --balance changes little.
WIDE_INTERVAL = 0.2
USEFUL_AUC = 0.8
LEAST_FOR_RECALL = 9  # images of a class, which can vouch for a recall of 0.9
POOR_ACCURACY = 0.9
LEAST_ACCURACY, CLEAR_SHARE = 0.6, 0.2  # Wrong labels show if this share of the mistakes is clear.
# The settings that say how images are read.
READING = "labels split class_level dataset shape label_column plane on_error max_pixels".split()


def command_on(command: str, words: Sequence[object], given: Mapping[str, Any]) -> str:
    """A command to paste, which reads its images as the command with these settings did."""
    flags = as_flags(command, {name: given[name] for name in READING if name in given})
    return shlex.join(["hybridnet", command, *map(str, words), *flags])


def commonest_confusion(scores: Scores) -> str | None:
    mistakes = np.array(scores["confusion"])
    np.fill_diagonal(mistakes, 0)
    if not mistakes.any():
        return None
    actual, claimed = np.unravel_index(mistakes.argmax(), mistakes.shape)
    names, total = scores["classes"], scores["per_class"][actual]["count"]
    return (
        f"{mistakes.max()} of {total} images of {names[actual]!r} were taken for {names[claimed]!r}"
    )


def _operating_point(scores: Scores, name: str, recall: float) -> list[str]:
    """What --min-recall did on images that had no part in setting the threshold."""
    index, confusion = scores["classes"].index(name), np.array(scores["confusion"])
    found, total = confusion[index, index], confusion[index].sum()
    alarms, others = confusion[:, index].sum() - found, confusion.sum() - total
    if not total or not others:
        return []
    return [
        f"Asked to find {100 * recall:g}% of {name!r}, the model found {found:,} of {total:,} "
        f"({found / total:.0%}). That costs {alarms:,} false alarms among the {others:,} other "
        f"images ({alarms / others:.0%})."
    ]


def advice_on_labels(
    predictions: Predictions, paths: Sequence[object], given: Mapping[str, Any]
) -> list[str]:
    """A model's own mistakes are mostly close calls, so sure ones point to wrong labels."""
    truth = encode_labels(predictions.truth, predictions.classes)[0]
    scores = predictions.scores if predictions.probabilities is None else predictions.probabilities
    right = scores[truth >= 0].argmax(axis=1) == truth[truth >= 0]
    leads = np.diff(np.sort(scores[truth >= 0])[:, -2:])[:, 0]
    if right.mean() < LEAST_ACCURACY:
        return []
    clear = np.count_nonzero(leads[~right] > np.median(leads[right]))
    if clear < max(2, CLEAR_SHARE * np.count_nonzero(~right)):
        return []
    advice = (
        f"The model is sure of another class for {clear:,} images, so their labels may be wrong."
    )
    if paths:
        command = command_on("audit", [*paths, "--report", "audit.html"], given)
        advice += f" To see the likeliest:\n{command}"
    return [advice]


def _recall_spread(classes: list[ClassScores]) -> float:
    """The width of the 95% interval of a guesser's balanced accuracy."""
    share = 1 / len(classes)
    return 2 * Z95 * share * (share * (1 - share) * sum(1 / c["count"] for c in classes)) ** 0.5


def _auc_spread(classes: list[ClassScores]) -> float:
    """How far above a half a guesser's AUC may lie."""
    return Z95 * (sum(1 / c["count"] for c in classes) / 3) ** 0.5 / len(classes)


def advice_on(
    scores: Scores,
    given: Mapping[str, Any],
    class_sizes: Mapping[str, int],
    shrunk: bool,
    cropped: bool,
) -> list[str]:
    """`given` are the user's settings; the others describe the training images."""
    if not scores["count"]:
        return []
    advice, (low, high) = [], scores["accuracy_interval"]
    largest = max(class_sizes.values())
    balanced = given.get("balance") or min(class_sizes.values()) >= EVEN_SHARE * largest
    present = [c for c in scores["per_class"] if c["count"]]
    missed = [c for c in present if c["count"] >= LEAST_IMAGES and (c["recall"] or 0) < 0.5]
    remedies = ["more labelled images"]
    if shrunk and not given.get("effort"):
        remedies.append("a larger --size, if small details decide the class")
    if cropped:
        remedies.append("--fit stretch, if the edges matter")
    # Where a class is rare, a useful model may be no more accurate than the baseline.
    chance = 1 / len(present) + max(high - low, _recall_spread(present)) / 2
    useless = low <= scores["baseline"] and scores["balanced_accuracy"] <= chance
    # A threshold may cost all the accuracy of a model that ranks the images well.
    useless = useless and (scores["auc"] or 0) <= min(USEFUL_AUC, 0.5 + _auc_spread(present))
    if "min_recall" in given:
        advice += _operating_point(scores, *given["min_recall"])
    if len(present) == 1:
        advice.append(
            "Only one class could be scored, so the figure says little. Add images to the others."
        )
    elif useless:
        advice.append(
            "The model is no better than guessing, as far as these images can show. Check the "
            f"labels, and try {'; '.join(remedies)}."
        )
    if missed:
        worst = min(missed, key=lambda c: c["recall"] or 0)
        size = class_sizes.get(worst["label"], 0)
        if "min_recall" not in given and LEAST_FOR_RECALL <= size < EVEN_SHARE * largest:
            asked = shlex.quote(f"{worst['label']}=0.9")
            remedies[:0] = [f"--min-recall {asked}, which finds more at the cost of false alarms"]
        if not balanced:
            remedies[:0] = ["--balance, which weighs every class the same"]
        names = some_of([f"{c['label']!r} ({c['recall']:.0%} found)" for c in missed])
        advice.append(f"The model misses most of {names}. Try {'; '.join(remedies)}.")
    poor = min(scores["accuracy"], scores["balanced_accuracy"]) < POOR_ACCURACY
    if poor and not given.get("pretrained") and given.get("net") not in ENCODERS:
        advice.append(
            "A pretrained network often errs less: try --pretrained dinov2-small. The first use "
            "downloads it."
        )
    if high - low > WIDE_INTERVAL and not useless:
        unit = "groups" if "group_count" in scores else "images"
        advice.append(f"The figure is rough: more {unit} would make it steadier.")
    return advice


def advice_on_inspection(scores: Scores, given: Mapping[str, Any], rule: PassFail) -> list[str]:
    advice, wanted = [], InspectionSettings.pick(given)
    if not wanted.min_recall and wanted.max_false_alarms * (rule.good_groups + 1) < 1:
        advice.append(
            "With so few good images, the threshold is only an estimate. Add more of them."
        )
    if wanted.min_recall and (rule.recall or 0) < wanted.min_recall[1]:
        advice.append(
            f"So few faulty images vouch for a recall of only {rule.recall:.0%}. Add more."
        )
    if (recall := scores["pass_fail"]["recall"] if "pass_fail" in scores else None) is None:
        advice.append(
            "To learn how many faults it finds, give a folder of faulty images with --test."
        )
    elif recall < POOR_ACCURACY and not wanted.min_recall:
        also = "" if given.get("pretrained") else "; --pretrained resnet18"
        advice.append(f"To find more faults, try more images; a higher --max-false-alarms{also}.")
    return advice
