"""The search: which copies to add, which branches to blend, and whether to crop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.originals import typical_area
from hybridnet_cli.data.preprocessing import USUAL_AREA, cropped_share, typical_size, within_area
from hybridnet_cli.features.augmentation import Augmentation, augmentations_for
from hybridnet_cli.features.branches import branches_for, layout_of
from hybridnet_cli.features.families.base import Branch, SearchScope
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.learn.candidates import Pool, candidates
from hybridnet_cli.learn.changes import cropping_gains, helpful_copies
from hybridnet_cli.learn.contest import Contest
from hybridnet_cli.learn.ridge import FEW_ROWS
from hybridnet_cli.learn.sample import ValidationSample
from hybridnet_cli.learn.weighing import Ranked, weights_of
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.validation.splits import Folds

LEAST_ROWS, MOST_ROWS = 540, 1500  # of the Gram matrices, which grow with a large set
LIGHT_ROWS, LIGHT_SHARE = 250, 0.7
LARGEST_AREA, LARGEST_PRETRAINED_AREA = 128 * 128, 224 * 224  # of the working images
MOST_BLENDED, LEAST_MERIT = 8, 0.15
MULTIPLICATIONS_A_BLEND = 2 * 10**9  # for an image; a member may take its own share of them
CROP_BRANCHES = 2  # Cropping is tried on so many of a blend's branches.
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

    Each set's choice rests on its own labels alone. A `light` search takes a smaller sample, to
    leave time for cross-validation.
    """

    def __init__(
        self,
        images: Dataset,
        folds: Folds,
        fixed_settings: Mapping[str, Any],
        effort: int,
        context: Context,
        light: bool = False,
    ) -> None:
        self.images, self.fixed, self.effort = images, fixed_settings, effort
        self.many = len(images) >= MANY_IMAGES
        self.plan = Plan.for_images(images, self._settings(self._largest_area))
        size = min(MOST_ROWS, max(LEAST_ROWS, len(images) // 4))
        if light:
            size = min(size, max(LIGHT_ROWS, round(LIGHT_SHARE * len(images))))
        self.sample = ValidationSample(images, folds, size, self.plan.preprocessing, context)

    def choose(self, training_sets: Sequence[Array]) -> list[Choice]:
        """A choice for each set of rows. It includes the fixed settings."""
        reason = "kept the defaults: validation needs two classes with two images"
        usual: dict[str, Any] = {"branch": [], "augment": []}
        choices = [Choice(usual | self._settings(USUAL_AREA), [reason]) for _ in training_sets]
        places = np.arange(len(self.sample))
        usable = [n for n, own in enumerate(training_sets) if self.sample.can_validate(places, own)]
        if sets := [training_sets[n] for n in usable]:
            found = self._blends(sets)
            shape_differs = cropped_share(self.images.summaries, self.plan.preprocessing.size)
            if shape_differs and "fit" not in self.fixed:
                self._try_cropping(found, sets)
            for number, choice in zip(usable, found, strict=True):
                choices[number] = choice
        for rows, choice in zip(training_sets, choices, strict=True):
            if self.many:
                choice.settings.setdefault("reduce", COMPONENTS)
            elif len(rows) * len(augmentations_for(choice.settings["augment"])) <= FEW_ROWS:
                choice.settings["loss"] = "squares"
                choice.reasons.append("loss squares, unless given: the SVM as it was validated")
        return choices

    def weights(self, settings: Mapping[str, Any]) -> dict[Branch, float]:
        """The branches of a choice, each without its weight, and their weights."""
        branches = branches_for(self.plan.preprocessing.shape, settings)
        return {replace(branch, weight=1): branch.weight for branch in branches}

    @property
    def _largest_area(self) -> int:
        if self.fixed.get("branch"):
            return USUAL_AREA
        return LARGEST_PRETRAINED_AREA if self.fixed.get("pretrained") else LARGEST_AREA

    def _settings(self, area: int) -> dict[str, Any]:
        """The fixed ones, and else the images whole and at their own size up to this area."""
        summaries = self.images.summaries
        channels = max(summary.channels for summary in summaries)
        colour = {"gray": channels == 1} if channels in (1, 3) else {}
        size = within_area(typical_size(summaries), area)
        return {"size": size, "fit": "stretch", **colour, **self.fixed}

    def _blends(self, sets: list[Array]) -> list[Choice]:
        """Each set's branches and copies."""
        settings = self._settings(self._largest_area)
        shape, models = self.plan.preprocessing.shape, settings.get("pretrained", ())
        scope = SearchScope(shape, self.many, models, typical_area(self.images))
        pool = {} if self.fixed.get("branch") else candidates(scope, self.fixed, self.effort)
        if not pool:
            choices = [Choice({"branch": []} | settings) for _ in sets]
            self._try_copies(choices, [self.weights(settings)] * len(sets), sets)
            return choices
        settings.pop("pretrained", None)  # The branches name the views that were chosen.
        choices, contest = [Choice(dict(settings)) for _ in sets], Contest(self.sample, pool, sets)
        self._try_copies(choices, contest.probes(), sets)
        rankings = contest.rankings([choice.settings["augment"] for choice in choices])
        for choice, ranking in zip(choices, rankings, strict=True):
            copies = augmentations_for(choice.settings["augment"])
            members = self._worth_their_time(self._members(ranking, pool), pool, copies)
            choice.settings["branch"] = [
                ":".join(filter(None, [name, f"weight={weight:g}" * (weight != 1)]))
                for name, weight in weights_of(members).items()
            ]
            choice.reasons[:0] = self._reasons_for(members, len(pool))
            self._drop_idle_copies(choice, [b for member in members for b in pool[member.name]])
        return choices

    def _members(self, ranking: list[Ranked], pool: Pool) -> list[Ranked]:
        members, cells = list[Ranked](), 0
        for candidate in ranking:
            own = sum(view.cells for view in layout_of(pool[candidate.name]).views)
            fits = not (self.many and members and cells + own > MOST_CELLS)
            if fits and candidate.merit >= LEAST_MERIT and len(members) < MOST_BLENDED:
                members.append(candidate)
                cells += own
        return members

    def _worth_their_time(
        self, members: list[Ranked], pool: Pool, copies: Sequence[Augmentation]
    ) -> list[Ranked]:
        """Leave out slow members that add little. Those that share responses count together."""
        families = [self.sample.family(pool[member.name][0]) for member in members]
        shared = [family.before_pooling(family.branch) for family in families]
        merits = np.array([member.merit for member in members])
        return [
            member
            for member, family, own in zip(members, families, shared, strict=True)
            for share in [merits[[each == own for each in shared]].sum() / merits.sum()]
            if own == shared[0]
            or family.multiplications() * len(copies) <= share * MULTIPLICATIONS_A_BLEND
        ]

    def _reasons_for(self, members: list[Ranked], tried: int) -> list[str]:
        total = sum(member.merit for member in members)
        return [
            f"tried {tried} networks on up to {len(members[0].scores.rows):,} images, leaving out "
            f"one {'group ' * self.sample.folds.grouped}at a time",
            *(
                f"branch {m.name or 'as given'}: {m.merit / total:.0%} of the blend; "
                f"alone, {m.scores}"
                for m in members
            ),
        ]

    def _try_copies(
        self, choices: list[Choice], blends: Sequence[Mapping[Branch, float]], sets: list[Array]
    ) -> None:
        if "augment" in self.fixed:
            return
        most = [
            max(2, min(FEW_ROWS, MOST_VALUES // layout_of(list(blend)).size) // len(rows))
            for blend, rows in zip(blends, sets, strict=True)
        ]
        found = helpful_copies(self.sample, blends, sets, most)
        for choice, gains in zip(choices, found, strict=True):
            choice.settings["augment"] = list(gains)
            reasons = [f"augment {k}: lowers the loss by {gain:.0%}" for k, gain in gains.items()]
            choice.reasons += reasons or ["augment none: no copies that were tried clearly help"]

    def _drop_idle_copies(self, choice: Choice, branches: list[Branch]) -> None:
        """Leave out the kinds of copy that every branch ignores."""
        for kind in () if "augment" in self.fixed else [*choice.settings["augment"]]:
            if not any(
                self.sample.family(each).sees(augmentations_for([kind])) for each in branches
            ):
                choice.settings["augment"].remove(kind)
                choice.reasons.append(f"augment {kind}: left out, as these branches ignore it")

    def _try_cropping(self, choices: list[Choice], sets: list[Array]) -> None:
        """Crop instead of stretching, where that is clearly better. Slow families are not asked."""

        blends = [
            dict([each for each in weights if not each[0].family.is_slow()][:CROP_BRANCHES])
            for weights in (self.weights(choice.settings).items() for choice in choices)
        ]
        gains = cropping_gains(self.sample, blends, sets) if any(blends) else []
        for choice, gain in zip(choices, gains, strict=False):
            if gain:
                choice.settings["fit"] = "crop"
                choice.reasons.append(f"fit crop: lowers the loss by {gain:.0%} from stretching")
