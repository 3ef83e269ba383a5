"""tune: labelled images to a file of settings."""

import shlex
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Unpack

import numpy as np

from hybridnet_cli import __version__
from hybridnet_cli.commands.train import training_labels
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.groups import group_numbers, likely_group_column
from hybridnet_cli.learn import search as searching
from hybridnet_cli.learn.heads.comparison import choose_head
from hybridnet_cli.learn.search import Choice, Search
from hybridnet_cli.pipeline.job import Job, started
from hybridnet_cli.pipeline.outputs import output_path, touch
from hybridnet_cli.runtime.progress import log, report_step
from hybridnet_cli.settings.commands import parse_config
from hybridnet_cli.settings.general import ImageSettings
from hybridnet_cli.settings.heads import HEADS, HeadSettings
from hybridnet_cli.settings.keywords import PathLike, Paths, TuneKeywords
from hybridnet_cli.settings.network import BlendSettings, NetworkSettings
from hybridnet_cli.settings.search import USUAL_EFFORT
from hybridnet_cli.settings.sources import GroupSettings
from hybridnet_cli.store import fingerprints
from hybridnet_cli.store.tuned import read_remarks, write_tuned
from hybridnet_cli.validation.splits import Folds, Split


def tune(images: Paths, out: PathLike, **settings: Unpack[TuneKeywords]) -> Path:
    """Choose settings by validation on labelled images, and write them as TOML for `config`."""
    with started("tune", settings) as job:
        found = job.open(images, "train")
        suggest_groups(job, found)
        Tuning(job, found).write(path := output_path(out, images))
        return path


def suggest_groups(job: Job, images: Dataset) -> None:
    """Say so if a column looks like groups and none were named."""
    if not GroupSettings.own(job.given) and (
        name := likely_group_column(images.columns, images.labels)
    ):
        log.warning(
            f"{images.name}: several images share each value of {name!r}. If they are of one "
            f"patient, part or slide, give --groups {shlex.quote(name)}, or the figure will be too "
            "good; --groups none silences this"
        )


class Tuning:
    """The search for one job: on all of the images and, with splits, on their training parts."""

    def __init__(self, job: Job, images: Dataset, splits: Sequence[Split] = ()) -> None:
        self.job, self.images = job, images
        labels = training_labels(images.name, images.labels)[0]
        self.folds = Folds(labels, group_numbers(images.groups), job.seed)
        self.training_sets = [np.arange(len(images)), *(split.train for split in splits)]
        self.light = bool(splits)
        self.effort = job.given.get("effort", USUAL_EFFORT)
        groups = ImageSettings, NetworkSettings, BlendSettings
        self.fixed = {k: v for group in groups for k, v in group.own(job.given).items()}
        head_given = "head" in job.given or any(
            group.own(job.given).keys() - HeadSettings.own(job.given).keys()
            for group in HEADS.values()
        )
        self.tries_heads = len(images) >= searching.MANY_IMAGES and not head_given

    @cached_property
    def search(self) -> Search:
        return Search(
            self.images, self.folds, self.fixed, self.effort, self.job.context, self.light
        )

    @cached_property
    def choices(self) -> list[Choice]:
        """For all of the images, and then for each split."""
        choices = self.search.choose(self.training_sets)
        for rows, choice in zip(self.training_sets, choices, strict=True):
            if self.tries_heads:
                own = self.images[rows], self.folds[rows]
                head = choose_head(*own, choice.settings, self.job.context)
                choice.settings |= head.settings
                choice.reasons += head.reasons
            elif len(self.images) < searching.MANY_IMAGES:
                least = f"{searching.MANY_IMAGES:,}"
                choice.reasons.append(
                    f"head: not searched; attention is tried from {least} images on"
                )
        return choices

    def write(self, out: Path) -> Choice:
        """Write the choice for all of the images, unless the file has it already."""
        job, images = self.job, self.images
        source = fingerprints.of_images(images.digests(), images.labels, groups=images.groups)
        inputs = [source, self.fixed, self.effort, self.tries_heads, job.seed, __version__]
        fingerprint = fingerprints.fingerprint(inputs + ["light"] * self.light, {})
        text = out.read_text("utf-8", "replace") if out.is_file() else ""
        old, reasons = read_remarks(text)
        if old == fingerprint and not job.given.get("force"):
            said = f"{out} is up to date"
            if not job.in_workdir:
                touch(out)
        else:
            if not (old and job.in_workdir):
                job.outputs.new_file(out)
            reasons = self.choices[0].reasons
            text, said = (
                write_tuned(out, fingerprint, self.choices[0].settings, reasons),
                f"wrote {out}",
            )
        report_step("\n  ".join([f"{said}:", *reasons]))
        return Choice(parse_config(str(out), text), reasons)
