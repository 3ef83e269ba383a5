"""The task of tagging: each image has any number of tags, and each tag is predicted on its own."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from itertools import chain
from statistics import stdev
from typing import Any, Self

import numpy as np

from hybridnet_cli.data.groups import group_numbers
from hybridnet_cli.data.label_kinds import Images
from hybridnet_cli.data.tables.names import natural_key, unify_spelling
from hybridnet_cli.data.tables.tags import (
    LOOSE_SEPARATORS,
    join_tags,
    separators_of,
    split_tags,
)
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array, constant_like
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.runtime.text import quoted
from hybridnet_cli.settings.results import ColumnSettings
from hybridnet_cli.settings.tasks import TAGS
from hybridnet_cli.tasks import tag_scores
from hybridnet_cli.tasks.base import Decision, DecisionInputs, Predictions, Task
from hybridnet_cli.tasks.calibration import fit_platt, sigmoid
from hybridnet_cli.tasks.scoring import means_of
from hybridnet_cli.tasks.tag_scores import tag_matrix
from hybridnet_cli.validation.results import Scores

# A tag is learned only if this many images have it and this many lack it, each of two groups or
# more. With fewer, neither its threshold nor its figure would mean anything.
MIN_EXAMPLES = 5
MAX_NAMED_TAGS = 20
# The inverse temperature of the loss that ranks the views, as for classes.
LOSS_INVERSE_TEMPERATURE = 2


@dataclass(frozen=True)
class TagThresholds(Decision):
    """For each tag, the head's score above which it is given, and its Platt scaling."""

    cuts: list[float]
    slopes: list[float]
    logits_at_cut: list[float]

    @classmethod
    def fit(cls, scores: Array, has_tag: Array) -> Self:
        """Cut held-out scores so that each tag is predicted as often as it occurs."""
        cuts = []
        slopes = []
        logits = []
        for tag_score, is_positive in zip(scores.T.astype(float), has_tag.T, strict=True):
            slope, intercept = fit_platt(tag_score, is_positive)
            if is_positive.any() and not is_positive.all():
                ranked = np.sort(tag_score)[::-1]
                cut = ranked[is_positive.sum() - 1 : is_positive.sum() + 1].mean()
            else:  # Only a fold can lack every example. Its scores stay near −1, or near 1.
                cut = 0
            cuts.append(float(cut))
            slopes.append(slope)
            logits.append(float(slope * cut + intercept))
        return cls(cuts, slopes, logits)

    def scores(self, head_scores: Any, anomaly_scores: Any = None) -> Any:
        return head_scores - constant_like(head_scores, np.array(self.cuts))

    @property
    def has_probabilities(self) -> bool:
        return True

    def probabilities(self, scores: Any) -> Any:
        slopes = constant_like(scores, np.array(self.slopes))
        return sigmoid(scores * slopes + constant_like(scores, np.array(self.logits_at_cut)))

    def describe(self) -> dict[str, Any]:
        return {"tag_thresholds": asdict(self)}

    def exported_outputs(self, scores: Any, sum_to_one: bool) -> dict[str, Any]:
        return {"probabilities": self.probabilities(scores), "tags": (scores > 0) * 1.0}

    def about(self, classes: list[str]) -> dict[str, str]:
        thresholds = sigmoid(np.array(self.logits_at_cut))
        pairs = [
            f"{quoted(tag)} {value:.2f}" for tag, value in zip(classes, thresholds, strict=True)
        ]
        listed = some_of(pairs, MAX_NAMED_TAGS)
        return {"thresholds": f"a tag is given if its probability is above: {listed}"}


