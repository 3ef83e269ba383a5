"""Weighing the views on all the training images, and keeping the result as a file of settings."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hybridnet_cli.features.bank import FeatureBank
from hybridnet_cli.features.branches import branch_text, branches_for
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.learn.recipe import Recipe
from hybridnet_cli.learn.weighing import Weighing, weigh
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.runtime.progress import report_step
from hybridnet_cli.settings.commands import parse_config
from hybridnet_cli.settings.heads import HeadSettings
from hybridnet_cli.store import fingerprints
from hybridnet_cli.store.atomic import write_bytes
from hybridnet_cli.validation.splits import Folds

TITLE = "# Settings that hybridnet chose. Every command takes this file with --config."


def write_tuned(job: Job, bank: FeatureBank, recipe: Recipe, out: Path) -> Weighing:
    """Weigh the bank's views, unless the file has the result already."""
    images, old = bank.images, out.read_text("utf-8", "replace") if out.is_file() else ""
    source = fingerprints.of_images(images.digests(), images.labels, groups=images.groups)
    inputs = [source, replace(recipe, head="", head_settings=HeadSettings()).fingerprint()]
    inputs.append(getattr(recipe.head_settings, "loss", ""))
    ours, body = old.startswith(TITLE), old.split("\n", 2)[-1]
    if job.outputs.must_replace(out, old == _text(inputs, body), ours and job.in_workdir):
        weighing = weigh(bank, Folds.of(images, recipe.seed), np.arange(len(images)))
        lines = [f"# - {reason}" for reason in weighing.reasons] + [""]
        lines += [f"{k} = {json.dumps(v)}" for k, v in _settings(weighing.plan, recipe).items()]
        write_bytes(out, [_text(inputs, "\n".join(lines) + "\n").encode()])
        report_step("\n  ".join([f"wrote {out}:", *weighing.reasons]))
        return weighing
    branches = branches_for(recipe.plan.preprocessing.shape, parse_config(str(out), old))
    reasons = re.findall("^# - (.*)$", old, re.MULTILINE)
    report_step("\n".join(f"  {reason}" for reason in reasons))
    return Weighing(replace(recipe.plan, branches=tuple(branches)), reasons)


def _text(inputs: list[str], body: str) -> str:
    """The fingerprint covers the settings too, so that an edited file is not up to date."""
    return f"{TITLE}\n# inputs: {fingerprints.fingerprint([inputs, body], {})}\n{body}"


def _settings(plan: Plan, recipe: Recipe) -> dict[str, Any]:
    working = plan.preprocessing
    settings: dict[str, Any] = {
        "size": working.size,
        "fit": working.fit,
        "contrast": working.contrast,
    }
    if working.channels in (1, 3):
        settings["gray"] = working.channels == 1
    settings |= {"augment": plan.augment, "reduce": plan.reduce}
    settings["branch"] = list(map(branch_text, plan.branches))
    if getattr(recipe.head_settings, "loss", None) == "squares":
        settings["loss"] = "squares"
    return settings
