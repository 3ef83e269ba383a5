"""Scores as rows of text, for the terminal and the report alike."""

from typing import Any, cast

import numpy as np

from hybridnet_cli.runtime.text import html_table
from hybridnet_cli.tasks.pass_fail import ANOMALY
from hybridnet_cli.validation.results import PassFailScores, Scores

CLASS_COLUMNS = ["class", "images", "precision", "recall", "specificity"]


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def plain_summary(scores: Scores) -> list[str]:
    """How good the model is, in one sentence; then sentences on how to take that."""
    if "pairs" in scores:
        return [
            f"Asked whether two images are of one class, the features err on "
            f"{scores['equal_error_rate']:.1%} of the pairs. Guessing would err on half."
        ]
    if not scores["count"]:
        return ["No image was scored, so it is not known how good this model is."]
    trials = scores.get("trials", [scores])
    if "pass_fail" in scores:
        verdicts = _verdicts(scores["pass_fail"])
        lines = [
            f"Faults found: {verdicts['faults found']}. False alarms: {verdicts['false alarms']}.",
            f"A part passes only if its label is {scores['pass_fail']['normal']!r}. A false alarm "
            "is a good part that fails. Failing parts at random would find no greater share of "
            "the faults than of the good parts.",
        ]
    else:
        low = min(trial["accuracy_interval"][0] for trial in trials)
        high = max(trial["accuracy_interval"][1] for trial in trials)
        lines = [
            f"The model is right for {scores['accuracy']:.1%} of {scores['count']:,} images. "
            f"Always naming the commonest class would be right for {scores['baseline']:.1%}.",
            f"On new images like these, expect {low:.0%} to {high:.0%}.",
        ]
        if low <= scores["baseline"]:
            lines.append("That is not clearly better than the baseline.")
        present = [row for row in trials[0]["per_class"] if row["count"]]
        worst = min(present, key=lambda row: row["recall"] or 0)
        if (recall := worst["recall"] or 0) < trials[0]["accuracy"]:
            lines.append(f"The hardest class is {worst['label']!r}, with {recall:.0%} found.")
    if scores.get("answered", 1) < 1:
        lines.append(f"Only {scores['answered']:.1%} of the images got a label.")
    if len(trials) > 1:
        errors = ", ".join(percent(trial["error"]) for trial in trials)
        lines.append(
            f"The scores are means of {len(trials)} trials, whose errors are {errors}. All that is "
            "said of classes and images is of the first."
        )
    return lines


def headline(scores: Scores) -> dict[str, str]:
    if "pairs" in scores:
        return {
            "images": f"{scores['count']:,} of {scores['class_count']:,} classes",
            "pairs": f"{scores['pairs']:,}, of which {scores['matching_pairs']:,} match",
            "AUC": f"{scores['auc']:.4f}",
            "equal error rate": f"{scores['equal_error_rate']:.2%}, at a cosine of "
            f"{scores['threshold']:.4f}",
        }
    if not scores["count"] and "answered" in scores:
        return {"answered": "0.00%: every image was rejected"}
    if not scores["count"]:
        return {"accuracy": "not measured", "model": scores["model"]}
    accuracy = percent(scores["accuracy"])
    if scores.get("deviation") is not None:
        trials = len(scores["trials"])
        accuracy += f" ± {percent(scores['deviation'])} (mean and deviation of {trials} trials)"
    else:
        accuracy += " (95% interval {} to {})".format(*map(percent, scores["accuracy_interval"]))
    lines = _verdicts(scores["pass_fail"]) if "pass_fail" in scores else {}
    lines["images"] = f"{scores['count']:,}"
    if scores.get("group_count", scores["count"]) < scores["count"]:
        lines["groups"] = f"{scores['group_count']:,}; the interval counts these, not the images"
    if scores["left_out"]:
        lines["left out"] = f"{scores['left_out']:,}, because they or their group were trained on"
    if scores.get("answered", 1) < 1:
        lines["answered"] = percent(scores["answered"])
        if scores["turned_away"]:
            lines["answered"] += f"; {scores['turned_away']:,} with no label count as mistakes"
        else:
            lines["answered"] += "; the figures are of those images"
    model = {"model": scores["model"]} if "model" in scores else {}
    if "pass_fail" in scores and scores.get("trials", [scores])[0]["classes"][1:] == [ANOMALY]:
        return lines | model  # It names no faults, so the accuracy would add nothing.
    lines["accuracy"] = accuracy
    lines["error"] = percent(scores["error"])
    lines["balanced accuracy"] = percent(scores["balanced_accuracy"])
    for k, share in scores.get("top_k", {}).items():
        if 1 < int(k) < len(scores["classes"]) - len(scores["unknown_classes"]):
            lines[f"top-{k} accuracy"] = percent(share)
    lines["baseline"] = f"{percent(scores['baseline'])}, by always naming the commonest class"
    if scores["auc"] is not None and "pass_fail" not in scores:
        lines["AUC"] = f"{scores['auc']:.4f}"
    if scores["calibration_error"] is not None:
        lines["calibration error"] = percent(scores["calibration_error"])
    return lines | model


