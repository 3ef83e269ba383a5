"""What a person should know about a result, and what to try next.

A piece of advice is a paragraph, with perhaps a command on a second line.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.runtime.shell import shell_word
from hybridnet_cli.runtime.text import quoted
from hybridnet_cli.settings.network import FeatureOptions
from hybridnet_cli.tasks.base import Predictions
from hybridnet_cli.tasks.class_metrics import is_guessing, missed_classes
from hybridnet_cli.tasks.pass_fail import PassFail
from hybridnet_cli.tasks.pass_fail_rule import PassFailRule
from hybridnet_cli.tasks.wording import TRY_PRETRAINED, list_missed
from hybridnet_cli.validation.results import ClassScores, Scores

EVEN_SHARE = 0.8  # If every class is this large beside the largest, --balance changes little.
WIDE_INTERVAL = 0.2  # An accuracy whose interval is wider than this is called rough.
MIN_FOR_RECALL = 9  # This many images of a class can assure a recall of 0.9.
MAX_USEFUL_FALSE_ALARMS = 0.5
POOR_ACCURACY = 0.9  # Below this, a better method is worth suggesting.
# Wrong labels are suspected if the model is at least this accurate,
MIN_ACCURACY_TO_DOUBT = 0.6
# and at least this share of its mistakes are confident ones.
CONFIDENT_SHARE = 0.2


class TrainingFacts(NamedTuple):
    """What the advice needs to know about how a classifier was trained."""

    class_sizes: Mapping[str, int]
    options: FeatureOptions
    is_balanced: bool  # by --balance
    min_recall: tuple[str, float] | None
    was_shrunk: bool
    was_cropped: bool


def advice_on_classes(scores: Scores, training: TrainingFacts) -> list[str]:
    """Advise on the scores of a classifier."""
    if not scores["count"]:
        return []
    advice = []
    if training.min_recall:
        advice += _operating_point(scores, *training.min_recall)

    present = [row for row in scores["per_class"] if row["count"]]
    if len(present) == 1:
        advice.append(
            "Only one class could be scored, so the result says little. Add images to the others."
        )
    elif is_guessing(scores):
        advice.append(
            "The model is no better than guessing, as far as these images can show. Check the "
            f"labels, and try {', or '.join(_remedies(training))}."
        )
    advice += _advice_on_missed(missed_classes(scores), training)

    is_poor = min(scores["accuracy"], scores["balanced_accuracy"]) < POOR_ACCURACY
    if is_poor and not training.options.blend.pretrained and not training.options.encoder:
        advice.append(TRY_PRETRAINED)
    low, high = scores["accuracy_interval"]
    if high - low > WIDE_INTERVAL and not is_guessing(scores):
        unit = "groups" if "group_count" in scores else "images"
        advice.append(f"The accuracy is only a rough estimate. More {unit} would improve it.")
    return advice


def _remedies(training: TrainingFacts) -> list[str]:
    remedies = ["more labelled images"]
    if training.was_shrunk and not training.options.effort:
        remedies.append("a larger --size (if small details decide the class)")
    if training.was_cropped:
        remedies.append("--fit stretch (if the edges matter)")
    return remedies


def _advice_on_missed(missed: list[ClassScores], training: TrainingFacts) -> list[str]:
    """Advise on the classes of which less than half is found."""
    if not missed:
        return []
    sizes = training.class_sizes
    even_size = EVEN_SHARE * max(sizes.values())
    worst = missed[0]["label"]

    remedies = []
    if not training.is_balanced and min(sizes.values()) < even_size:
        remedies.append("--balance (to make every class count the same)")
    if not training.min_recall and MIN_FOR_RECALL <= sizes.get(worst, 0) < even_size:
        value = shell_word(f"{worst}=0.9")
        remedies.append(f"--min-recall {value} (to find more, with more false alarms)")
    remedies += _remedies(training)
    return [f"The model misses most of {list_missed(missed)}. Try {', or '.join(remedies)}."]


def _operating_point(scores: Scores, name: str, recall: float) -> list[str]:
    """Say what --min-recall did on images that had no part in setting the threshold."""
    index = scores["classes"].index(name)
    confusion = np.array(scores["confusion"])
    hits = confusion[index, index]
    total = confusion[index].sum()
    alarms = confusion[:, index].sum() - hits
    others = confusion.sum() - total
    if not total or not others:
        return []
    return [
        f"Asked to find {100 * recall:g}% of {quoted(name)}, the model found {hits:,} of {total:,} "
        f"({hits / total:.0%}). That costs {alarms:,} false alarms among the {others:,} other "
        f"images ({alarms / others:.0%})."
    ]


def advice_on_labels(predictions: Predictions, audit_command: str) -> list[str]:
    """Warn of wrong labels if many mistakes are confident, as a model's own seldom are."""
    truth = encode_labels(predictions.truth, predictions.classes)[0]
    scores = predictions.scores if predictions.probabilities is None else predictions.probabilities
    scores = scores[truth >= 0]
    is_right = scores.argmax(axis=1) == truth[truth >= 0]
    if not len(is_right) or is_right.mean() < MIN_ACCURACY_TO_DOUBT:
        return []

    runner_up, best = np.sort(scores)[:, -2:].T
    margins = best - runner_up
    confident = np.count_nonzero(margins[~is_right] > np.median(margins[is_right]))
    if confident < max(2, CONFIDENT_SHARE * np.count_nonzero(~is_right)):
        return []
    advice = (
        f"The model is sure of another class for {confident:,} images, so their labels may be "
        "wrong."
    )
    return [
        f"{advice} To see the most doubtful labels:\n{audit_command}" if audit_command else advice
    ]


def advice_on_inspection(
    scores: Scores, task: PassFail, rule: PassFailRule, is_pretrained: bool
) -> list[str]:
    """Advise on the scores of a model with a good class."""
    advice = []
    if task.min_recall:
        if (rule.recall or 0) < task.min_recall[1]:
            advice.append(
                f"With so few faulty images, hybridnet can aim to find at most {rule.recall:.0%} "
                "of the faults. Add more to reach your --min-recall."
            )
        if rule.false_alarms > MAX_USEFUL_FALSE_ALARMS:
            advice.append(
                f"To find so many faults, the model has to fail about {rule.false_alarms:.0%} of "
                "good parts. That is too many to be useful. Lower --min-recall, or add more images."
            )
    elif task.max_false_alarms * (rule.good_groups + 1) < 1:
        advice.append(
            "With so few good images, the threshold is only an estimate. Add more of them."
        )

    recall = scores["pass_fail"]["recall"] if "pass_fail" in scores else None
    if recall is None:
        advice.append(
            "To learn how many faults it finds, give --test a folder of faulty images that it was "
            "not trained on."
        )
    elif recall < POOR_ACCURACY and not task.min_recall:
        also = "" if is_pretrained else ", or --pretrained resnet18"
        advice.append(f"To find more faults, try more images, or a lower --threshold{also}.")
    return advice
