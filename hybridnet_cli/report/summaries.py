"""These functions put scores into words, for the terminal, the report and notebooks alike."""

from typing import Any, cast

import numpy as np

from hybridnet_cli.runtime.text import html_table, percent, quoted
from hybridnet_cli.tasks.choosing import TASKS
from hybridnet_cli.tasks.pass_fail import only_passes_or_fails
from hybridnet_cli.tasks.wording import shortcut_sentence
from hybridnet_cli.validation.results import Scores, first_trial

CLASS_COLUMNS = ["class", "images", "precision", "recall", "specificity"]


def has_class_table(scores: Scores) -> bool:
    """Tell whether the scores have a table of classes that is worth showing."""
    trial = first_trial(scores)
    return bool(trial.get("confusion")) and not only_passes_or_fails(trial)


# The summary in sentences.


def weakness(scores: Scores) -> str:
    """Say why the model should not be relied on, or return the empty string."""
    if "pairs" in scores or not scores["count"]:
        return ""
    return TASKS[scores["task"]].weakness(first_trial(scores))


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
    sentences = TASKS[scores["task"]].summary_sentences(scores)
    for shortcut in scores.get("shortcuts", ()):
        sentences[0] += f" But {shortcut_sentence(shortcut)}."
    if scores.get("answered", 1) < 1:
        sentences.append(f"Only {scores['answered']:.1%} of the images got a label.")
    if len(trials) > 1:
        figures = "; ".join(map(TASKS[scores["task"]].brief, trials))
        sentences.append(
            f"The scores are means of {len(trials)} trials, which gave {figures}. The details "
            "below are those of the first trial."
        )
    return sentences


# The summary in lines, each of which is a name and a text.


def headline(scores: Scores) -> dict[str, str]:
    """Return the main scores as text, by the name of their line."""
    if "pairs" in scores:
        return _verification_lines(scores)
    if not scores["count"] and "answered" in scores:
        return {"answered": "0.00%: every image was rejected"}

    if scores["count"]:
        lines = TASKS[scores["task"]].summary_lines(scores) | _shortcut_lines(scores)
    else:
        lines = {"accuracy": "not measured"}
    if "model" in scores:
        lines["model"] = scores["model"]
    return lines


def _shortcut_lines(scores: Scores) -> dict[str, str]:
    sentences = list(map(shortcut_sentence, scores.get("shortcuts", ())))
    return {"warning": ". Also, ".join(sentences)} if sentences else {}


def _verification_lines(scores: Scores) -> dict[str, str]:
    error_rate = scores["equal_error_rate"]
    return {
        "images": f"{scores['count']:,} of {scores['class_count']:,} classes",
        "pairs": f"{scores['pairs']:,}, of which {scores['matching_pairs']:,} match",
        "AUC": f"{scores['auc']:.4f}",
        "equal error rate": f"{error_rate:.2%}, at a cosine of {scores['threshold']:.4f}",
    }


def comparison_lines(scores: Scores) -> dict[str, str]:
    """Return the comparison of two models as text, by the name of each line."""
    old, new = scores["models"]
    comparison = scores["comparison"]
    task = TASKS[scores["task"]]

    lines = {"images": f"{comparison['count']:,}"} | new.get("about", {})
    if scores["left_out"]:
        lines["left out"] = (
            f"{scores['left_out']:,}, because a model trained on them or their group"
        )
    lines["old"] = f"{task.brief(old)}, by {old['model']}"
    lines["new"] = f"{task.brief(new)}, by {new['model']}"
    lines["fixed, broken"] = f"{len(comparison['fixed']):,} and {len(comparison['broken']):,}"

    lines["difference"] = task.describe_gain(
        comparison["difference"], *comparison["difference_interval"]
    )
    lines["verdict"] = comparison["verdict"]
    return lines | _shortcut_lines(scores)


def detail_table(scores: Scores) -> list[list[str]]:
    """Return the header and rows of the task's own table, for the first trial. It may have none."""
    if "pairs" in scores or not scores["count"]:
        return []
    return TASKS[scores["task"]].detail_table(first_trial(scores))


def threshold_rows(scores: Scores) -> list[list[str]]:
    """Return the header and rows of the table of thresholds. Only inspection has one."""
    trial = first_trial(scores)
    thresholds = trial["pass_fail"]["thresholds"] if "pass_fail" in trial else []
    if not thresholds:
        return []

    values = [row["threshold"] for row in thresholds]
    columns = [
        ["--threshold", *("1 (default)" if value == 1 else f"{value:.2f}" for value in values)]
    ]
    shares_by_title = {
        "faults found": [row["recall"] for row in thresholds],
        "false alarms": [row["false_alarms"] for row in thresholds],
    }
    for title, shares in shares_by_title.items():
        if None not in shares:  # They are unknown if there is no such image.
            columns.append([title, *(f"{share:.1%}" for share in shares)])
    return [list(row) for row in zip(*columns, strict=True)]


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
    verb = "was" if mistakes.max() == 1 else "were"
    return (
        f"{mistakes.max()} of {total} images of {quoted(names[true_index])} {verb} taken for "
        f"{quoted(names[predicted_index])}"
    )


class NotebookScores(dict[str, Any]):
    """The dictionary of scores that `run` and `evaluate` return. A notebook shows it as tables."""

    def to_pandas(self) -> Any:
        """Return a DataFrame with a row for each class or tag. It needs pandas."""
        import pandas

        return pandas.DataFrame(self.get("finding", self).get("per_class") or self.get("per_tag"))

    def _repr_html_(self) -> str:
        scores = cast(Scores, self)
        if "comparison" in scores:
            return html_table(comparison_lines(scores).items())

        lines = list(headline(scores).items())
        lines += [("note", text) for text in scores["notes"]]
        lines += [("advice", text) for text in scores.get("advice", ())]
        classes = [CLASS_COLUMNS, *class_rows(scores)] if scores.get("per_class") else []
        return html_table(lines) + html_table(classes or detail_table(scores))
