"""The search: first a blend of branches, then whether to crop, and then the augmentation."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from hybridnet_cli.features.augmentation import Copy, copy_functions
from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.blend_grams import WantedGram, blend_grams, branch_grams
from hybridnet_cli.features.branches import branches_for, layout_of
from hybridnet_cli.features.families.base import Branch, Family, SearchScope
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.features.rows import rows_of_copies
from hybridnet_cli.images.imageset import ImageSet
from hybridnet_cli.images.preprocessing import USUAL_AREA, cropped_share, typical_size, within_area
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.progress import progress
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import in_threads
from hybridnet_cli.selection.candidates import Pool, candidates
from hybridnet_cli.selection.folds import Folds
from hybridnet_cli.selection.ridge import FEW_ROWS, leave_one_out
from hybridnet_cli.selection.weighing import Ranked, ranked, weights_of
from hybridnet_cli.settings.network import AUGMENTS

LEAST_ROWS, MOST_ROWS = 540, 1500  # of the Gram matrices, which grow with a large set
PILOT_ROWS, SHORTLIST = 130, 10  # With many more images, only the best on a pilot sample go on.
LARGEST_AREA, LARGEST_PRETRAINED_AREA = 128 * 128, 224 * 224  # of the working images
FILTER_PIXELS = 400_000
MOST_BLENDED, LEAST_MERIT = int(os.environ.get("MOST", 5)), float(os.environ.get("MERIT", 0.15))
LIGHT_BRANCHES, LIGHT_ROWS, LIGHT_SHARE = 2, 250, 0.7
LEAST_GAIN = 0.015  # A change must lower the loss by this share, and by half a standard error.
MOST_VALUES = 6 * 10**8  # Copies other than the mirror image stay within this many values.
MANY_IMAGES = 4000  # From here on, counts are reduced and the attention head is tried.
MOST_CELLS = 160  # With MANY_IMAGES images, the time and the store's size go by the cells.
COMPONENTS = 100


@dataclass
class Choice:
    settings: dict[str, Any] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)


class Search:
    """Chooses the settings that are not fixed, for several training sets among the same images.

    Filters and Gram matrices see no labels, so the sets share them. Each set's choice rests on its
    own labels alone. A `light` search leaves time for cross-validation: it takes a smaller sample,
    and tries changes on the blend's first branches only.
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
        self.images, self.folds, self.context = images, folds, context
        self.fixed, self.effort, self.light = fixed_settings, effort, light
        self.many = len(images) >= MANY_IMAGES
        self.plan = Plan.for_images(images, self._working(self._largest_area) | {**self.fixed})
        self.size = min(MOST_ROWS, max(LEAST_ROWS, len(images) // 4))
        most = max(LIGHT_ROWS, round(LIGHT_SHARE * len(images))) if light else self.size
        self.rows = folds.validation_sample(min(self.size, most))
        self.pixels = Pixels(images[self.rows].load_all, self.plan.preprocessing)
        self._learned: dict[Branch, Family] = {}

    def choose(self, training_sets: Sequence[Array]) -> list[Choice]:
        """A choice for each set of rows. It includes the fixed settings."""
        reason = "kept the defaults: validation needs two classes with two images"
        choices = [
            Choice(self._working(USUAL_AREA) | {**self.fixed}, [reason]) for _ in training_sets
        ]
        usable = [n for n, rows in enumerate(training_sets) if self._can_validate(rows)]
        if not (sets := [training_sets[n] for n in usable]):
            return choices
        found = self._blends(sets)
        if "fit" not in self.fixed and cropped_share(
            self.images.summaries, self.pixels.working.size
        ):
            self._try_cropping(found, sets)
        if "augment" not in self.fixed:
            self._try_copies(found, sets)
        for number, rows, choice in zip(usable, sets, found, strict=True):
            choices[number] = choice
            if self.many:
                choice.settings.setdefault("reduce", COMPONENTS)
            elif len(rows) * len(copy_functions(choice.settings["augment"])) <= FEW_ROWS:
                choice.settings["loss"] = "squares"
                choice.reasons.append("loss squares, unless given: the SVM as it was validated")
        return choices

    def weights(self, settings: Mapping[str, Any]) -> dict[Branch, float]:
        """The branches of a choice, each without its weight, and their weights."""
        branches = branches_for(self.plan.preprocessing.shape, settings)
        return {replace(branch, weight=1): branch.weight for branch in branches}

    def grams(self, wanted: Sequence[WantedGram], pixels: Pixels) -> list[Array]:
        """As `blend_grams`, with the search's own filters."""
        return blend_grams(self._learn(b for each in wanted for b in each.weights), wanted, pixels)

    @property
    def _largest_area(self) -> int:
        if self.fixed.get("branch"):
            return USUAL_AREA
        return LARGEST_PRETRAINED_AREA if self.fixed.get("pretrained") else LARGEST_AREA

    def _working(self, area: int) -> dict[str, Any]:
        """Settings that keep the images whole, and at their own size up to this area."""
        summaries = self.images.summaries
        channels = max(summary.channels for summary in summaries)
        colour = {"gray": channels == 1} if channels in (1, 3) else {}
        return {"size": within_area(typical_size(summaries), area), "fit": "stretch"} | colour

    def _learn(self, branches: Iterable[Branch]) -> Blend:
        """These branches, with filters from a small sample."""
        branches = list(dict.fromkeys(branches))
        count = min(USUAL_AREA, prod(self.plan.preprocessing.size))
        some = sample(len(self.rows), FILTER_PIXELS // count + 1, self.context.seed)
        new = [branch for branch in branches if branch not in self._learned]
        blend = Blend.learn(new, self.pixels.selected(some), self.context)
        self._learned |= zip(new, blend.families, strict=True)
        return Blend([self._learned[branch] for branch in branches])

    def _can_validate(self, rows: Array, places: Array | slice = slice(None)) -> bool:
        own = self.folds[np.intersect1d(rows, self.rows[places])]
        return len(own) > 0 and bool(np.count_nonzero(own.groups_per_class > 1) > 1)

    def _own_part(self, places: Array, rows: Array) -> tuple[Array, Folds]:
        """Of some places in the sample, those that one training set has, and their folds."""
        own = np.flatnonzero(np.isin(self.rows[places], rows))
        return own, self.folds[self.rows[places][own]]

    def _blends(self, sets: list[Array]) -> list[Choice]:
        settings = self._working(self._largest_area) | {**self.fixed}
        if self.fixed.get("branch"):
            return [Choice(dict(settings)) for _ in sets]
        scope = SearchScope(self.pixels.working.shape, self.many, settings.pop("pretrained", ()))
        pool = candidates(scope, self.fixed, self.effort)
        if not pool:
            return [Choice(settings | {"branch": [], **self.fixed}) for _ in sets]
        shortlists = [list(pool) for _ in sets]
        if len(self.rows) > 1.5 * PILOT_ROWS and len(pool) > SHORTLIST:
            pilot = self.folds[self.rows].validation_sample(PILOT_ROWS)
            if all(self._can_validate(rows, pilot) for rows in sets):
                rankings = self._rankings(pool, shortlists, sets, pilot)
                shortlists = [[each.name for each in own[:SHORTLIST]] for own in rankings]
        choices = []
        for own in self._rankings(pool, shortlists, sets, np.arange(len(self.rows))):
            members = self._members(own, pool)
            texts = [
                ":".join(filter(None, [name, f"weight={weight:g}" * (weight != 1)]))
                for name, weight in weights_of(members).items()
            ]
            reasons = [
                f"tried {len(pool)} networks on {len(own[0].scores.rows):,} images, leaving out "
                f"one {'group ' * self.folds.grouped}at a time"
            ]
            total = sum(member.merit for member in members)
            reasons += [
                f"branch {m.name or 'as given'}: {m.merit / total:.0%} of the blend; "
                f"alone, {m.scores}"
                for m in members
            ]
            choices.append(Choice(settings | {"branch": texts}, reasons))
        return choices

    def _rankings(
        self, pool: Pool, shortlists: list[list[str]], sets: list[Array], places: Array
    ) -> list[list[Ranked]]:
        """Each set's own candidates in order, by its own images at these places in the sample."""
        blend = self._learn(branch for names in shortlists for n in names for branch in pool[n])
        grams = {}
        with progress("searching", len(blend.families), "networks") as advance:
            for branch, gram in branch_grams(blend, self.pixels.selected(places)):
                grams[branch] = gram
                advance()

        def of_set(number: int) -> list[Ranked]:
            own, folds = self._own_part(places, sets[number])
            parts = {
                name: np.sum([grams[branch][np.ix_(own, own)] for branch in pool[name]], axis=0)
                for name in shortlists[number]
            }
            return ranked(parts, folds)

        return list(in_threads(of_set, range(len(sets))))

    def _members(self, ranking: list[Ranked], pool: Pool) -> list[Ranked]:
        members, cells = list[Ranked](), 0
        for candidate in ranking:
            own = sum(view.cells for view in layout_of(pool[candidate.name]).views)
            fits = not (self.many and members and cells + own > MOST_CELLS)
            if fits and candidate.merit >= LEAST_MERIT and len(members) < MOST_BLENDED:
                members.append(candidate)
                cells += own
        return members

    def _tried_weights(self, choice: Choice) -> dict[Branch, float]:
        weights = list(self.weights(choice.settings).items())
        return dict(weights[:LIGHT_BRANCHES] if self.light else weights)

    def _try_cropping(self, choices: list[Choice], sets: list[Array]) -> None:
        """Crop in place of stretching, where that is clearly better. Backbones are not asked."""
        blends = [
            {
                branch: w
                for branch, w in self._tried_weights(c).items()
                if not branch.family.pretrained
            }
            for c in choices
        ]
        if not any(blends):
            return
        wanted = [WantedGram(weights, [Copy()]) for weights in blends]
        places = self.folds[self.rows].validation_sample(LIGHT_ROWS)
        stretched, cropped = (
            self.grams(wanted, self.pixels.fitted(fit).selected(places))
            for fit in ("stretch", "crop")
        )
        for choice, rows, *grams in zip(choices, sets, stretched, cropped, strict=True):
            own, folds = self._own_part(places, rows)
            before, after = (gram[np.ix_(own, own)] for gram in grams)
            if gain := _clear_gain(before, after, folds, errors=2):
                choice.settings["fit"] = "crop"
                choice.reasons.append(f"fit crop: lowers the loss by {gain:.0%} from stretching")

    def _try_copies(self, choices: list[Choice], sets: list[Array]) -> None:
        """Give each choice the kinds of copy that help its blend."""
        tried = [self._tried_weights(choice) for choice in choices]
        sizes = [layout_of(list(self.weights(choice.settings))).size for choice in choices]
        most = [
            max(2, min(FEW_ROWS, MOST_VALUES // size) // len(rows))
            for size, rows in zip(sizes, sets, strict=True)
        ]
        gains: list[dict[str, float]] = [{} for _ in sets]
        for kind in AUGMENTS:
            copies = copy_functions([kind])
            if not (able := [n for n in range(len(sets)) if len(copies) <= most[n]]):
                continue
            places = self.folds[self.rows].validation_sample(self.size // len(copies))
            wanted = [WantedGram(tried[n], copies) for n in able]
            for n, gram in zip(able, self.grams(wanted, self.pixels.selected(places)), strict=True):
                own, folds = self._own_part(places, sets[n])
                plain, copied = own * len(copies), rows_of_copies(own, len(copies))
                parts = gram[np.ix_(plain, plain)], gram[np.ix_(copied, copied)]
                if gain := _clear_gain(*parts, folds):
                    gains[n][kind] = gain
        for choice, own_gains, most_copies in zip(choices, gains, most, strict=True):
            choice.settings["augment"] = kinds = _best_kinds(own_gains, most_copies)
            reasons = [f"augment {k}: lowers the loss by {own_gains[k]:.0%}" for k in kinds]
            choice.reasons += reasons or ["augment none: no copies that were tried clearly help"]


def _clear_gain(before: Array, after: Array, folds: Folds, errors: float = 0.5) -> float:
    """The share by which a Gram matrix lowers the loss, or 0 if not by so many standard errors."""
    if not len(folds) or not folds.testable.any():
        return 0
    plain, changed = (leave_one_out(gram.astype(float), folds) for gram in (before, after))
    gain = plain.losses - changed.losses
    clear = gain.mean() > max(LEAST_GAIN * plain.loss, errors * gain.std() / len(gain) ** 0.5)
    return gain.mean() / plain.loss if clear else 0


def _best_kinds(gains: dict[str, float], most_copies: int) -> list[str]:
    """The kinds that help at least half as much as the best."""
    chosen: list[str] = []
    for kind in sorted(gains, key=lambda kind: -gains[kind]):
        fits = len(copy_functions([*chosen, kind])) <= most_copies
        if gains[kind] > max(gains.values()) / 2 and fits:
            chosen.append(kind)
    return chosen
