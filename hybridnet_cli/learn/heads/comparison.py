"""Choosing between the SVM and the attention head, for a large set."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.features.extractor import ImageFeatures
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.features.rows import ArrayFeatures
from hybridnet_cli.learn.heads.model import Model
from hybridnet_cli.learn.heldout import HeldOutScores
from hybridnet_cli.learn.search import COMPONENTS, Choice
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.threads import collect
from hybridnet_cli.settings.heads import HEADS
from hybridnet_cli.validation.splits import Folds

SAMPLE_IMAGES, TESTED_SHARE = 5000, 0.2


def choose_head(
    images: Dataset, folds: Folds, settings: Mapping[str, Any], context: Context
) -> Choice:
    """Train both heads on a sample. Attention gains more from more images, so it wins near ties."""
    rows = folds.validation_sample(SAMPLE_IMAGES)
    classes, labels = np.unique(folds.labels[rows], return_inverse=True)
    images, folds = images[rows], replace(folds[rows], labels=labels)
    train, test = folds.hold_out(TESTED_SHARE)
    if not len(test):
        return Choice()
    plan = Plan.for_images(images, {**settings, "augment": (), "reduce": COMPONENTS})
    features = ImageFeatures(images, plan.learn(images[train], context))
    train_rows, test_rows = (
        collect(features.read, part, features.extractor.batch, "trying heads")
        for part in (train, test)
    )
    errors = {}
    for head in "svm", "attn":
        own, names = HEADS[head].pick({"validation": 0}), list(map(str, classes))
        table = ArrayFeatures(train_rows, features.layout)
        model = Model.train(head, table, folds[train], names, own, context)
        errors[head] = 1 - HeldOutScores(test, model.scores(test_rows), labels[test]).accuracy
    noise = (errors["svm"] * (1 - errors["svm"]) / len(test)) ** 0.5
    head = "attn" if errors["attn"] < errors["svm"] + noise else "svm"
    reason = (
        f"head {head}: on {len(test):,} held-out images, error {errors['attn']:.1%} with attention "
        f"and {errors['svm']:.1%} with the SVM"
    )
    return Choice({"head": head}, [reason])