@dataclass(frozen=True)
class Tags(Task):
    """Multi-label classification. `classes` are the tags, and a score over 0 gives one."""

    name = TAGS

    @classmethod
    def for_labels(cls, samples: Images) -> tuple[Self, Images]:
        """Find the tags that can be learned. Return the samples with one spelling for each."""
        separators = separators_of(samples.labels)
        tags_by_label = {label: split_tags(label, separators) for label in set(samples.labels)}
        written = np.array(
            [*chain.from_iterable(tags_by_label[label] for label in samples.labels)], object
        )
        spelling_of = dict(zip(written, unify_spelling(written), strict=True))
        labels = [
            label and join_tags(spelling_of[tag] for tag in tags_by_label[label])
            for label in samples.labels
        ]
        samples = replace(samples, labels=np.array(labels, object))

        all_tags = sorted(set(spelling_of.values()), key=natural_key)
        has_tag = tag_matrix(labels, all_tags)
        groups = (
            group_numbers(samples.groups) if samples.groups is not None else np.arange(len(labels))
        )
        learned = [
            tag
            for tag, members in zip(all_tags, has_tag.T, strict=True)
            if _are_enough(groups[members]) and _are_enough(groups[~members])
        ]
        need = (
            f"it takes {MIN_EXAMPLES} images with a tag and {MIN_EXAMPLES} without, from two "
            "groups or more"
        )
        if not learned:
            raise HybridNetError(f"{samples.name}: none of its tags can be learned; {need}")
        counts = dict(zip(all_tags, has_tag.sum(axis=0), strict=True))
        others = [f"{quoted(tag)} (on {counts[tag]:,})" for tag in all_tags if tag not in learned]
        if others:
            note(
                f"{samples.name}: these tags are not learned, and will never be given: "
                f"{some_of(others, MAX_NAMED_TAGS)}. To learn one, {need}"
            )
        return cls(learned), samples

    def encode(self, labels: Array) -> Array:
        return np.where(tag_matrix(labels, self.classes), 1.0, -1.0)

    def strata(self, labels: Array) -> Array:
        """Sort the images into strata by their rarest tag. Those without a tag come last."""
        has_tag = np.pad(tag_matrix(labels, self.classes), [(0, 0), (0, 1)], constant_values=True)
        counts = has_tag.sum(axis=0)
        rarest = np.where(has_tag, counts, np.inf).argmin(axis=1)
        is_labelled = labels != ""
        strata = np.full(len(labels), -1)
        strata[is_labelled] = np.unique(rarest[is_labelled], return_inverse=True)[1]
        return strata

    def loss(self, scores: Array, encoded: Array) -> float:
        """Return a smooth share of mistakes, in which each tag and its absence weigh the same."""
        centred = scores - encoded.mean(axis=0)
        signs = np.sign(encoded - encoded.mean(axis=0))
        margins = signs * centred / centred.std(axis=0).clip(1e-12)
        mistakes = sigmoid(-LOSS_INVERSE_TEMPERATURE * margins)
        shares = np.where(signs > 0, np.mean(signs > 0, axis=0), np.mean(signs <= 0, axis=0))
        return float(np.mean(mistakes / (2 * shares)))

    def fit_decision(self, validation: DecisionInputs) -> Decision:
        # One set of weights serves all the tags, so it flatters each one's scores very little.
        held_out = validation.held_out
        assert held_out
        has_tag = tag_matrix(validation.labels[held_out.indices], self.classes)
        return TagThresholds.fit(held_out.scores, has_tag)

    @classmethod
    def restore(cls, classes: list[str], stored: Mapping[str, Any]) -> tuple[Self, Decision]:
        return cls(classes), TagThresholds(**stored["tag_thresholds"])

    # Predicting.

    def labels(self, scores: Array) -> list[str]:
        names = np.array(self.classes, object)
        return [join_tags(names[is_given]) for is_given in scores > 0]

    def columns(
        self, predictions: Predictions, settings: ColumnSettings, keep_rejected: bool = False
    ) -> dict[str, Any]:
        assert predictions.probabilities is not None
        titles = [f"p_{tag}" for tag in self.classes]
        return {"label": predictions.labels} | dict(
            zip(titles, predictions.probabilities.T, strict=True)
        )

    def respell_labels(self, labels: Array) -> Array:
        known = {tag.casefold(): tag for tag in self.classes}
        is_loosely_separated = separators_of(labels) in LOOSE_SEPARATORS

        def tags_in(part: str) -> list[str]:
            """Split a part further only if that gives some of the model's tags."""
            for pieces in [part], *(split_tags(part, pattern) for pattern in LOOSE_SEPARATORS):
                if any(piece.casefold() in known for piece in pieces):
                    return [known.get(piece.casefold(), piece) for piece in pieces]
            return [part]

        def respelt(label: str) -> str:
            parts = split_tags(label)
            if is_loosely_separated:
                parts = [tag for part in parts for tag in tags_in(part)]
            return join_tags(
                tag if tag in self.classes else known.get(tag.casefold(), tag) for tag in parts
            )

        spellings = {label: label and respelt(label) for label in set(labels)}
        return np.array([spellings[label] for label in labels], object)

    # Scoring.

    def metrics(self, predictions: Predictions, top: int | None = None) -> Scores:
        return tag_scores.tag_metrics(predictions)

    def warnings(self, scores: Scores) -> list[str]:
        if not scores["unlearned_tags"]:
            return []
        names = some_of(list(map(quoted, scores["unlearned_tags"])), MAX_NAMED_TAGS)
        return [f"the results leave out the tags that the model has not learned: {names}"]

    def mean_metrics(self, trials: list[Scores]) -> Scores:
        f1_scores = [trial["macro_f1"] for trial in trials]
        deviation = stdev(f1_scores) if len(trials) > 1 and None not in f1_scores else None
        return means_of(trials, tag_scores.AVERAGED) | {"deviation": deviation}

    def errors(self, predictions: Predictions) -> Array:
        """Count each image's missing and surplus tags, even those that were not learned."""
        pairs = zip(predictions.labels, predictions.truth, strict=True)
        return np.array([len({*split_tags(given)} ^ {*split_tags(true)}) for given, true in pairs])

    def doubts(self, predictions: Predictions) -> Array:
        """Return the highest probability that the model gives to any of its wrong answers."""
        assert predictions.probabilities is not None
        has_tag = tag_matrix(predictions.truth, self.classes)
        of_opposite = np.where(has_tag, 1 - predictions.probabilities, predictions.probabilities)
        is_wrong = (has_tag != (predictions.scores > 0)) & predictions.has_truth[:, None]
        return np.where(is_wrong, of_opposite, 0).max(axis=1)

    def memberships(self, labels: Array) -> tuple[list[str], Array]:
        return self.classes, tag_matrix(labels, self.classes)

    def describe_labels(self, labels: Array) -> str:
        counts = Counter(chain.from_iterable(map(split_tags, labels)))
        sizes = counts.values()
        return f"with {len(counts):,} tags, each on {min(sizes):,} to {max(sizes):,} images"

    summary_lines = staticmethod(tag_scores.summary_lines)
    summary_sentences = staticmethod(tag_scores.summary_sentences)
    detail_table = staticmethod(tag_scores.detail_table)
    weakness = staticmethod(tag_scores.weakness)
    advice = staticmethod(tag_scores.advice)

    @staticmethod
    def brief(scores: Scores) -> str:
        return f"mean F1 {tag_scores.in_decimals(scores['macro_f1'])}"

    @staticmethod
    def describe_gain(gain: float, low: float, high: float) -> str:
        return f"{gain:.3f} fewer wrong tags an image (95% interval {low:.3f} to {high:.3f})"


def _are_enough(groups: Array) -> bool:
    return len(groups) >= MIN_EXAMPLES and len(set(groups)) > 1
