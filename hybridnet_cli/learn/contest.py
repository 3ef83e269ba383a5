"""Ranking the candidates in rounds, so that the costly ones see only those that have a chance.

1. All are scored on a pilot sample.
2. Those near the best are scored there again with the copies, which help some far more than others.
3. If there are many more images, the best few are scored on all of them. The copies are taken to
   lower each one's loss by the same share as on the pilot sample.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hybridnet_cli.features.augmentation import augmentations_for
from hybridnet_cli.features.blend_grams import WantedGram
from hybridnet_cli.features.branches import layout_of
from hybridnet_cli.features.families.base import Branch
from hybridnet_cli.features.rows import rows_of_copies
from hybridnet_cli.learn.candidates import Pool
from hybridnet_cli.learn.ridge import FEW_ROWS, leave_one_out
from hybridnet_cli.learn.sample import ValidationSample
from hybridnet_cli.learn.weighing import Judged, Ranked, ranked
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.threads import in_threads

PILOT_IMAGES, SHORTLIST = 130, 10
NEAR = 1.7  # Candidates with more than this times the least loss are dropped after round 1.
PROBE_FEATURES = 50_000
# A candidate that would give an image more is too slow to be worth it.
MOST_COPIED_FEATURES = 600_000


class Contest:
    """Among the candidates of a pool, for each of several training sets."""

    def __init__(self, sample: ValidationSample, pool: Pool, sets: Sequence[Array]) -> None:
        self.sample, self.pool, self.sets = sample, pool, sets
        self.pilot = sample.places(PILOT_IMAGES)
        if len(sample) <= 1.5 * PILOT_IMAGES or not all(
            sample.can_validate(self.pilot, rows) for rows in sets
        ):
            self.pilot = np.arange(len(sample))
        self.first_round = self._judged([list(pool) for _ in sets], self.pilot)

    def probes(self) -> list[dict[Branch, float]]:
        """What copies are to be tried on: the best small candidate of the likeliest family."""
        families = [branches[0].family for branches in self.pool.values()]
        family = min(families, key=lambda each: each.reads_originals)  # Those see no copies.

        def order(each: Judged) -> tuple[bool, bool, float]:
            large = self._size(each.name) > PROBE_FEATURES
            return self.pool[each.name][0].family is not family, large, each.loss

        return [dict.fromkeys(self.pool[min(own, key=order).name], 1) for own in self.first_round]

    def rankings(self, augments: Sequence[Sequence[str]]) -> list[list[Ranked]]:
        """Each set's best candidates in order, when its images get these kinds of copy."""
        contenders = list(map(self._contenders, self.first_round, augments))
        found = self._with_copies(contenders, augments)
        if len(self.pilot) < len(self.sample):
            names = [[each.name for each in ranked(own)[:SHORTLIST]] for own in found]
            factors = [{each.name: each.factor for each in own} for own in found]
            last_round = self._judged(names, np.arange(len(self.sample)))
            found = [
                [replace(each, factor=known[each.name]) for each in own]
                for own, known in zip(last_round, factors, strict=True)
            ]
        return list(map(ranked, found))

    def _size(self, name: str) -> int:
        return layout_of(self.pool[name]).size

    def _contenders(self, judged: list[Judged], augment: Sequence[str]) -> list[Judged]:
        copies = len(augmentations_for(augment))

        def affordable(name: str) -> bool:
            copied = any(
                self.sample.family(b).sees(augmentations_for(augment)) for b in self.pool[name]
            )
            return not copied or self._size(name) * copies <= MOST_COPIED_FEATURES

        judged = [each for each in judged if affordable(each.name)] or judged
        least = min(each.loss for each in judged)
        return [each for each in judged if each.loss <= NEAR * least]

    def _judged(self, names: list[list[str]], places: Array) -> list[list[Judged]]:
        """Each set's own candidates, by its own images at these places in the sample."""
        branches = (branch for own in names for name in own for branch in self.pool[name])
        grams = self.sample.branch_grams(branches, places)
        parts = [self.sample.own_part(places, rows) for rows in self.sets]

        def judge(task: tuple[int, str]) -> Judged:
            (own, folds), name = parts[task[0]], task[1]
            gram = np.sum([grams[branch][np.ix_(own, own)] for branch in self.pool[name]], axis=0)
            return Judged.of(name, gram, folds)

        found = in_threads(judge, [(n, name) for n, own in enumerate(names) for name in own])
        return [[next(found) for _ in own] for own in names]

    def _with_copies(
        self, contenders: list[list[Judged]], augments: Sequence[Sequence[str]]
    ) -> list[list[Judged]]:
        """The same candidates, each with the factor by which the copies change its loss."""
        tasks = [
            (number, each, tuple(copies))
            for number, (own, augment) in enumerate(zip(contenders, augments, strict=True))
            if len(own) > 1
            and len(self.pilot) * len(copies := augmentations_for(augment)) <= FEW_ROWS
            for each in own
            if any(self.sample.family(branch).sees(copies) for branch in self.pool[each.name])
        ]
        if not tasks:
            return contenders
        keys = list(dict.fromkeys((each.name, copies) for _, each, copies in tasks))
        wanted = [WantedGram(dict.fromkeys(self.pool[name], 1), copies) for name, copies in keys]
        pixels = self.sample.pixels.selected(self.pilot)
        grams = dict(zip(keys, self.sample.grams(wanted, pixels), strict=True))

        def changed(place: int) -> tuple[tuple[int, str], Judged]:
            number, each, copies = tasks[place]
            own, folds = self.sample.own_part(self.pilot, self.sets[number])
            rows = rows_of_copies(own, len(copies))
            gram = grams[each.name, copies].take(rows, axis=0).take(rows, axis=1).astype(float)
            factor = leave_one_out(gram, folds).loss / each.loss
            return (number, each.name), replace(each, factor=factor)

        found = dict(in_threads(changed, range(len(tasks))))
        return [
            [found.get((number, each.name), each) for each in own]
            for number, own in enumerate(contenders)
        ]
