"""What `run` read, how it prepared and measured, and what to try next, in words."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.preprocessing import Preprocessing, cropped_share
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.learn.pass_fail import PassFail
from hybridnet_cli.pipeline.protocol import ScoringProtocol, Trial
from hybridnet_cli.pipeline.training import Outcome
from hybridnet_cli.report.advice import advice_on, advice_on_inspection, advice_on_labels
from hybridnet_cli.settings.fields import show_size
from hybridnet_cli.validation.results import Scores


class Preparation(NamedTuple):
    text: str
    shrunk: bool
    cropped: bool


def summary_text(
    given: Mapping[str, Any],
    protocol: ScoringProtocol,
    trial: Trial,
    outcome: Outcome,
    scores: Scores,
    paths: Sequence[object],
) -> Scores:
    """`scores` are those of this trial, and `paths` hold the images that were scored."""
    plan = outcome.weighing.plan
    prepared = _describe_plan(protocol.images, plan)
    about = {
        "read": _describe_images(protocol.images),
        "grouped": protocol.grouping,
        "prepared": prepared.text,
        "measured": trial.method,
    }
    if models := dict.fromkeys(b.settings.model for b in plan.branches if b.family.pretrained):
        about["pretrained"] = ", ".join(map(unquote, models))
    elif given.get("pretrained"):
        about["pretrained"] = "none kept: our own features validated better"
    if len(trial.splits) > 1 and (unscored := len(trial.train) - scores["count"]):
        about["not scored"] = (
            f"{unscored:,} of the images, which a class could not spare from training"
        )
    class_sizes = Counter(trial.train.labels)
    if rule := outcome.model.decision.pass_fail:
        about["threshold"] = _describe_threshold(rule, outcome.model.classes[rule.normal])
        advice = advice_on_inspection(scores, given, rule)
    else:
        advice = advice_on(scores, given, class_sizes, prepared.shrunk, prepared.cropped)
        if outcome.predictions and scores["count"]:
            split = {"split": "test"} if protocol.test and protocol.test.splits else {}
            advice += advice_on_labels(outcome.predictions, paths, {**given, **split})
    return {"near_duplicates": protocol.near_duplicates, "about": about, "advice": advice}


def _describe_threshold(rule: PassFail, normal: str) -> str:
    from scipy.special import betaincinv

    # The share beyond the k-th highest of n values has a beta distribution.
    rank = np.clip(rule.false_alarms * (rule.good_groups + 1), 1, rule.good_groups)
    most = betaincinv(rank, rule.good_groups + 1 - rank, 0.95)
    finds = f"to find {rule.recall:.0%} of the faults, and " if rule.recall else ""
    return (
        f"set {finds}so that {rule.false_alarms:.1%} of new {normal!r} images fail; with "
        f"{rule.good_groups:,} held-out images or groups to go by, the true share is "
        f"very likely under {most:.0%}"
    )


def _describe_images(images: Dataset) -> str:
    labels, classes = encode_labels(images.labels)
    sizes = np.bincount(labels)
    span = f"{sizes.min():,}" + (f" to {sizes.max():,}" if sizes.max() > sizes.min() else "")
    classed = f"in {len(classes):,} classes of {span}"
    if len(classes) == 1:
        classed = f"that all count as {classes[0]!r}"
    read = f"{len(images):,} images {classed}, from {images.name}"
    if (reading := images.sources[0].reading) not in ("", "class"):
        read += f" ({reading})"
    return read + (f"; skipped {len(images.skipped):,}" if images.skipped else "")


def _describe_plan(images: Dataset, plan: Plan) -> Preparation:
    """By the largest size at which any branch sees the images."""
    shrinks = [b.settings.shrink for b in plan.branches if b.family.reads_originals]
    sizes = [b.size for b in plan.branches if not b.family.reads_originals]
    size = min(max(sizes, default=plan.preprocessing.size), plan.preprocessing.size)
    prepared = _describe_preparation(images, replace(plan.preprocessing, size=size))
    if not shrinks:
        return prepared
    scale = f"1/{min(shrinks)} of each side" if min(shrinks) > 1 else "full size"
    text = f"whole, window by window, at {scale}"
    return Preparation(f"{text}; also {prepared.text}" if sizes else text, False, False)


def _describe_preparation(images: Dataset, preprocessing: Preprocessing) -> Preparation:
    """From a sample of the images. A large JPEG counts at the size at which it was decoded."""
    sizes = np.array([summary.size for summary in images.summaries])
    factors = np.array(preprocessing.size) / sizes
    steps, shrunk = [], bool((factors.max(axis=1) < 0.9).any())
    if (factors != 1).any():
        steps.append("shrunk" if (factors < 1).any() else "enlarged")
    if lost := cropped_share(images.summaries, preprocessing.size):
        crop = f"cropped by up to {lost:.0%} of a side"
        steps.append({"crop": crop, "pad": "padded", "stretch": "stretched"}[preprocessing.fit])
    channels = preprocessing.channels
    colour = {1: "gray", 3: "colour"}.get(channels, f"{channels} channels")
    done = f"({' and '.join(steps)})" if steps else "(neither shrunk nor cropped)"
    text = f"as {show_size(preprocessing.size)} pixels in {colour} {done}"
    return Preparation(text, shrunk, lost > 0 and preprocessing.fit == "crop")
