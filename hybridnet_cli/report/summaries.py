"""These functions put scores into words, for the terminal, the report and notebooks alike."""

from typing import Any, cast

import numpy as np

from hybridnet_cli.runtime.text import html_table
from hybridnet_cli.tasks.pass_fail import ANOMALY
from hybridnet_cli.validation.results import PassFailScores, Scores

CLASS_COLUMNS = ["class", "images", "precision", "recall", "specificity"]


def percent(share: float | None) -> str:
    """Write a share as a percentage, or as a dash if it was not measured."""
    return "-" if share is None else f"{share:.2%}"


def first_trial(scores: Scores) -> Scores:
    """Return the scores of the first trial, or the scores themselves if they have no trials."""
    return scores.get("trials", [scores])[0]


def only_passes_or_fails(scores: Scores) -> bool:
    """Tell whether the scores are of a model that has a good class, but names no known faults."""
    return "pass_fail" in scores and first_trial(scores)["classes"][1:] == [ANOMALY]


# The summary in sentences.


def plain_summary(scores: Scores) -> list[str]:
    """Say how good the model is. The first item is the verdict, and the others explain it."""
    if "pairs" in scores:
        return [
            "Asked whether two images are of the same class, the features give the wrong answer "
            f"for {scores['equal_error_rate']:.1%} of the pairs. Guessing would be wrong for half."
        ]
    if not scores["count"]:
        return ["No image was scored, so it is not known how good this model is."]

    trials = scores.get("trials", [scores])
    if "pass_fail" in scores:
        sentences = _pass_fail_sentences(scores["pass_fail"])
    else:
        sentences = _accuracy_sentences(scores, trials)

    if scores.get("answered", 1) < 1:
        sentences.append(f"Only {scores['answered']:.1%} of the images got a label.")
    if len(trials) > 1:
        errors = ", ".join(percent(trial["error"]) for trial in trials)
        sentences.append(
            f"The scores are means of {len(trials)} trials, whose errors are {errors}. The details "
            "about classes and images are those of the first trial."
        )
    return sentences


def _pass_fail_sentences(scores: PassFailScores) -> list[str]:
    lines = _pass_fail_lines(scores)
    return [
        f"Faults found: {lines['faults found']}. False alarms: {lines['false alarms']}.",
        f"A part passes only if its label is {scores['normal']!r}. A false alarm is a good part "
        "that fails. If parts were failed at random, the two percentages would be the same.",
    ]


def _accuracy_sentences(scores: Scores, trials: list[Scores]) -> list[str]:
    low = min(trial["accuracy_interval"][0] for trial in trials)
    high = max(trial["accuracy_interval"][1] for trial in trials)
    sentences = [
        f"The model is right for {scores['accuracy']:.1%} of {scores['count']:,} images. "
        f"Always naming the commonest class would be right for {scores['baseline']:.1%}.",
        f"On new images like these, expect {low:.0%} to {high:.0%}.",
    ]
    if low <= scores["baseline"]:
        sentences.append("That is not clearly better than the baseline.")

    recalls = {row["label"]: row["recall"] or 0 for row in trials[0]["per_class"] if row["count"]}
    hardest = min(recalls, key=lambda label: recalls[label])
    if recalls[hardest] < trials[0]["accuracy"]:
        sentences.append(f"The hardest class is {hardest!r}, with {recalls[hardest]:.0%} found.")
    return sentences


# The summary in lines, each of which is a name and a text.


def headline(scores: Scores) -> dict[str, str]:
    """Return the main scores as text, by the name of their line."""
    if "pairs" in scores:
        return _verification_lines(scores)
    if not scores["count"] and "answered" in scores:
        return {"answered": "0.00%: every image was rejected"}
    if not scores["count"]:
        return {"accuracy": "not measured", "model": scores["model"]}

    lines = _pass_fail_lines(scores["pass_fail"]) if "pass_fail" in scores else {}
    lines |= _count_lines(scores)
    if not only_passes_or_fails(scores):  # Otherwise the accuracy would add nothing.
        lines |= _accuracy_lines(scores)
    if "model" in scores:
        lines["model"] = scores["model"]
    return lines


def _verification_lines(scores: Scores) -> dict[str, str]:
    error_rate = scores["equal_error_rate"]
    return {
        "images": f"{scores['count']:,} of {scores['class_count']:,} classes",
        "pairs": f"{scores['pairs']:,}, of which {scores['matching_pairs']:,} match",
        "AUC": f"{scores['auc']:.4f}",
        "equal error rate": f"{error_rate:.2%}, at a cosine of {scores['threshold']:.4f}",
    }


