"""The metrics of tagging, and their wording."""

from collections.abc import Iterable, Sequence
from itertools import chain
from statistics import fmean
from typing import cast

import numpy as np

from hybridnet_cli.data.groups import group_numbers
from hybridnet_cli.data.tables.names import natural_key
from hybridnet_cli.data.tables.tags import split_tags
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.runtime.text import percent, quoted
from hybridnet_cli.tasks.base import Predictions
from hybridnet_cli.tasks.class_metrics import Reliability, binned_reliability
from hybridnet_cli.tasks.scored import scored_part
from hybridnet_cli.tasks.wording import count_lines, general_advice, spread_of_trials
from hybridnet_cli.validation.results import Scores, TagScores, first_trial
from hybridnet_cli.validation.statistics import roc_auc

MEASURES = "macro_f1 macro_f1_interval macro_auc baseline_f1 calibration_error per_tag".split()
AVERAGED = "macro_f1 macro_auc baseline_f1 calibration_error".split()
RESAMPLES = 400  # of the bootstrap. More give a steadier interval, and take longer.
# A tag whose AUC is below this is told little better than by guessing.
USELESS_AUC = 0.6
# Below this mean F1, a better method is worth suggesting.
POOR_F1 = 0.9


def tag_matrix(labels: Iterable[str], tags: Sequence[str]) -> Array:
    """Return images × tags: whether each image's label lists each of these tags."""
    rows = {}
    labels = list(labels)
    for label in set(labels):
        listed = set(split_tags(label))
        rows[label] = [tag in listed for tag in tags]
    return np.array([rows[label] for label in labels], bool).reshape(len(labels), len(tags))


def tag_metrics(predictions: Predictions) -> Scores:
    """Score the tags that the model has learned. An image that got no label has none of them."""
    scored, scores = scored_part(predictions)
    tags = predictions.classes
    all_tags = set(chain.from_iterable(map(split_tags, set(scored.truth))))
    scores["count"] = len(scored.ids)
    scores["unlearned_tags"] = sorted(all_tags.difference(tags), key=natural_key)
    if not scored.ids:
        return scores | cast(Scores, dict.fromkeys(MEASURES))

    has_tag = tag_matrix(scored.truth, tags)
    is_given = (scored.scores > 0) & scored.answered[:, None]
    assert scored.probabilities is not None
    probabilities = scored.probabilities * scored.answered[:, None]
    per_tag = list(map(_tag_scores, tags, has_tag.T, is_given.T, probabilities.T))

    is_present = has_tag.any(axis=0)
    shares = has_tag.mean(axis=0)[is_present]
    found = (has_tag & is_given)[:, is_present]
    wrong = (has_tag != is_given)[:, is_present]
    groups = group_numbers(scored.groups or [""] * len(has_tag))
    return scores | {
        "macro_f1": _mean_of_known(row["f1"] for row in per_tag),
        "macro_f1_interval": f1_interval(found, wrong, groups),
        "macro_auc": _mean_of_known(row["auc"] for row in per_tag),
        "baseline_f1": _mean_of_known(2 * shares / (1 + shares)),
        "calibration_error": tag_reliability(scored).error if scored.answered.any() else None,
        "per_tag": per_tag,
    }


def _tag_scores(tag: str, has_tag: Array, is_given: Array, probabilities: Array) -> TagScores:
    count = int(has_tag.sum())
    given = int(is_given.sum())
    found = int(np.count_nonzero(has_tag & is_given))
    return {
        "label": tag,
        "count": count,
        "precision": found / given if given else None,
        "recall": found / count if count else None,
        "f1": 2 * found / (count + given) if count else None,
        "auc": roc_auc(probabilities, has_tag),
    }


