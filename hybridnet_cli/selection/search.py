"""The search: first a blend of branches, and then the augmentation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import islice
from math import prod
from typing import Any

import numpy as np

from hybridnet_cli.features.augmentation import copy_functions, with_copies
from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.branches import branches_for, layout_of
from hybridnet_cli.features.families.base import Branch, Family
from hybridnet_cli.features.gram import branch_grams
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.features.rows import rows_of_copies
from hybridnet_cli.images.imageset import ImageSet
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.progress import progress
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import in_threads
from hybridnet_cli.selection.candidates import candidates
from hybridnet_cli.selection.folds import Folds
from hybridnet_cli.selection.heldout import HeldOutScores
from hybridnet_cli.selection.ridge import FEW_ROWS, leave_one_out
from hybridnet_cli.settings.network import AUGMENTS

LEAST_ROWS, MOST_ROWS = 540, 1500  # of the Gram matrices, which grow with a large set
FILTER_PIXELS = 400_000
RESELECT_ROWS = 700  # With copies that make no more rows than this, the blend is chosen again.
MOST_BLENDED = 4
LIGHT_BRANCHES, LIGHT_ROWS, LIGHT_SHARE = 2, 250, 0.7
SLACK = 1.03  # A blend is steadier than a winner, so it may validate this much worse.
LEAST_GAIN = 0.015  # Copies must lower the loss by this share, and by half a standard error.
MOST_VALUES = 6 * 10**8  # Copies other than the mirror image stay within this many values.
MANY_IMAGES = 4000  # From here on, counts are reduced and the attention head is tried.
MOST_CELLS = 160  # With MANY_IMAGES images, the time and the store's size go by the cells.
COMPONENTS = 100


Found = tuple[list[str], list[str]]  # what was chosen, and why


@dataclass
class Choice:
    settings: dict[str, Any] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)


class Search:
    """Chooses the settings that are not fixed, for several training sets among the same images.

    Filters and Gram matrices see no labels, so the sets share them. Each set's choice rests on its
    own labels alone. A `light` search leaves time for cross-validation: it takes a smaller sample,
    tries the augmentation on the blend's first branches, and does not then choose the blend again.
    """

    def __init__(
        self,
        images: ImageSet,
        folds: Folds,
        fixed_settings: Mapping[str, Any],
        effort: int,
        context: Context,
        light: bool = False,
    ) -> None:
        self.images, self.folds, self.fixed, self.context = images, folds, fixed_settings, context
        self.plan, self.effort = Plan.for_images(images, fixed_settings), effort
        self.size = min(MOST_ROWS, max(LEAST_ROWS, len(images) // 4))
        most = max(LIGHT_ROWS, round(LIGHT_SHARE * len(images))) if light else self.size
        self.rows, self.light = folds.validation_sample(min(self.size, most)), light
        self.pixels = Pixels(images[self.rows].load_all, self.plan.preprocessing)
        self._learned: dict[Branch, Family] = {}

    def choose(self, training_sets: Sequence[Array]) -> list[Choice]:
        """A choice for each set of rows."""
        shape, many = self.plan.preprocessing.shape, len(self.images) >= MANY_IMAGES
        usual = {"size": shape[1:], "gray": shape[0] == 1} if shape[0] in (1, 3) else {}
        reason = "kept the defaults: validation needs two classes with two images"
        choices = [Choice(dict(usual), [reason]) for _ in training_sets]
        usable = [n for n, rows in enumerate(training_sets) if self._can_validate(rows)]
        sets = [training_sets[n] for n in usable]
        pool = {} if self.fixed.get("branch") or not sets else candidates(shape, self.fixed, many)
        pool = dict(islice(pool.items(), self.effort))
        blends = self._blends(pool, sets, [])
        augments: list[Found] = [(list(self.plan.augment), []) for _ in sets]
        if "augment" not in self.fixed:
            augments = self._augments([names for names, _ in blends], sets)
        for number, rows, (names, why), (augment, reasons) in zip(
            usable, sets, blends, augments, strict=True
        ):
            row_count = len(rows) * len(copy_functions(augment))
            if augment and row_count <= RESELECT_ROWS and not self.light:
                [(names, why)] = self._blends(pool, [rows], augment)
            choices[number] = choice = Choice(
                usual | {"branch": names, "augment": augment}, why + reasons
            )
            if many:
                choice.settings["reduce"] = self.fixed.get("reduce", COMPONENTS)
            elif row_count <= FEW_ROWS:
                choice.settings["loss"] = "squares"
                choice.reasons.append("loss squares, unless given: the SVM as it was validated")
        return choices

    def branches(self, names: list[str]) -> list[Branch]:
        return branches_for(self.plan.preprocessing.shape, {"branch": names, **self.fixed})

    def learned(self, branches: Iterable[Branch]) -> Blend:
        """These branches, with filters from a small sample."""
        branches, count = list(dict.fromkeys(branches)), prod(self.plan.preprocessing.size)
        some = sample(len(self.rows), FILTER_PIXELS // count + 1, self.context.seed)
        new = [branch for branch in branches if branch not in self._learned]
        blend = Blend.learn(new, self.pixels.map(lambda images: images[some]), self.context)
        self._learned |= zip(new, blend.families, strict=True)
        return Blend([self._learned[branch] for branch in branches])

    def _can_validate(self, rows: Array) -> bool:
        own = self.folds[np.intersect1d(rows, self.rows)]
        return len(own) > 0 and bool(np.count_nonzero(own.groups_per_class > 1) > 1)

    def _grams(
        self, branches: Iterable[Branch], places: Array, augment: list[str]
    ) -> dict[Branch, Array]:
        """Of the images at these places in the sample, each with its copies."""
        blend, found = self.learned(branches), {}
        pixels = self.pixels.map(lambda images: with_copies(images[places], augment))
        with progress("searching", len(blend.families), "networks") as advance:
            for branch, gram in branch_grams(blend, pixels):
                found[branch] = gram
                advance()
        return found

    def _own_part(
        self, grams: Mapping[Branch, Array], places: Array, rows: Array
    ) -> tuple[dict[Branch, Array], Folds]:
        """One training set's part of the matrices from `_grams`, and its folds."""
        own = np.flatnonzero(np.isin(self.rows[places], rows))
        copies = len(next(iter(grams.values()))) // len(places)
        kept = rows_of_copies(own, copies)
        parts = {branch: gram[np.ix_(kept, kept)] for branch, gram in grams.items()}
        return parts, self.folds[self.rows[places][own]]

    def _blends(
        self, pool: dict[str, list[Branch]], sets: list[Array], augment: list[str]
    ) -> list[Found]:
        if not pool:
            return [([], []) for _ in sets]
        places = np.arange(len(self.rows))
        grams = self._grams((b for branches in pool.values() for b in branches), places, augment)
        cells = MOST_CELLS if len(self.images) >= MANY_IMAGES else np.inf
        return list(
            in_threads(
                lambda rows: _grow_blend(pool, *self._own_part(grams, places, rows), cells), sets
            )
        )

    def _augments(self, blends: list[list[str]], sets: list[Array]) -> list[Found]:
        """For each set, the kinds of copy that help its blend."""
        tried = [self.branches(names[:LIGHT_BRANCHES] if self.light else names) for names in blends]
        sizes = [layout_of(self.branches(names)).size for names in blends]
        most = [
            max(2, min(FEW_ROWS, MOST_VALUES // size) // len(rows))
            for size, rows in zip(sizes, sets, strict=True)
        ]
        gains: list[dict[str, float]] = [{} for _ in sets]
        for kind in AUGMENTS:
            copies = len(copy_functions([kind]))
            if not (able := [n for n in range(len(sets)) if copies <= most[n]]):
                continue
            places = self.folds[self.rows].validation_sample(self.size // copies)
            grams = self._grams((branch for n in able for branch in tried[n]), places, [kind])
            for n in able:
                parts, folds = self._own_part({b: grams[b] for b in tried[n]}, places, sets[n])
                if gain := _gain_from_copies(np.sum(list(parts.values()), axis=0), folds):
                    gains[n][kind] = gain
        return list(map(_best_kinds, gains, most))


def _grow_blend(
    pool: dict[str, list[Branch]], grams: dict[Branch, Array], folds: Folds, most_cells: float
) -> Found:
    """Start from the best candidate, and add whichever helps most."""

    def joined(names: list[str]) -> list[Branch]:
        return [branch for name in names for branch in pool[name]]

    def validate(names: list[str]) -> tuple[list[str], HeldOutScores]:
        return names, leave_one_out(reduce(np.add, map(grams.__getitem__, joined(names))), folds)

    def cells(names: list[str]) -> int:
        return sum(view.cells for view in layout_of(joined(names)).views)

    alone = list(in_threads(validate, ([name] for name in pool)))
    chosen, best = min(alone, key=lambda pair: pair[1].loss)
    usual = "" if chosen == alone[0][0] else f", against {alone[0][1]} for the usual one"
    reasons = [
        f"tried {len(pool)} networks on {len(folds):,} images, leaving out one "
        f"{'group ' * folds.grouped}at a time",
        f"branch {chosen[0] or 'as given'}: the best alone, with {best}{usual}",
    ]
    least = best.loss
    while len(chosen) < MOST_BLENDED:
        larger = [[*chosen, name] for name in pool if name not in chosen]
        tried = list(
            in_threads(validate, (names for names in larger if cells(names) <= most_cells))
        )
        names, scores = min(tried, key=lambda pair: pair[1].loss, default=([], best))
        if not names or scores.loss > SLACK * least:
            break
        why = "" if scores.loss < 0.99 * least else " (no worse to speak of, and steadier)"
        chosen, least = names, min(least, scores.loss)
        reasons.append(f"branch {chosen[-1] or 'as given'}: blended in, for {scores}{why}")
    return chosen, reasons


def _gain_from_copies(gram: Array, folds: Folds) -> float:
    """The share by which the copies lower the loss, or 0 if they do not clearly."""
    if not len(folds) or not folds.testable.any():
        return 0
    copies = len(gram) // len(folds)
    plain = leave_one_out(gram[::copies, ::copies], folds)
    gain = plain.losses - leave_one_out(gram, folds).losses
    clear = gain.mean() > max(LEAST_GAIN * plain.loss, gain.std() / len(gain) ** 0.5 / 2)
    return gain.mean() / plain.loss if clear else 0


def _best_kinds(gains: dict[str, float], most_copies: int) -> Found:
    """The kinds that help at least half as much as the best."""
    chosen: list[str] = []
    for kind in sorted(gains, key=lambda kind: -gains[kind]):
        fits = len(copy_functions([*chosen, kind])) <= most_copies
        if gains[kind] > max(gains.values()) / 2 and fits:
            chosen.append(kind)
    reasons = [f"augment {kind}: lowers the loss by {gains[kind]:.0%}" for kind in chosen]
    return chosen, reasons or ["augment none: no copies that were tried clearly help"]
