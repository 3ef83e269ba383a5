"""learn-filters: images to an extractor."""

from pathlib import Path
from typing import Unpack

from hybridnet_cli.pipeline.extractors import filters_output, write_extractor
from hybridnet_cli.pipeline.job import started
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.settings.keywords import FilterKeywords, PathLike, Paths


def learn_filters(images: Paths, out: PathLike, **settings: Unpack[FilterKeywords]) -> Path:
    """Learn PCANet, TFNet or HybridNet filters from images, with no labels, and write them."""
    with started("learn-filters", settings) as job:
        output = filters_output(job, job.open(images, "train"))
        write_extractor(job, path := output_path(out, images), *output)
        return path
