"""These functions find what `audit` lists: doubtful labels, near-duplicates and outliers."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from hybridnet_cli.data.dataset import PREVIEW_SIZE, Dataset
from hybridnet_cli.data.grouping import with_near_duplicates
from hybridnet_cli.data.near_duplicates import MIN_CORRELATION, Matches, retake_sets
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.labelling.embeddings import to_unit_length
from hybridnet_cli.learn.ridge import MAX_GRAM_SIZE, inverse, solve
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import collect
from hybridnet_cli.settings.tasks import CLASSES
from hybridnet_cli.tasks.base import DecisionInputs, Predictions, Task
from hybridnet_cli.validation.held_out import HeldOutScores
from hybridnet_cli.validation.splits import Folds, class_weights, tested_indices

# The penalty of the model that checks the labels. It is high, so that a wrong label cannot pull its
# neighbours along.
RIDGE_PENALTY = 0.3
# A large set is checked in this many folds. More folds train on more images, and take longer.
FOLD_COUNT = 10

# Images with this correlation are near-duplicates whatever their labels. With the same label, a
# lower correlation is often just a similar face or digit.
NEARLY_IDENTICAL = 0.97

# An image's isolation is its distance to its neighbour of this rank. So a few foreign images of one
# kind do not hide each other.
NEIGHBOUR_RANK = 5
# Neighbours are sought among this many images. More find closer neighbours, and take longer.
MAX_COMPARED_IMAGES = 3000
# A more isolated image is an outlier, in robust standard deviations. A lower limit lists more.
MAX_ISOLATION = 4
# A blank image varies by less than this share of a typical image's brightest pixel.
MAX_BLANK_RANGE = 0.005
# The scores of unreadable and of blank images, which put them before the isolated ones.
UNREADABLE_SCORE = 1000.0
BLANK_SCORE = 100.0

Issue = Literal["label", "duplicate", "outlier"]


class Suspect(NamedTuple):
    """An image with an issue. Within an issue, a higher score is worse."""

    image_index: int
    issue: Issue
    score: float
    detail: str
    likelier_class: str = ""  # the class that it looks like
    twin: int | None = None  # the index of its near-duplicate


# Doubtful labels.


def with_retakes_grouped(images: Dataset, matches: Matches) -> Dataset:
    """Put the retakes of one thing in one group, so that they cannot confirm its wrong label.

    Near-duplicates whose labels disagree stay apart, so that the many can outvote the one.
    """
    if images.label_kind != CLASSES:
        return with_near_duplicates(images, np.zeros(len(images), int), matches)[0]
    class_indices, _ = encode_labels(images.labels)
    grouped, _ = with_near_duplicates(images, class_indices, matches)
    if grouped.groups is None:
        return images

    distinct_pairs = set(zip(grouped.groups, class_indices, strict=True))
    class_counts = Counter(group for group, class_index in distinct_pairs if class_index >= 0)
    disagrees = [class_counts[group] > 1 for group in grouped.groups]
    old_groups = np.full(len(images), "", object) if images.groups is None else images.groups
    return replace(images, groups=np.where(disagrees, old_groups, grouped.groups))


def doubtful_labels(images: Dataset, task: Task, embeddings: Array, seed: int) -> Iterator[Suspect]:
    """Yield the images whose labels look wrong, and say which could not be checked."""
    if not task.is_categorical:
        return _contradicted(images, task, embeddings, seed)
    classes = images.classes
    labelled = np.flatnonzero(images.labels != "")
    folds = Folds.of(images, seed)[labelled]
    if not folds.can_validate:
        note(
            f"{images.name}: the labels were not checked, because that takes two classes with at "
            "least two images or groups each"
        )
        return iter([])
    too_small = [repr(classes[index]) for index in np.flatnonzero(folds.groups_per_class < 2)]
    if too_small:
        note(
            f"{images.name}: class {some_of(too_small)} has only one image or group, so its "
            "labels were not checked"
        )
    return held_out_suspects(images, embeddings, seed)


def held_out_suspects(images: Dataset, embeddings: Array, seed: int) -> Iterator[Suspect]:
    """Yield the images that a model, which has not seen their group, takes for another class."""
    classes = images.classes
    labelled = np.flatnonzero(images.labels != "")
    folds = Folds.of(images, seed)[labelled]
    if not folds.can_validate:
        return
    held_out = held_out_scores(to_unit_length(embeddings[labelled]), folds)
    indices = labelled[held_out.indices]
    scores = held_out.scores
    leads = scores.max(axis=1) - scores[range(len(scores)), held_out.labels]
    for position in np.flatnonzero(leads > 0):
        label = classes[held_out.labels[position]]
        likelier = classes[scores[position].argmax()]
        detail = f"labelled {label}; looks like {likelier}"
        yield Suspect(int(indices[position]), "label", float(leads[position]), detail, likelier)


def _contradicted(images: Dataset, task: Task, embeddings: Array, seed: int) -> Iterator[Suspect]:
    """Yield the images whose numbers or tags a model, which has not seen their group, doubts."""
    targets = Targets.of(images, task, seed)
    labelled = targets.labelled
    targets = targets[labelled]
    if not targets.folds.can_validate:
        note(f"{images.name}: the labels were not checked, as that takes three images or groups")
        return
    centred, offsets = targets.centred()
    vectors = to_unit_length(embeddings[labelled])
    held_out = _held_out_ridge(vectors, centred, np.ones(len(labelled)), targets.folds)
    held_out = replace(held_out, scores=held_out.scores + offsets)

    decision = task.fit_decision(DecisionInputs(targets.samples.labels, targets.folds, held_out))
    scores = decision.scores(held_out.scores)
    samples = targets.samples[held_out.indices]
    predictions = Predictions.of(samples, task, scores, decision.probabilities(scores))
    doubts = task.doubts(predictions)
    answers = predictions.labels
    for position in predictions.mistakes():
        detail = f"labelled {samples.labels[position]}; looks like {answers[position]}"
        index = int(labelled[held_out.indices[position]])
        yield Suspect(index, "label", float(doubts[position]), detail)


def held_out_scores(embeddings: Array, folds: Folds) -> HeldOutScores:
    """Score each image for each class, without its group. Every class weighs the same."""
    weights = class_weights(folds.labels, balance=True)[folds.labels]
    return _held_out_ridge(embeddings, np.eye(folds.labels.max() + 1)[folds.labels], weights, folds)


def _held_out_ridge(
    embeddings: Array, targets: Array, weights: Array, folds: Folds
) -> HeldOutScores:
    """Score each image by a ridge regression that has not seen its group.

    A large set is scored in folds, which takes time only in proportion to the number of images.
    """
    if len(embeddings) <= MAX_GRAM_SIZE:
        _, held_out = solve(embeddings @ embeddings.T, RIDGE_PENALTY / weights, targets, folds)
        return held_out

    embeddings = np.pad(embeddings, [(0, 0), (0, 1)], constant_values=1)  # for the bias
    splits = folds.k_fold(FOLD_COUNT)
    scores = np.zeros_like(targets)
    for train, test in splits:
        weighted = embeddings[train].T * weights[train]
        inverse_covariance = inverse(weighted @ embeddings[train], RIDGE_PENALTY)
        coefficients = inverse_covariance @ (weighted @ targets[train])
        scores[test] = embeddings[test] @ coefficients
    tested = tested_indices(splits)
    return HeldOutScores(tested, scores[tested], folds.labels[tested])


# Near-duplicates.


def duplicates(images: Dataset, matches: Matches) -> Iterator[Suspect]:
    """Yield the later image of each pair of near-duplicates, or both if their labels conflict.

    An image is listed once, with its worst pair. Retakes within a group are no issue.
    """
    ids = images.ids()
    labels = images.labels
    groups = images.groups
    worst: dict[int, Suspect] = {}
    for twin, index, correlation in _similar_pairs(matches, len(images)):
        are_labelled = labels[index] != "" and labels[twin] != ""
        labels_conflict = are_labelled and labels[index] != labels[twin]
        share_group = groups is not None and groups[index] != "" and groups[index] == groups[twin]
        is_later_copy = correlation >= NEARLY_IDENTICAL and twin < index and not share_group

        if labels_conflict:
            score = correlation + 1  # Any conflict is worse than any copy.
            detail = f"looks like {ids[twin]}, which is labelled {labels[twin]}"
        elif is_later_copy:
            score = correlation
            detail = f"looks like {ids[twin]}"
        else:
            continue
        if index not in worst or score > worst[index].score:
            worst[index] = Suspect(index, "duplicate", score, detail, twin=twin)
    return iter(worst.values())


def _similar_pairs(matches: Matches, count: int) -> Iterator[tuple[int, int, float]]:
    """Yield the indices and the correlation of retakes and nearly identical images, both ways."""
    retake_set_of = np.arange(count)
    for members in retake_sets(matches, count):
        retake_set_of[members] = members[0]

    in_same_set = retake_set_of[matches.pairs[:, 0]] == retake_set_of[matches.pairs[:, 1]]
    are_retakes = in_same_set & (matches.correlations >= MIN_CORRELATION)
    are_similar = are_retakes | (matches.correlations >= NEARLY_IDENTICAL)

    firsts, seconds = matches.pairs[are_similar].T.tolist()
    correlations = matches.correlations[are_similar].tolist()
    yield from zip(firsts, seconds, correlations, strict=True)
    yield from zip(seconds, firsts, correlations, strict=True)


# Outliers.


def outliers(images: Dataset, embeddings: Array, seed: int) -> Iterator[Suspect]:
    """Yield the images that are blank, or far from all the others."""
    is_blank = _find_blanks(images)
    for index, isolation in enumerate(_isolation(embeddings, seed).tolist()):
        if is_blank[index]:
            yield Suspect(index, "outlier", BLANK_SCORE, "it is blank")
        elif isolation > MAX_ISOLATION:
            yield Suspect(index, "outlier", isolation, "it is unlike the other images")


def _find_blanks(images: Dataset) -> Array:
    """Tell, for each image, whether its pixels are all nearly the same."""

    def pixel_ranges(indices: Array) -> Array:
        previews = images[indices].load(Preprocessing((32, 32), 1, "stretch"), PREVIEW_SIZE)
        return np.ptp(previews, axis=(1, 2, 3))

    typical_peak = np.median([summary.peak for summary in images.summaries])
    ranges = collect(pixel_ranges, len(images), 64, "looking for blanks")
    return ranges <= MAX_BLANK_RANGE * typical_peak


def _isolation(embeddings: Array, seed: int) -> Array:
    """Return each image's distance to its neighbours, in robust deviations above the median."""
    others = embeddings[sample(len(embeddings), MAX_COMPARED_IMAGES, seed)]
    if len(others) < 4 * NEIGHBOUR_RANK:
        return np.zeros(len(embeddings))

    def squared_distances(indices: Array) -> Array:
        # An image's own squared length does not change the order of its neighbours.
        partial_sums = np.square(others).sum(axis=1) - 2 * embeddings[indices] @ others.T
        to_neighbour = np.partition(partial_sums, NEIGHBOUR_RANK)[:, NEIGHBOUR_RANK]
        return to_neighbour + np.square(embeddings[indices]).sum(axis=1)

    squares = collect(squared_distances, len(embeddings), 256, "comparing images")
    distances = np.sqrt(squares.clip(0))

    # In a normal distribution, 84% lie below the median plus one standard deviation.
    median, upper = np.quantile(distances, [0.5, 0.84])
    deviation = max(upper - median, 0.025 * median, 1e-6)
    return (distances - median) / deviation
