"""The scores of classes and of inspection, in the words of the summary and the report."""

from collections.abc import Callable

from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.runtime.text import percent, quoted
from hybridnet_cli.validation.results import ClassScores, PassFailScores, Scores, Shortcut

TRY_PRETRAINED = (
    "A pretrained network often makes fewer mistakes: try --pretrained dinov2-small. The first use "
    "downloads it."
)
# For each trait that may be a shortcut: what it is called, and how to be rid of it.
TRAITS = {
    "size": ("size in pixels", "take or crop all the images at one size"),
    "format": (
        "file format, bit depth or lack of colour",
        "save all the images in one way from the start",
    ),
    "compression": ("JPEG compression", "save all the images in one way from the start"),
    "border": ("border", "crop it off"),
}


def count_lines(scores: Scores) -> dict[str, str]:
    """Say how many images were scored, and how many were not."""
    lines = {"images": f"{scores['count']:,}"}
    if scores.get("group_count", scores["count"]) < scores["count"]:
        lines["groups"] = (
            f"{scores['group_count']:,} in all, with each ungrouped image as a group of its own. "
            "With fewer groups, the interval is wider"
        )
    if scores["left_out"]:
        lines["left out"] = f"{scores['left_out']:,}, because they or their group were trained on"
    if scores.get("answered", 1) < 1:
        if scores["turned_away"]:
            remark = f"{scores['turned_away']:,} with no label count as mistakes"
        else:
            remark = "the results are of those images"
        lines["answered"] = f"{percent(scores['answered'])}; {remark}"
    return lines


def general_advice(weakness: str, suggests_pretrained: bool) -> list[str]:
    """Say what to try next, for a task that has nothing more particular to suggest."""
    steps = []
    if weakness:
        steps.append(f"{weakness} Check the labels, and try more labelled images.")
    if suggests_pretrained:
        steps.append(TRY_PRETRAINED)
    return steps


def spread_of_trials(scores: Scores, write: Callable[[float], str]) -> str:
    """Give the deviation of the main figure over several trials, or else the empty string."""
    deviation = scores.get("deviation")
    if deviation is None:
        return ""
    return f"± {write(deviation)} (mean and deviation of {len(scores['trials'])} trials)"


def accuracy_lines(scores: Scores) -> dict[str, str]:
    """Return the accuracy and the other main scores of a classifier, by name."""
    spread = spread_of_trials(scores, percent)
    if not spread:
        low, high = scores["accuracy_interval"]
        spread = f"(95% interval {percent(low)} to {percent(high)})"
    lines = {
        "accuracy": f"{percent(scores['accuracy'])} {spread}",
        "error": percent(scores["error"]),
        "balanced accuracy": percent(scores["balanced_accuracy"]),
    }

    for k, share in scores.get("top_k", {}).items():
        model_class_count = len(scores["classes"]) - len(scores["unknown_classes"])
        if 1 < int(k) < model_class_count:
            lines[f"top-{k} accuracy"] = percent(share)
    lines["baseline"] = f"{percent(scores['baseline'])}, by always naming the commonest class"
    if scores["auc"] is not None and "pass_fail" not in scores:
        lines["AUC"] = f"{scores['auc']:.4f}"
    if scores["calibration_error"] is not None:
        lines["calibration error"] = percent(scores["calibration_error"])
    return lines


def accuracy_sentences(scores: Scores) -> list[str]:
    """Say how accurate a classifier is, and what to expect on new images."""
    trials = scores.get("trials", [scores])
    low = min(trial["accuracy_interval"][0] for trial in trials)
    high = max(trial["accuracy_interval"][1] for trial in trials)
    sentences = [
        f"The model is right for {scores['accuracy']:.1%} of {scores['count']:,} images. "
        f"Always naming the commonest class would be right for {scores['baseline']:.1%}.",
        f"On new images like these, expect {low:.0%} to {high:.0%}.",
    ]
    if low <= scores["baseline"]:
        sentences.append("That is not clearly better than the baseline.")

    sizes = {row["label"]: row["count"] for row in trials[0]["per_class"]}
    recalls = {row["label"]: row["recall"] or 0 for row in trials[0]["per_class"] if row["count"]}
    hardest = min(recalls, key=lambda label: recalls[label])
    if recalls[hardest] < trials[0]["accuracy"]:
        sentences.append(
            f"The hardest class is {quoted(hardest)}, with {recalls[hardest]:.0%} of "
            f"{sizes[hardest]:,} found."
        )
    return sentences


def list_missed(classes: list[ClassScores]) -> str:
    """List classes, each with the share of it that was found."""
    return some_of([f"{quoted(row['label'])} ({row['recall']:.0%} found)" for row in classes])


def shortcut_sentence(shortcut: Shortcut) -> str:
    """Say that a trait of the files may have made the score too good, and what to do about it."""
    name, remedy = TRAITS[shortcut["trait"]]
    classes = some_of(list(map(quoted, shortcut["classes"])))
    return (
        f"the result may not hold on new images. The {name} alone is enough to recognise {classes} "
        f"{shortcut['accuracy']:.0%} of the time, and the model may have learned only that. Unless "
        f"new images will differ in the same way, {remedy}"
    )


def pass_fail_lines(scores: PassFailScores) -> dict[str, str]:
    """Return the faults found and the false alarms, by name."""
    lines = {
        "faults found": _failed_share(
            "faulty", scores["faulty"], scores["recall"], scores["recall_interval"]
        ),
        "false alarms": _failed_share(
            "good", scores["good"], scores["false_alarms"], scores["false_alarms_interval"]
        ),
    }
    by_kind = [
        f"{quoted(kind)} {share:.0%}"
        for kind, share in scores["failed_by_class"].items()
        if kind != scores["normal"]
    ]
    if len(by_kind) > 1:
        lines["found by kind"] = ", ".join(by_kind)
    if scores["auc"] is not None:
        lines["pass or fail AUC"] = f"{scores['auc']:.4f}"
    if scores["poor"]:
        lines["verdict"] = poor_verdict(scores)
    return lines


def poor_verdict(scores: PassFailScores) -> str:
    """Say why a model is poor."""
    if (scores["false_alarms"] or 0) > 0.5:
        return "poor: it fails most good parts, so do not rely on it"
    return "poor: it misses most faults, so do not rely on it"


def pass_fail_sentences(scores: PassFailScores) -> list[str]:
    """Say how many faults were found, and how many good parts failed."""
    lines = pass_fail_lines(scores)
    verdict = f"Faults found: {lines['faults found']}. False alarms: {lines['false alarms']}."
    return [
        verdict,
        f"A part passes only if its label is {quoted(scores['normal'])}. A false alarm is a "
        "good part that fails. If parts were failed at random, the two percentages would be the "
        "same.",
    ]


def _failed_share(kind: str, count: int, share: float | None, interval: list[float] | None) -> str:
    """Say what share of the good images failed, or of the faulty ones."""
    if share is None or interval is None:
        return f"unknown, as there is no {kind} image to score"
    low, high = interval
    return f"{share:.1%} of {count:,} {kind} images (95% interval {low:.1%} to {high:.1%})"
