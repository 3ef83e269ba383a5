"""tune: labelled images to a file of settings."""

from pathlib import Path
from typing import Unpack

from hybridnet_cli.features.bank import FeatureBank
from hybridnet_cli.learn.recipe import Recipe
from hybridnet_cli.pipeline.job import started
from hybridnet_cli.pipeline.models import training_labels
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.pipeline.protocol import ScoringProtocol, training_images
from hybridnet_cli.pipeline.tuning import write_tuned
from hybridnet_cli.settings.fields import LARGEST_WHOLE
from hybridnet_cli.settings.keywords import PathLike, Paths, TuneKeywords


def tune(images: Paths, out: PathLike, **settings: Unpack[TuneKeywords]) -> Path:
    """Weigh the views on labelled images as `run` does, and write the result for `config`."""
    with started("tune", settings) as job:
        dataset = training_images(job, images)
        training_labels(dataset.name, dataset.labels)
        dataset = ScoringProtocol(job, dataset, None).images
        recipe = Recipe.for_images(dataset, {"effort": LARGEST_WHOLE} | job.given)
        bank = FeatureBank(dataset, recipe.plan, job.context)
        write_tuned(job, bank, recipe, path := output_path(out, images))
        return path
