"""tuned.toml: the views that were chosen, written as settings that any command can take."""

import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from hybridnet_cli.data import fingerprints
from hybridnet_cli.features.branches import branch_text
from hybridnet_cli.learn.recipe import Recipe
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.learn.weighing import Weighing
from hybridnet_cli.settings.heads import SvmSettings
from hybridnet_cli.settings.network import FeatureOptions

TITLE = "# Settings that hybridnet chose. Every command takes this file with --config."
ORIGIN = "# from: "


@dataclass(frozen=True)
class TunedFile:
    """A file that `tune` or `run` wrote. Its second line has its origin, and a checksum."""

    # The fingerprints of its `images` and of all its `inputs`, and the `flags` that it followed.
    origin: dict[str, Any]
    body: str

    @classmethod
    def of(
        cls, weighing: Weighing, targets: Targets, recipe: Recipe, options: FeatureOptions
    ) -> Self:
        """Describe a weighing of the recipe's views, which these options asked for."""
        flags = dict(options.network)
        if options.effort is not None:
            flags["effort"] = options.effort
        origin = {
            "images": targets.samples.ungrouped_fingerprint(),
            "inputs": weighing_inputs(targets, recipe),
            "flags": flags | {"pretrained": options.blend.pretrained},
        }
        comments = [f"# - {reason}" for reason in weighing.reasons]
        settings = _settings(weighing, recipe).items()
        assignments = [f"{name} = {json.dumps(value)}" for name, value in settings]
        return cls(origin, "\n".join([*comments, "", *assignments, ""]))

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Read the file. The result is None unless it is exactly as we wrote it."""
        text = _text_of(path)
        match = re.fullmatch(rf"{TITLE}\n{ORIGIN}([^\n]*) \w+\n(.*)", text, re.DOTALL)
        if match:
            with suppress(ValueError):
                tuned = cls(json.loads(match[1]), match[2])
                return tuned if tuned.text() == text else None
        return None

    def text(self) -> str:
        """Return the whole content of the file."""
        checksum = fingerprints.fingerprint([self.origin, self.body], {})[:8]
        return f"{TITLE}\n{ORIGIN}{json.dumps(self.origin)} {checksum}\n{self.body}"


def was_tuned(path: Path) -> bool:
    """Tell whether a config file began as a tuned.toml, even if it has been edited since."""
    return _text_of(path).startswith(TITLE)


def weighing_inputs(targets: Targets, recipe: Recipe) -> str:
    """Hash everything that decides the weights of the views."""
    plan = recipe.plan
    branch_settings = [asdict(branch.settings) for branch in plan.branches]
    parts = [fingerprints.ALGORITHMS, plan.settings(), branch_settings]
    parts += [targets.task.name, targets.samples.fingerprint(), targets.folds.seed]
    return fingerprints.fingerprint(parts, {})


def _text_of(path: Path) -> str:
    return path.read_text("utf-8", "replace") if path.is_file() else ""


def _settings(weighing: Weighing, recipe: Recipe) -> dict[str, Any]:
    plan = weighing.plan
    preprocessing = plan.preprocessing
    settings = {name: getattr(preprocessing, name) for name in ("size", "fit", "plane", "contrast")}
    if preprocessing.channels in (1, 3):
        settings["gray"] = preprocessing.channels == 1
    settings |= {"augment": plan.augment, "reduce": plan.reduce}
    settings["branch"] = list(map(branch_text, plan.branches))
    if isinstance(recipe.head, SvmSettings) and recipe.head.loss == "squares":
        settings["loss"] = "squares"
    return settings
