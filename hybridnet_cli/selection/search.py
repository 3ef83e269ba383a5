"""The search: first a blend of branches, and then the augmentation."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from hybridnet_cli.features.augmentation import moves, with_copies
from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.branches import branches_for, layout_of
from hybridnet_cli.features.families.base import Branch
from hybridnet_cli.features.gram import branch_grams
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.features.plan import Plan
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
AGAIN_ROWS = 700  # With copies that make no more rows than this, the blend is chosen again.
MOST_BLENDED = 4
SLACK = 1.03  # A blend is steadier than a winner, so it may validate this much worse.
LEAST_GAIN = 0.015  # Copies must lower the loss by this share, and by half a standard error.
MOST_VALUES = 6 * 10**8  # Copies but the mirror image stay within this many features in all.
MANY_IMAGES = 4000  # From here on, counts are reduced and the attention head is tried.
MOST_CELLS = 160  # With MANY_IMAGES images, the time and the store's size go by the cells.
COMPONENTS = 100


Found = tuple[list[str], list[str]]  # what was chosen, and why


@dataclass
class Choice:
    settings: dict[str, Any] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)


def search(
    images: ImageSet,
    folds: Folds,
    fixed_settings: Mapping[str, Any],
    effort: int,
    context: Context,
) -> Choice:
    """Choose the settings that are not fixed, by trying `effort` candidates."""
    plan = Plan.for_images(images, fixed_settings)
    shape, many = plan.preprocessing.shape, len(images) >= MANY_IMAGES
    choice = Choice({"size": shape[1:], "gray": shape[0] == 1} if shape[0] in (1, 3) else {})
    if np.count_nonzero(folds.groups_a_class > 1) < 2:
        choice.reasons.append("kept the defaults: validation needs two classes with two images")
        return choice
    size = min(MOST_ROWS, max(LEAST_ROWS, len(images) // 4))
    rows = folds.validation_sample(size)
    validator = _Validator(Pixels(images[rows].load_all, plan.preprocessing), folds[rows], context)
    pool = (
        {}
        if fixed_settings.get("branch")
        else dict([*candidates(shape, fixed_settings, many).items()][:effort])
    )
    cells, augment = MOST_CELLS if many else np.inf, list(plan.augment)
    names, why = validator.blend(pool, cells, [])
    branches, reasons = branches_for(shape, {"branch": names, **fixed_settings}), list[str]()
    if "augment" not in fixed_settings:
        most = min(FEW_ROWS, MOST_VALUES // layout_of(branches).size) // len(images)
        augment, reasons = validator.augment(branches, max(2, most), size)
    if augment and len(images) * len(moves(augment)) <= AGAIN_ROWS:
        names, why = validator.blend(pool, cells, augment)
    choice.settings |= {"branch": names, "augment": augment}
    choice.reasons += why + reasons
    if many:
        choice.settings["reduce"] = fixed_settings.get("reduce", COMPONENTS)
    elif len(images) * len(moves(augment)) <= FEW_ROWS:
        choice.settings["loss"] = "squares"
        choice.reasons.append("loss squares, unless given: the SVM as it was validated")
    return choice


@dataclass(frozen=True)
class _Validator:
    """Compares settings on a sample of the training images."""

    pixels: Pixels
    folds: Folds
    context: Context

    def _learn(self, branches: list[Branch]) -> Blend:
        count = FILTER_PIXELS // prod(self.pixels.working.size) + 1
        some = sample(len(self.folds), count, self.context.seed)
        pixels = self.pixels.map(lambda images: images[some])
        return Blend.learn(list(dict.fromkeys(branches)), pixels, self.context)

    def _grams(
        self, blend: Blend, rows: Array | slice, augment: list[str]
    ) -> Iterator[tuple[Branch, Array]]:
        return branch_grams(blend, self.pixels.map(lambda all: with_copies(all[rows], augment)))

    def blend(self, pool: dict[str, list[Branch]], most_cells: float, augment: list[str]) -> Found:
        """Start from the best network, and add whichever helps most."""
        if not pool:
            return [], []
        blend, found = self._learn([b for branches in pool.values() for b in branches]), {}
        with progress("searching", len(blend.families), "networks") as advance:
            for branch, gram in self._grams(blend, slice(None), augment):
                found[branch] = gram
                advance()

        def joined(names: list[str]) -> list[Branch]:
            return [branch for name in names for branch in pool[name]]

        def validate(names: list[str]) -> tuple[list[str], HeldOutScores]:
            gram = np.sum([found[branch] for branch in joined(names)], axis=0)
            return names, leave_one_out(gram, self.folds)

        def cells(names: list[str]) -> int:
            return sum(view.cells for view in layout_of(joined(names)).views)

        alone = list(in_threads(validate, ([name] for name in pool)))
        chosen, best = min(alone, key=lambda pair: pair[1].loss)
        reasons: list[str] = []
        say = reasons.append
        say(f"tried {len(pool)} networks on {len(self.folds):,} images, leaving out one at a time")
        usual = "" if chosen == alone[0][0] else f", against {alone[0][1]} for the usual one"
        say(f"branch {chosen[0] or 'as given'}: the best alone, with {best}{usual}")
        least = best.loss
        while len(chosen) < MOST_BLENDED:
            larger = [[*chosen, name] for name in pool if name not in chosen]
            tried = list(in_threads(validate, (n for n in larger if cells(n) <= most_cells)))
            names, scores = min(tried, key=lambda pair: pair[1].loss, default=([], best))
            if not names or scores.loss > SLACK * least:
                break
            why = "" if scores.loss < 0.99 * least else " (no worse to speak of, and steadier)"
            chosen, least = names, min(least, scores.loss)
            say(f"branch {chosen[-1] or 'as given'}: blended in, for {scores}{why}")
        return chosen, reasons

    def augment(self, branches: list[Branch], most: int, size: int) -> Found:
        """The kinds of copy that help at least half as much as the best, up to `most` copies."""
        blend, gains = self._learn(branches), {}
        for kind in (kind for kind in AUGMENTS if len(moves([kind])) <= most):
            each = moves([kind])
            rows = self.folds.validation_sample(size // len(each))
            matrices = self._grams(blend, rows, [kind])
            gram = np.sum([gram for _, gram in matrices], axis=0)
            plain = leave_one_out(gram[:: len(each), :: len(each)], self.folds[rows])
            gain = plain.losses - leave_one_out(gram, self.folds[rows]).losses
            if gain.mean() > max(LEAST_GAIN * plain.loss, gain.std() / len(gain) ** 0.5 / 2):
                gains[kind] = gain.mean() / plain.loss
        chosen: list[str] = []
        for kind in sorted(gains, key=lambda kind: -gains[kind]):
            if gains[kind] > max(gains.values()) / 2 and len(moves([*chosen, kind])) <= most:
                chosen.append(kind)
        reasons = [f"augment {kind}: lowers the loss by {gains[kind]:.0%}" for kind in chosen]
        return chosen, reasons or ["augment none: no copies that were tried clearly help"]