def _mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def f1_interval(found: Array, wrong: Array, groups: Array) -> list[float] | None:
    """Return the 95% interval of the mean F1, by a Bayesian bootstrap of the groups.

    `found` and `wrong` count the right answers and the mistakes, as images × classes. Each class
    has a prior of half of each, so that a few images that are all right do not give certainty.
    """
    if not found.size:
        return None
    groups = np.unique(groups, return_inverse=True)[1]
    random = np.random.default_rng(0)
    means = []
    for _ in range(RESAMPLES):
        weights = random.exponential(size=groups.max() + 1)[groups]
        prior_found, prior_wrong = random.gamma(0.5, size=(2, found.shape[1]))
        twice_found = 2 * (weights @ found + prior_found)
        means.append(np.mean(twice_found / (twice_found + weights @ wrong + prior_wrong)))
    low, high = np.quantile(means, [0.025, 0.975])

    measured = np.mean(2 * found.sum(axis=0) / (2 * found.sum(axis=0) + wrong.sum(axis=0)))
    return [float(min(low, measured)), float(max(high, measured))]


def tag_reliability(predictions: Predictions) -> Reliability:
    """Compare the probabilities of all the tags with how often those are there."""
    scored = predictions.select(np.flatnonzero(predictions.has_truth & predictions.answered))
    assert scored.probabilities is not None
    has_tag = tag_matrix(scored.truth, scored.classes)
    return binned_reliability(scored.probabilities.ravel(), has_tag.ravel())


# Wording.


def in_decimals(value: float | None) -> str:
    """Write an F1 or an AUC, or a dash if it was not measured."""
    return "-" if value is None else f"{value:.3f}"


def detail_table(scores: Scores) -> list[list[str]]:
    """Return a header, and a row for each tag."""
    rows = [["tag", "images", "precision", "recall", "F1", "AUC"]]
    for row in scores["per_tag"]:
        shares = map(percent, [row["precision"], row["recall"]])
        rows.append(
            [row["label"], str(row["count"]), *shares, *map(in_decimals, [row["f1"], row["auc"]])]
        )
    return rows


def summary_lines(scores: Scores) -> dict[str, str]:
    """Return the main scores, by name."""
    spread = spread_of_trials(scores, in_decimals)
    if not spread and scores.get("macro_f1_interval"):
        spread = "(95% interval {:.3f} to {:.3f})".format(*scores["macro_f1_interval"] or ())
    return count_lines(scores) | {
        "mean F1": f"{in_decimals(scores['macro_f1'])} {spread}".strip(),
        "baseline": f"{in_decimals(scores['baseline_f1'])}, by always giving every tag",
        "mean AUC": in_decimals(scores["macro_auc"]),
        "calibration error": percent(scores["calibration_error"]),
    }


def summary_sentences(scores: Scores) -> list[str]:
    """Say how well the tags are found, and what to expect on new images."""
    trial = first_trial(scores)
    if not trial["macro_f1_interval"]:
        return ["No image has any of the model's tags, so it is not known how well it finds them."]
    low, high = trial["macro_f1_interval"]
    hardest = min((row for row in trial["per_tag"] if row["count"]), key=lambda row: row["f1"] or 0)
    return [
        f"On {scores['count']:,} images, the tags have a mean F1 of "
        f"{in_decimals(scores['macro_f1'])}. Always giving every tag would score "
        f"{in_decimals(scores['baseline_f1'])}.",
        "A tag's F1 is 1 if it is never missed or given wrongly, and 0 if it is never found.",
        f"On new images like these, expect {low:.2f} to {high:.2f}.",
        f"The hardest tag is {quoted(hardest['label'])}, with {in_decimals(hardest['f1'])}.",
    ]


def weakness(scores: Scores) -> str:
    """Name any tags that the model tells little better than guessing would."""
    aucs = {row["label"]: row["auc"] for row in scores["per_tag"] if row["auc"] is not None}
    useless = [tag for tag in sorted(aucs, key=lambda tag: aucs[tag]) if aucs[tag] < USELESS_AUC]
    if not useless:
        return ""
    return f"This model is hardly better than guessing for {some_of(list(map(quoted, useless)))}."


def advice(scores: Scores, is_pretrained: bool) -> list[str]:
    """Say what to try next."""
    is_poor = (scores["macro_f1"] or 0) < POOR_F1
    return general_advice(weakness(scores), is_poor and not is_pretrained)
