"""The recipe: how a model is made, apart from its images and its targets."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from hybridnet_cli.data import fingerprints
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.originals import typical_area
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.augmentation import augmentations_for
from hybridnet_cli.features.bank import AnomalyView
from hybridnet_cli.features.candidates import anomaly_branch
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.learn.encoders import EncoderInputs
from hybridnet_cli.learn.model import RecipeRecord
from hybridnet_cli.learn.ridge import MAX_GRAM_SIZE
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.settings.heads import HeadSettings, SvmSettings
from hybridnet_cli.settings.network import FeatureOptions
from hybridnet_cli.tasks.base import Task
from hybridnet_cli.tasks.rare_classes import rare_classes

# When few of the images are good, the memory of patches grows by at most this factor.
MAX_OVERSAMPLING = 4
# Raise this when models with a good class are trained differently, so that they are made again.
ANOMALY_METHOD = 2


@dataclass(frozen=True)
class Recipe:
    """The features and the head of a model, with every setting decided."""

    plan: Plan
    head: HeadSettings
    weighs: bool = False  # whether the plan's branches are candidates, which training weighs
    anomaly: AnomalyView | None = None  # if the task has a good class
    encoder: EncoderInputs | None = None  # if the plan is that of an encoder
    # The settings that the user gave. They change nothing here, but the model records them.
    choices: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def for_images(
        cls,
        images: Dataset,
        task: Task,
        features: FeatureOptions | None = None,
        head: HeadSettings | None = None,
    ) -> Self:
        """Complete a user's options for these training images. By default, views are weighed."""
        features = features or FeatureOptions()
        head = head or SvmSettings()
        if task.normal and (features.blend.reduce or features.encoder):
            raise SettingsError(
                "a model with a good class goes with neither --reduce nor an encoder"
            )

        if task.normal and task.needs_head and not features.image.contrast:
            # A change of the light must not look like a known fault.
            features = replace(features, image=replace(features.image, contrast="unit"))

        if not task.needs_head:
            recipe = cls(
                Plan.without_branches(images, features), complete_head(SvmSettings(), task)
            )
        elif features.weighs_views:
            plan = Plan.of_candidates(images, features)
            # Where it is affordable, the head is the ridge regression that also weighs the views.
            is_small = len(images) * len(augmentations_for(plan.augment)) <= MAX_GRAM_SIZE
            head = complete_head(head, task, default_loss="squares" if is_small else "hinge")
            recipe = cls(plan, head, weighs=True)
        else:
            encoder = EncoderInputs() if features.encoder else None
            recipe = cls(
                Plan.of_network(images, features), complete_head(head, task), encoder=encoder
            )
        if not task.normal:
            return recipe

        branch = anomaly_branch(recipe.plan.preprocessing.shape, typical_area(images), features)
        good_count = max(1, int(np.count_nonzero(images.labels == task.normal)))
        oversampling = min(MAX_OVERSAMPLING, len(images) / good_count)
        return replace(recipe, anomaly=AnomalyView(branch, oversampling))

    def fingerprint(self) -> str:
        """Hash the recipe. The result also changes when a release computes anything differently."""
        parts: list[Any] = [fingerprints.ALGORITHMS, self.plan.settings(), self.weighs]
        parts += [self.head.head, asdict(self.head)]
        if self.anomaly:
            parts += [self.anomaly.branch.describe(), ANOMALY_METHOD]
        if self.encoder:
            parts.append(asdict(self.plan.branches[0].settings))
            parts += [self.encoder.ideal_rule, self.encoder.fingerprints()]
        return fingerprints.fingerprint(parts, {})

    def record(self) -> RecipeRecord:
        """Return what a model keeps of its recipe."""
        return RecipeRecord(self.fingerprint(), self.choices)


def complete_head(head: HeadSettings, task: Task, default_loss: str = "hinge") -> HeadSettings:
    """Decide the settings of a head that the user has left open."""
    if not task.is_categorical:
        if not isinstance(head, SvmSettings) or head.loss == "hinge":
            raise SettingsError(f"only the SVM with --loss squares can predict {task.name}")
        default_loss = "squares"
    if head.balance is None and task.balances_by_default:
        head = replace(head, balance=True)
    if isinstance(head, SvmSettings) and head.loss is None:
        head = replace(head, loss=default_loss)
    return head


def training_settings(head: HeadSettings, targets: Targets) -> dict[str, Any]:
    """Return the settings that every model keeps of its training."""
    settings = {"head": head.head, "seed": targets.folds.seed} | asdict(head)
    if not rare_classes(np.bincount(targets.folds.labels)).any():
        settings["balance"] = bool(head.balance)  # The default then is the same as --no-balance.
    return settings | targets.task.settings()
