"""Training in memory, for the tests of the core."""

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.features.bank import FeatureBank
from hybridnet_cli.learn.recipe import Recipe
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.settings.network import FeatureOptions
from hybridnet_cli.tasks.classes import Classes


def prepare(pixels, labels, task=None, head=None, **options):
    """Return the bank, the targets and the recipe that `train` takes."""
    images = Dataset.from_arrays(pixels, labels).hashed()
    task = task or Classes(images.classes)
    recipe = Recipe.for_images(images, task, FeatureOptions(**{"effort": 3} | options), head)
    return FeatureBank(images, recipe.plan, Context()), Targets.of(images, task), recipe