def _verdicts(scores: PassFailScores) -> dict[str, str]:
    def share(kind: str, count: int, figure: float | None, interval: list[float] | None) -> str:
        if figure is None or interval is None:
            return f"unknown, as there is no {kind} image to score"
        low, high = interval
        return f"{figure:.1%} of {count:,} {kind} images (95% interval {low:.1%} to {high:.1%})"

    found = share("faulty", scores["faulty"], scores["recall"], scores["recall_interval"])
    alarms = share("good", scores["good"], scores["false_alarms"], scores["false_alarms_interval"])
    lines = {"faults found": found, "false alarms": alarms}
    faults = {k: v for k, v in scores["failed_by_class"].items() if k != scores["normal"]}
    if len(faults) > 1:
        lines["found by kind"] = ", ".join(f"{kind!r} {rate:.0%}" for kind, rate in faults.items())
    return lines | ({} if scores["auc"] is None else {"pass or fail AUC": f"{scores['auc']:.4f}"})


def class_rows(scores: Scores) -> list[list[str]]:
    rows = []
    for row in scores["per_class"]:
        shares = row["precision"], row["recall"], row["specificity"]
        rows.append([row["label"], str(row["count"]), *map(percent, shares)])
    return rows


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
        """A DataFrame with a row for each class. It needs pandas."""
        import pandas

        return pandas.DataFrame(self.get("per_class"))

    def _repr_html_(self) -> str:
        scores = cast(Scores, self)
        if "comparison" in scores:
            return html_table(comparison_lines(scores).items())
        classes = [CLASS_COLUMNS, *class_rows(scores)] if scores.get("per_class") else []
        remarks = [("note", text) for text in scores["notes"]]
        remarks += [("advice", text) for text in scores.get("advice", ())]
        return html_table([*headline(scores).items(), *remarks]) + html_table(classes)


def comparison_lines(scores: Scores) -> dict[str, str]:
    (old, new), comparison = scores["models"], scores["comparison"]
    low, high = (100 * end for end in comparison["difference_interval"])
    lines = {"images": f"{comparison['count']:,}"} | new.get("about", {})
    if left_out := scores["left_out"]:
        lines["left out"] = f"{left_out:,}, because a model trained on them or their group"
    for name, model in ("old", old), ("new", new):
        figures = [f"accuracy {percent(model['accuracy'])}"]
        if verdicts := model.get("pass_fail"):
            figures.append(f"faults found {percent(verdicts['recall'])}")
            figures.append(f"false alarms {percent(verdicts['false_alarms'])}")
        lines[name] = ", ".join([*figures, f"by {model['model']}"])
    lines["fixed, broken"] = f"{len(comparison['fixed']):,} and {len(comparison['broken']):,}"
    lines["difference"] = (
        f"{100 * comparison['difference']:+.2f} points (95% interval {low:+.2f} to {high:+.2f})"
    )
    return lines | {"verdict": comparison["verdict"]}
