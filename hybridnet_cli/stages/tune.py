"""tune: labelled images to a file of settings."""

from pathlib import Path
from typing import Any, Unpack

from hybridnet_cli.heads.comparison import choose_head
from hybridnet_cli.images.imageset import ImageSet
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.selection import search
from hybridnet_cli.selection.folds import Folds
from hybridnet_cli.selection.search import Choice
from hybridnet_cli.settings.commands import parse_config
from hybridnet_cli.settings.general import ImageSettings
from hybridnet_cli.settings.heads import HEADS
from hybridnet_cli.settings.keywords import PathLike, Paths, TuneKeywords
from hybridnet_cli.settings.network import BlendSettings, NetworkSettings
from hybridnet_cli.settings.search import USUAL_EFFORT
from hybridnet_cli.stages.job import Job, started
from hybridnet_cli.stages.outputs import output_path, touch
from hybridnet_cli.stages.train import training_labels
from hybridnet_cli.store import fingerprints
from hybridnet_cli.store.tuned import read_remarks, write_tuned


def tune(images: Paths, out: PathLike, **settings: Unpack[TuneKeywords]) -> Path:
    """Choose settings by validation on labelled images, and write them as TOML for `config`."""
    with started("tune", settings) as job:
        write_settings(job, job.open(images, "train"), path := output_path(out, images))
        return path


def write_settings(job: Job, images: ImageSet, out: Path) -> tuple[dict[str, Any], list[str]]:
    """Returns the chosen settings, as TOML gives them, and the reasons for the choice."""
    labels = training_labels(images.name, images.labels)[0]
    effort = job.given.get("effort", USUAL_EFFORT)
    groups = ImageSettings, NetworkSettings, BlendSettings
    fixed_settings = {
        name: value for group in groups for name, value in group.own(job.given).items()
    }
    head_given = "head" in job.given or any(
        group.own(job.given).keys() - {"balance"} for group in HEADS.values()
    )
    heads = len(images) >= search.MANY_IMAGES and not head_given
    source = fingerprints.of_images(images.digests(), images.labels)
    fingerprint = fingerprints.fingerprint([source, fixed_settings, effort, heads, job.seed], {})
    text = out.read_text("utf-8", "replace") if out.is_file() else ""
    old, reasons = read_remarks(text)
    if old == fingerprint and not job.given.get("force"):
        said = f"{out} is up to date"
        if not job.in_workdir:
            touch(out)
    else:
        if not (old and job.in_workdir):
            job.outputs.new_file(out)
        folds = Folds(labels, seed=job.seed)
        choice = search.search(images, folds, fixed_settings, effort, job.context)
        head = Choice()
        if heads:
            head = choose_head(images, folds, fixed_settings | choice.settings, job.context)
        elif len(images) < search.MANY_IMAGES:
            head.reasons.append(
                f"head: not searched; attention is tried from {search.MANY_IMAGES:,} images on"
            )
        reasons = choice.reasons + head.reasons
        text = write_tuned(
            out, fingerprint, choice.settings | head.settings | fixed_settings, reasons
        )
        said = f"wrote {out}"
    log.info("\n  ".join([f"{said}:", *reasons]))
    return parse_config(str(out), text), reasons
