"""The recipe: everything that decides a model, apart from its images."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.originals import typical_area
from hybridnet_cli.data.preprocessing import typical_size, within_area
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.augmentation import augmentations_for
from hybridnet_cli.features.candidates import oddness_branch
from hybridnet_cli.features.families.base import Branch
from hybridnet_cli.features.plan import WORKING_AREA, Plan
from hybridnet_cli.learn.ridge import FEW_ROWS
from hybridnet_cli.settings.families import ENCODERS
from hybridnet_cli.settings.general import JobSettings
from hybridnet_cli.settings.heads import (
    HEADS,
    HeadChoice,
    HeadSettings,
    InspectionSettings,
    SvmSettings,
)
from hybridnet_cli.settings.network import NetworkSettings
from hybridnet_cli.store import fingerprints


@dataclass(frozen=True)
class Recipe:
    plan: Plan  # the preprocessing, branches, augmentation and reduction
    weighs: bool  # Then the plan's branches are candidates, and `fit` weighs them.
    head: str
    head_settings: HeadSettings
    seed: int
    inspection: InspectionSettings | None = None  # if there is a good class
    oddness: Branch | None = None  # then the view that follows the plan's in the model

    @classmethod
    def for_images(cls, images: Dataset, given: Mapping[str, Any]) -> Self:
        """Complete a user's settings. Views are weighed unless these describe one network."""
        if "normal" in given:
            return cls._for_inspection(images, given)
        one_network = NetworkSettings.own(given).keys() - {"net"} or given.get("branch")
        weighs = False
        if given.get("net") in ENCODERS:
            plan = Plan.of_encoder(images, given)
        elif not given.get("effort", not one_network):
            plan = Plan.of_filters(images, given)
        else:
            plan, weighs = Plan.of_candidates(images, given), True
            if len(images) * len(augmentations_for(plan.augment)) <= FEW_ROWS:
                given = {"loss": "squares", **given}  # the classifier that weighs the views
        head = HeadChoice.pick(given).head
        return cls(plan, weighs, head, HEADS[head].pick(given), JobSettings.pick(given).seed)

    @classmethod
    def _for_inspection(cls, images: Dataset, given: Mapping[str, Any]) -> Self:
        if given.get("reduce") or given.get("net") in ENCODERS:
            raise SettingsError(
                "a model with a good class goes with neither --reduce nor an encoder"
            )
        inspection = InspectionSettings.pick(given)
        if len(images.classes) > 1:  # Faults are rare, and must not be outvoted.
            others = {k: v for k, v in given.items() if k not in InspectionSettings.own(given)}
            recipe = cls.for_images(images, {"balance": True} | others)
        else:
            size = within_area(typical_size(images.summaries), WORKING_AREA)
            plan = Plan(images.preprocessing({**given, "size": size}), ())
            recipe = cls(plan, False, "svm", SvmSettings(), JobSettings.pick(given).seed)
        oddness = oddness_branch(recipe.plan.preprocessing.shape, typical_area(images), given)
        return replace(recipe, inspection=inspection, oddness=oddness)

    @property
    def net(self) -> str:
        return self.plan.branches[0].net if self.plan.branches else "oddness"

    def fingerprint(self) -> str:
        """It also changes when a release computes anything in another way."""
        features = self.plan.settings(), [asdict(branch.settings) for branch in self.plan.branches]
        head = self.head, asdict(self.head_settings)
        parts = [fingerprints.ALGORITHMS, features, self.weighs, head, self.seed]
        if self.inspection and self.oddness:
            parts += [asdict(self.inspection), self.oddness.describe()]
        return fingerprints.fingerprint(parts, {})
