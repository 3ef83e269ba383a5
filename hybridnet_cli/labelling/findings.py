"""What audit holds against images: doubtful labels, look-alikes and outliers."""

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
from hybridnet_cli.labelling.embeddings import unit_rows
from hybridnet_cli.labelling.suspects import held_out_scores, isolation
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.runtime.threads import collect
from hybridnet_cli.validation.splits import Folds

NEARLY_IDENTICAL = 0.97  # a correlation
ISOLATED = 4  # robust deviations
UNREADABLE, BLANK = 1000.0, 100.0  # Their scores, which put them before the isolated images.
FLAT = 0.005  # A blank image varies by less than this share of a typical image's brightest pixel.

Issue = Literal["label", "duplicate", "outlier"]


class Suspect(NamedTuple):
    row: int
    issue: Issue
    score: float
    detail: str
    likelier: str = ""  # the class that it looks like
    twin: int | None = None  # the row of its look-alike


def with_retakes_grouped(images: Dataset, matches: Matches) -> Dataset:
    """Put the retakes of one thing in one group, so that they cannot vouch for its wrong label.

    Look-alikes whose labels disagree stay apart, so that the many can outvote the one.
    """
    labels = encode_labels(images.labels)[0]
    if (groups := with_near_duplicates(images, labels, matches)[0].groups) is None:
        return images
    pairs = Counter(group for group, label in set(zip(groups, labels, strict=True)) if label >= 0)
    named = np.full(len(images), "", object) if images.groups is None else images.groups
    return replace(images, groups=np.where([pairs[group] > 1 for group in groups], named, groups))


def doubtful_labels(images: Dataset, points: Array, seed: int) -> Iterator[Suspect]:
    """Images that a model which has not seen their group takes for another class."""
    labelled = np.flatnonzero(images.labels != "")
    folds, classes = Folds.of(images, seed)[labelled], images.classes
    if not folds.can_validate:
        note(f"{images.name}: labels are checked only if two classes have two images or groups")
        return
    if lone := [repr(classes[k]) for k in np.flatnonzero(folds.groups_per_class < 2)]:
        note(f"{images.name}: class {some_of(lone)} has one image or group, so it is not checked")
    held_out = held_out_scores(unit_rows(points[labelled]), folds)
    scores, labels, rows = held_out.scores, held_out.labels, labelled[held_out.indices]
    leads = scores.max(axis=1) - scores[range(len(rows)), labels]
    for place in np.flatnonzero(leads > 0):
        likelier = classes[scores[place].argmax()]
        detail = f"labelled {classes[labels[place]]}; looks like {likelier}"
        yield Suspect(int(rows[place]), "label", float(leads[place]), detail, likelier)


def duplicates(images: Dataset, matches: Matches) -> Iterator[Suspect]:
    """The later image of each pair with its worst twin, and both if either label may be wrong.

    Retakes within a group are no fault.
    """
    ids, labels, worst = images.ids(), images.labels, dict[int, Suspect]()
    sets = np.arange(len(images))
    for rows in retake_sets(matches, len(images)):
        sets[rows] = rows[0]
    retakes = np.equal(*sets[matches.pairs.T]) & (matches.correlations >= MIN_CORRELATION)
    alike = retakes | (matches.correlations >= NEARLY_IDENTICAL)
    pairs, correlations = matches.pairs[alike], matches.correlations[alike]
    both_ways = np.r_[pairs, pairs[:, ::-1]].tolist(), np.tile(correlations, 2).tolist()
    for (twin, row), likeness in zip(*both_ways, strict=True):
        differ = "" != labels[row] != labels[twin] != ""
        grouped = images.groups is not None and images.groups[row] == images.groups[twin] != ""
        # With one label, a lower correlation is often just a similar face or digit.
        if differ or (likeness >= NEARLY_IDENTICAL and twin < row and not grouped):
            label = f", which is labelled {labels[twin]}" if differ else ""
            detail = f"looks like {ids[twin]}{label}"
            if row not in worst or likeness + differ > worst[row].score:
                worst[row] = Suspect(row, "duplicate", likeness + differ, detail, twin=twin)
    return iter(worst.values())


def outliers(images: Dataset, points: Array, seed: int) -> Iterator[Suspect]:
    def spread(rows: Array) -> Array:
        small = images[rows].load(Preprocessing((32, 32), 1, "stretch"), PREVIEW_SIZE)
        return np.ptp(small, axis=(1, 2, 3))

    brightest = np.median([summary.peak for summary in images.summaries])
    blank = collect(spread, len(images), 64, "looking for blanks") <= FLAT * brightest
    for row, score in enumerate(isolation(points, seed).tolist()):
        if blank[row]:
            yield Suspect(row, "outlier", BLANK, "it is blank")
        elif score > ISOLATED:
            yield Suspect(row, "outlier", score, "it is unlike the other images")
