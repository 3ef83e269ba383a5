"""learn-filters: images to an extractor."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.pipeline.job import Job, started
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.progress import report_step
from hybridnet_cli.settings.keywords import FilterKeywords, PathLike, Paths
from hybridnet_cli.store import files, fingerprints
from hybridnet_cli.store.writing import write_file

ExtractorRecipe = tuple[files.Header, Callable[[Context], Extractor]]  # what is to be made, and how


def learn_filters(images: Paths, out: PathLike, **settings: Unpack[FilterKeywords]) -> Path:
    """Learn PCANet, TFNet or HybridNet filters from images, with no labels, and write them."""
    with started("learn-filters", settings) as job:
        recipe = filters_recipe(job, job.open(images, "train"))
        return write_extractor(job, output_path(out, images), *recipe)


def filters_recipe(job: Job, images: Dataset) -> ExtractorRecipe:
    plan = Plan.for_images(images, job.given)
    parents = {"images": fingerprints.of_images(images.digests())}
    header = files.Header("filters", plan.settings() | {"seed": job.seed}, parents)
    return header, partial(plan.learn, images)


def write_extractor(
    job: Job, out: Path, header: files.Header, learn: Callable[[Context], Extractor]
) -> Path:
    if job.outputs.must_write(out, header):
        with job.training(out, header) as context:
            extractor = learn(context)
            learned = extractor.parameters()
            fingerprint = fingerprints.of_parameters(learned)
            write_file(out, replace(header, fingerprint=fingerprint), {"extractor": learned})
        net, size = header.settings["net"], extractor.layout.size
        report_step(f"wrote {out}: {net} {header.kind}, {size:,} features an image")
    return out