def _count_lines(scores: Scores) -> dict[str, str]:
    """Say how many images were scored, and how many were not."""
    lines = {"images": f"{scores['count']:,}"}
    if scores.get("group_count", scores["count"]) < scores["count"]:
        lines["groups"] = f"{scores['group_count']:,}; the interval counts these, not the images"
    if scores["left_out"]:
        lines["left out"] = f"{scores['left_out']:,}, because they or their group were trained on"
    if scores.get("answered", 1) < 1:
        if scores["turned_away"]:
            remark = f"{scores['turned_away']:,} with no label count as mistakes"
        else:
            remark = "the figures are of those images"
        lines["answered"] = f"{percent(scores['answered'])}; {remark}"
    return lines


def _accuracy_lines(scores: Scores) -> dict[str, str]:
    if scores.get("deviation") is not None:
        trial_count = len(scores["trials"])
        spread = f"± {percent(scores['deviation'])} (mean and deviation of {trial_count} trials)"
    else:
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


def _pass_fail_lines(scores: PassFailScores) -> dict[str, str]:
    lines = {
        "faults found": _failed_share(
            "faulty", scores["faulty"], scores["recall"], scores["recall_interval"]
        ),
        "false alarms": _failed_share(
            "good", scores["good"], scores["false_alarms"], scores["false_alarms_interval"]
        ),
    }
    by_kind = [
        f"{kind!r} {share:.0%}"
        for kind, share in scores["failed_by_class"].items()
        if kind != scores["normal"]
    ]
    if len(by_kind) > 1:
        lines["found by kind"] = ", ".join(by_kind)
    if scores["auc"] is not None:
        lines["pass or fail AUC"] = f"{scores['auc']:.4f}"
    return lines


def _failed_share(kind: str, count: int, share: float | None, interval: list[float] | None) -> str:
    """Say what share of the good images failed, or of the faulty ones."""
    if share is None or interval is None:
        return f"unknown, as there is no {kind} image to score"
    low, high = interval
    return f"{share:.1%} of {count:,} {kind} images (95% interval {low:.1%} to {high:.1%})"


def comparison_lines(scores: Scores) -> dict[str, str]:
    """Return the comparison of two models as text, by the name of each line."""
    old, new = scores["models"]
    comparison = scores["comparison"]

    lines = {"images": f"{comparison['count']:,}"} | new.get("about", {})
    if scores["left_out"]:
        lines["left out"] = (
            f"{scores['left_out']:,}, because a model trained on them or their group"
        )
    lines["old"] = _one_line_summary(old)
    lines["new"] = _one_line_summary(new)
    lines["fixed, broken"] = f"{len(comparison['fixed']):,} and {len(comparison['broken']):,}"

    points = 100 * comparison["difference"]
    low, high = (100 * end for end in comparison["difference_interval"])
    lines["difference"] = f"{points:+.2f} points (95% interval {low:+.2f} to {high:+.2f})"
    lines["verdict"] = comparison["verdict"]
    return lines


def _one_line_summary(scores: Scores) -> str:
    phrases = [f"accuracy {percent(scores['accuracy'])}"]
    pass_fail = scores.get("pass_fail")
    if pass_fail:
        phrases.append(f"faults found {percent(pass_fail['recall'])}")
        phrases.append(f"false alarms {percent(pass_fail['false_alarms'])}")
    phrases.append(f"by {scores['model']}")
    return ", ".join(phrases)


# The classes.


def class_rows(scores: Scores) -> list[list[str]]:
    """Return a row of text for each class, with the columns of CLASS_COLUMNS."""
    return [
        [
            row["label"],
            str(row["count"]),
            percent(row["precision"]),
            percent(row["recall"]),
            percent(row["specificity"]),
        ]
        for row in scores["per_class"]
    ]


def commonest_confusion(scores: Scores) -> str | None:
    """Describe the mistake that was made most often, if any was made."""
    mistakes = np.array(scores["confusion"])
    np.fill_diagonal(mistakes, 0)
    if not mistakes.any():
        return None
    true_index, predicted_index = np.unravel_index(mistakes.argmax(), mistakes.shape)
    names = scores["classes"]
    total = scores["per_class"][true_index]["count"]
    return (
        f"{mistakes.max()} of {total} images of {names[true_index]!r} were taken for "
        f"{names[predicted_index]!r}"
    )


class NotebookScores(dict[str, Any]):
    """The dictionary of scores that `run` and `evaluate` return. A notebook shows it as tables."""

    def to_pandas(self) -> Any:
        """Return a DataFrame with a row for each class. It needs pandas."""
        import pandas

        return pandas.DataFrame(self.get("per_class"))

    def _repr_html_(self) -> str:
        scores = cast(Scores, self)
        if "comparison" in scores:
            return html_table(comparison_lines(scores).items())

        lines = list(headline(scores).items())
        lines += [("note", text) for text in scores["notes"]]
        lines += [("advice", text) for text in scores.get("advice", ())]
        classes = [CLASS_COLUMNS, *class_rows(scores)] if scores.get("per_class") else []
        return html_table(lines) + html_table(classes)
