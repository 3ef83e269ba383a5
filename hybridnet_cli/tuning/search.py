"""The search: first a blend of networks, then the copies of each image, then the head."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hybridnet_cli.arrays import Array
from hybridnet_cli.context import Context
from hybridnet_cli.extractor import ImageFeatures, Plan
from hybridnet_cli.features import ArrayFeatures, collect
from hybridnet_cli.heads.model import Model
from hybridnet_cli.heads.svm import FEW_ROWS
from hybridnet_cli.images.imageset import ImageSet
from hybridnet_cli.network.blend import Blend, layout_of
from hybridnet_cli.network.resampling import moves, with_copies
from hybridnet_cli.parallel import in_threads
from hybridnet_cli.progress import progress
from hybridnet_cli.sampling import hold_out, sample, telling_sample
from hybridnet_cli.settings.heads import HEADS
from hybridnet_cli.settings.network import AUGMENTS, Branch, branches_for
from hybridnet_cli.tuning.candidates import candidates
from hybridnet_cli.tuning.grams import grams
from hybridnet_cli.tuning.validation import Verdict, leave_one_out

LEAST_ROWS, MOST_ROWS = 540, 1500  # of the Gram matrices, which grow with a large set
FILTER_PIXELS = 400_000
AGAIN_ROWS = 700  # With copies that make no more rows than this, the blend is chosen again.
MOST_BLENDED = 4
SLACK = 1.03  # A blend is steadier than a winner, so it may validate this much worse.
LEAST_GAIN = 0.015  # Copies must lower the loss by this share, and by half a standard error.
MOST_VALUES = 6 * 10**8  # Copies but the mirror image stay within this many features in all.
MANY = 4000  # From here on, counts are reduced and the attention head is tried.
MOST_CELLS = 160  # With MANY images, the time and the store's size go by the cells.
HEAD_IMAGES, COMPONENTS = 5000, 100


Found = tuple[list[str], list[str]]  # what was chosen, and why


@dataclass
class Choice:
    settings: dict[str, Any] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)


def search(
    images: ImageSet,
    labels: Array,
    held: Mapping[str, Any],
    effort: int,
    heads: bool,
    context: Context,
) -> Choice:
    """Choose the settings that are not `held`, trying `effort` networks and perhaps the `heads`."""
    plan = Plan.for_images(images, held)
    shape, many = plan.preprocessing.shape, len(images) >= MANY
    choice = Choice({"size": shape[1:], "gray": shape[0] == 1} if shape[0] in (1, 3) else {})
    if np.count_nonzero(np.bincount(labels) > 1) < 2:
        choice.reasons.append("kept the defaults: validation needs two classes with two images")
        return choice
    size = min(MOST_ROWS, max(LEAST_ROWS, len(images) // 4))
    rows = telling_sample(labels, size, context.seed)
    trial = _Trial(images[rows].load_all(plan.preprocessing), labels[rows], context.seed)
    pool = {} if held.get("branch") else dict([*candidates(shape, held, many).items()][:effort])
    cells, augment = MOST_CELLS if many else np.inf, list(plan.augment)
    names, why = trial.blend(pool, cells, [])
    branches, reasons = branches_for(shape, {"branch": names, **held}), list[str]()
    if "augment" not in held:
        most = min(FEW_ROWS, MOST_VALUES // layout_of(branches).size) // len(images)
        augment, reasons = trial.augment(branches, max(2, most), size)
    if augment and len(images) * len(moves(augment)) <= AGAIN_ROWS:
        names, why = trial.blend(pool, cells, augment)
    choice.settings |= {"branch": names, "augment": augment}
    choice.reasons += why + reasons
    if many:
        choice.settings["reduce"] = held.get("reduce", COMPONENTS)
    elif len(images) * len(moves(augment)) <= FEW_ROWS:
        choice.settings["loss"] = "squares"
        choice.reasons.append("loss squares, unless given: the SVM as it was validated")
    if heads:
        _choose_head(images, labels, {**held, **choice.settings}, context, choice)
    elif not many:
        choice.reasons.append(f"head: not searched; attention is tried from {MANY:,} images on")
    return choice


@dataclass(frozen=True)
class _Trial:
    pixels: Array
    labels: Array
    seed: int

    def _learn(self, branches: list[Branch]) -> Blend:
        some = sample(len(self.pixels), FILTER_PIXELS // self.pixels[0, 0].size + 1, self.seed)
        return Blend.learn(self.pixels[some], list(dict.fromkeys(branches)), self.seed)

    def blend(self, pool: dict[str, list[Branch]], most_cells: float, augment: list[str]) -> Found:
        """Start from the best network, and add whichever helps most."""
        if not pool:
            return [], []
        blend, found = self._learn([b for branches in pool.values() for b in branches]), {}
        with progress("searching", len(blend.branches), "networks") as advance:
            for branch, gram in grams(blend, with_copies(self.pixels, augment)):
                found[branch] = gram
                advance()

        def joined(names: list[str]) -> list[Branch]:
            return [branch for name in names for branch in pool[name]]

        def validate(names: list[str]) -> tuple[list[str], Verdict]:
            gram = np.sum([found[branch] for branch in joined(names)], axis=0)
            return names, leave_one_out(gram, self.labels)

        def cells(names: list[str]) -> int:
            return sum(view.cells for view in layout_of(joined(names)).views)

        alone = list(in_threads(validate, ([name] for name in pool)))
        chosen, best = min(alone, key=lambda pair: pair[1].loss)
        reasons: list[str] = []
        say = reasons.append
        say(f"tried {len(pool)} networks on {len(self.labels):,} images, leaving out one at a time")
        usual = "" if chosen == alone[0][0] else f", against {alone[0][1]} for the usual one"
        say(f"branch {chosen[0] or 'as given'}: the best alone, with {best}{usual}")
        least = best.loss
        while len(chosen) < MOST_BLENDED:
            larger = [[*chosen, name] for name in pool if name not in chosen]
            tried = list(in_threads(validate, (n for n in larger if cells(n) <= most_cells)))
            names, verdict = min(tried, key=lambda pair: pair[1].loss, default=([], best))
            if not names or verdict.loss > SLACK * least:
                break
            why = "" if verdict.loss < 0.99 * least else " (no worse to speak of, and steadier)"
            chosen, least = names, min(least, verdict.loss)
            say(f"branch {chosen[-1] or 'as given'}: blended in, for {verdict}{why}")
        return chosen, reasons

    def augment(self, branches: list[Branch], most: int, size: int) -> Found:
        """The kinds of copy that help at least half as much as the best, up to `most` copies."""
        blend, gains = self._learn(branches), {}
        for kind in (kind for kind in AUGMENTS if len(moves([kind])) <= most):
            each = moves([kind])
            rows = telling_sample(self.labels, size // len(each), self.seed)
            matrices = grams(blend, with_copies(self.pixels[rows], [kind]))
            gram = np.sum([gram for _, gram in matrices], axis=0)
            plain = leave_one_out(gram[:: len(each), :: len(each)], self.labels[rows])
            gain = plain.losses - leave_one_out(gram, self.labels[rows]).losses
            if gain.mean() > max(LEAST_GAIN * plain.loss, gain.std() / len(gain) ** 0.5 / 2):
                gains[kind] = gain.mean() / plain.loss
        chosen: list[str] = []
        for kind in sorted(gains, key=lambda kind: -gains[kind]):
            if gains[kind] > max(gains.values()) / 2 and len(moves([*chosen, kind])) <= most:
                chosen.append(kind)
        reasons = [f"augment {kind}: lowers the loss by {gains[kind]:.0%}" for kind in chosen]
        return chosen, reasons or ["augment none: no copies that were tried clearly help"]


def _choose_head(
    images: ImageSet, labels: Array, settings: dict[str, Any], context: Context, choice: Choice
) -> None:
    """Train both heads on a sample. Attention gains more from more images: it wins near ties."""
    rows = telling_sample(labels, HEAD_IMAGES, context.seed)
    classes, labels = np.unique(labels[rows], return_inverse=True)
    images, (kept, held) = images[rows], hold_out(labels, 0.2, context.seed)
    plan = Plan.for_images(images, settings | {"augment": (), "reduce": COMPONENTS})
    features = ImageFeatures(images, plan.learn(images[kept], context))
    known, unknown = (
        collect(features.read, part, features.extractor.batch, "trying heads")
        for part in (kept, held)
    )
    errors = {}
    for head in "svm", "attn":
        own, names = HEADS[head].pick({"validation": 0}), list(map(str, classes))
        table = ArrayFeatures(known, features.layout)
        model = Model.train(head, table, labels[kept], names, own, context)
        errors[head] = float(np.mean(model.scores(unknown).argmax(axis=1) != labels[held]))
    noise = (errors["svm"] * (1 - errors["svm"]) / len(held)) ** 0.5
    head = "attn" if errors["attn"] < errors["svm"] + noise else "svm"
    choice.settings |= {"head": head, "validation": 0}  # It has just been validated.
    choice.reasons.append(
        f"head {head}: on {len(held):,} held-out images, error {errors['attn']:.1%} with attention "
        f"and {errors['svm']:.1%} with the SVM"
    )
