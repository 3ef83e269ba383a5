"""Weighing the views on all the training images, and keeping the result as a file of settings."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.features.bank import FeatureBank
from hybridnet_cli.features.branches import branch_text, branches_for
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.learn.recipe import Recipe
from hybridnet_cli.learn.weighing import Weighing, weigh
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.pipeline.outputs import keep_copy
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import report_step
from hybridnet_cli.settings.commands import gather, parse_config
from hybridnet_cli.settings.effort import EffortSettings
from hybridnet_cli.settings.heads import HeadSettings
from hybridnet_cli.settings.network import NetworkSettings
from hybridnet_cli.store import fingerprints
from hybridnet_cli.store.atomic import write_bytes
from hybridnet_cli.validation.splits import Folds

TITLE = "# Settings that hybridnet chose. Every command takes this file with --config."
FROM = "# from: "


@dataclass(frozen=True)
class TunedFile:
    """A file that `tune` or `run` wrote. Its second line says from what, and has a checksum."""

    origin: dict[str, Any]
    body: str

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None unless the file is just as we wrote it."""
        text = path.read_text("utf-8", "replace") if path.is_file() else ""
        parts = re.fullmatch(rf"{TITLE}\n{FROM}([^\n]*) \w+\n(.*)", text, re.DOTALL)
        with suppress(ValueError):
            if parts and (tuned := cls(json.loads(parts[1]), parts[2])).text() == text:
                return tuned
        return None

    def text(self) -> str:
        checksum = fingerprints.fingerprint([self.origin, self.body], {})[:8]
        return f"{TITLE}\n{FROM}{json.dumps(self.origin)} {checksum}\n{self.body}"


def write_tuned(job: Job, bank: FeatureBank, recipe: Recipe, out: Path) -> Weighing:
    """Weigh the bank's views, unless the file has the result already."""
    images, old = bank.images, TunedFile.read(out)
    inputs = [
        fingerprints.of_images(images.digests(), images.labels, groups=images.groups),
        replace(recipe, head="", head_settings=HeadSettings(), inspection=None).fingerprint(),
    ]
    flags = NetworkSettings.own(job.given) | EffortSettings.own(job.given)
    origin = {
        "images": fingerprints.of_images(images.digests(), images.labels),
        "inputs": fingerprints.fingerprint(inputs, {}),
        "flags": flags | {"pretrained": job.given.get("pretrained", ())},
    }
    current = old is not None and old.origin["inputs"] == origin["inputs"]
    if job.outputs.must_replace(out, current, job.in_workdir) or not old:
        if out.exists() and not old and not job.outputs.force:
            keep_copy(out)
        weighing = weigh(bank, Folds.of(images, recipe.seed), np.arange(len(images)))
    else:
        branches = branches_for(recipe.plan.preprocessing.shape, parse_config(str(out), old.body))
        reasons = re.findall("^# - (.*)$", old.body, re.MULTILINE)
        weighing = Weighing(replace(recipe.plan, branches=tuple(branches)), reasons)
    lines = [f"# - {reason}" for reason in weighing.reasons] + [""]
    lines += [f"{k} = {json.dumps(v)}" for k, v in _settings(weighing.plan, recipe).items()]
    text = TunedFile(origin, "\n".join(lines) + "\n").text()
    if job.outputs.force or not old or text != old.text():
        write_bytes(out, [text.encode()])
        report_step(f"wrote {out}")
    report_step("\n".join(f"  {reason}" for reason in weighing.reasons))
    return weighing


def without_tuned_weights(job: Job, config: Path, images: Dataset) -> Job:
    """A job for scoring on these images, whose labels may have chosen the weights in --config.

    If they did, it weighs the views as `tune` did, which gives the same model and a fair figure.
    """
    tuned = TunedFile.read(config)
    if tuned and tuned.origin["images"] == fingerprints.of_images(images.digests(), images.labels):
        return job.without("branch").with_defaults(**gather("run", tuned.origin["flags"]))
    if config.is_file() and config.read_text("utf-8", "replace").startswith(TITLE):
        note(
            f"{config}: if its weights were chosen on any of these images, the figure is too good; "
            "leave it out, or score on new images with --test"
        )
    return job


def _settings(plan: Plan, recipe: Recipe) -> dict[str, Any]:
    working = plan.preprocessing
    settings = {name: getattr(working, name) for name in ("size", "fit", "plane", "contrast")}
    if working.channels in (1, 3):
        settings["gray"] = working.channels == 1
    settings |= {"augment": plan.augment, "reduce": plan.reduce}
    settings["branch"] = list(map(branch_text, plan.branches))
    if getattr(recipe.head_settings, "loss", None) == "squares":
        settings["loss"] = "squares"
    return settings
