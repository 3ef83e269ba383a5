"""tune: labelled images to a file of settings."""

from pathlib import Path
from typing import Any

from hybridnet_cli.images.imageset import ImageSet
from hybridnet_cli.images.opening import PathLike, Paths
from hybridnet_cli.progress import log
from hybridnet_cli.settings.commands import parse_config
from hybridnet_cli.settings.general import ImageSettings
from hybridnet_cli.settings.heads import HEADS
from hybridnet_cli.settings.network import BlendSettings, NetworkSettings
from hybridnet_cli.settings.search import USUAL_EFFORT
from hybridnet_cli.stages.job import Job, started
from hybridnet_cli.stages.outputs import output_path, touch
from hybridnet_cli.stages.train import training_labels
from hybridnet_cli.store import fingerprints
from hybridnet_cli.store.tuned import read_remarks, write_tuned
from hybridnet_cli.tuning import search


def tune(images: Paths, out: PathLike, **settings: Any) -> Path:
    """Choose settings by validation on labelled images, and write them as TOML for `config`."""
    with started("tune", settings) as job:
        write_settings(job, job.open(images, "train"), path := output_path(out, images))
        return path


def write_settings(job: Job, images: ImageSet, out: Path) -> tuple[dict[str, Any], list[str]]:
    """Returns the chosen settings, as TOML gives them, and the reasons for the choice."""
    labels = training_labels(images.name, images.labels)[0]
    effort = job.given.get("effort", USUAL_EFFORT)
    groups = ImageSettings, NetworkSettings, BlendSettings
    held = {name: value for group in groups for name, value in group.own(job.given).items()}
    told = "head" in job.given or any(
        group.own(job.given).keys() - {"balance"} for group in HEADS.values()
    )
    heads = len(images) >= search.MANY and not told
    source = fingerprints.of_images(images.digests(), images.labels)
    mark = fingerprints.fingerprint([source, held, effort, heads, job.seed], {})
    text = out.read_text("utf-8", "replace") if out.is_file() else ""
    old, reasons = read_remarks(text)
    if old == mark and not job.given.get("force"):
        said = f"{out} is up to date"
        if not job.in_workdir:
            touch(out)
    else:
        if not (old and job.in_workdir):
            job.outputs.new_file(out)
        choice = search.search(images, labels, held, effort, heads, job.context)
        text = write_tuned(out, mark, choice.settings | held, reasons := choice.reasons)
        said = f"wrote {out}"
    log.info("\n  ".join([f"{said}:", *reasons]))
    return parse_config(str(out), text), reasons
