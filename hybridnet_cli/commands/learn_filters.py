"""learn-filters: from images to an extractor."""

from pathlib import Path
from typing import Unpack

from hybridnet_cli.commands.job import started
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.settings.fields import PathLike, Paths
from hybridnet_cli.settings.keywords import LearnFiltersKeywords
from hybridnet_cli.store.models import extractor_header, save_extractor
from hybridnet_cli.store.outputs import output_path


def learn_filters(images: Paths, out: PathLike, **settings: Unpack[LearnFiltersKeywords]) -> Path:
    """Learn PCANet, TFNet or HybridNet filters from images, with no labels, and write them."""
    with started("learn-filters", settings) as job:
        dataset = job.reader.open(images, "train")
        plan = Plan.of_network(dataset, job.features)
        header = extractor_header(dataset, plan, job.seed)
        path = output_path(out, images)
        if job.outputs.must_write(path, header):
            save_extractor(plan.learn(dataset, job.context), path, header)
        return path
