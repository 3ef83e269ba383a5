"""The recipe: everything that decides a model, apart from its images."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.features.augmentation import augmentations_for
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.learn.ridge import FEW_ROWS
from hybridnet_cli.settings.families import ENCODERS
from hybridnet_cli.settings.general import JobSettings
from hybridnet_cli.settings.heads import HEADS, HeadChoice, HeadSettings
from hybridnet_cli.settings.network import NetworkSettings
from hybridnet_cli.store import fingerprints


@dataclass(frozen=True)
class Recipe:
    plan: Plan  # the preprocessing, branches, augmentation and reduction
    weighs: bool  # Then the plan's branches are candidates, and `fit` weighs them.
    head: str
    head_settings: HeadSettings
    seed: int

    @classmethod
    def for_images(cls, images: Dataset, given: Mapping[str, Any]) -> Self:
        """Complete a user's settings. Views are weighed unless these describe one network."""
        shaped = NetworkSettings.own(given).keys() - {"net"}
        weighs = False
        if given.get("net") in ENCODERS:
            plan = Plan.of_encoder(images, given)
        elif not given.get("effort", not (shaped or given.get("branch"))):
            plan = Plan.of_filters(images, given)
        else:
            plan, weighs = Plan.of_candidates(images, given), True
            if len(images) * len(augmentations_for(plan.augment)) <= FEW_ROWS:
                given = {"loss": "squares", **given}  # the classifier that weighs the views
        head = HeadChoice.pick(given).head
        return cls(plan, weighs, head, HEADS[head].pick(given), JobSettings.pick(given).seed)

    @property
    def net(self) -> str:
        return self.plan.branches[0].net

    def fingerprint(self) -> str:
        """It also changes when a release computes anything in another way."""
        features = self.plan.settings(), [asdict(branch.settings) for branch in self.plan.branches]
        head = self.head, asdict(self.head_settings)
        parts = [fingerprints.ALGORITHMS, features, self.weighs, head, self.seed]
        return fingerprints.fingerprint(parts, {})
