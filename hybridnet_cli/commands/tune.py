"""tune: from labelled images to a file of settings."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from hybridnet_cli.commands.job import started
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.bank import FeatureBank
from hybridnet_cli.learn.protocol import find_groups
from hybridnet_cli.learn.recipe import Recipe
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.learn.weighing import weigh
from hybridnet_cli.pipeline.training_data import open_training_images
from hybridnet_cli.runtime.progress import report_step
from hybridnet_cli.settings.fields import MAX_INTEGER, PathLike, Paths
from hybridnet_cli.settings.keywords import TuneKeywords
from hybridnet_cli.settings.tasks import TaskSettings
from hybridnet_cli.store.outputs import output_path
from hybridnet_cli.store.tuned import TunedFile, weighing_inputs
from hybridnet_cli.tasks.base import require_all_labelled
from hybridnet_cli.tasks.choosing import choose_by_labels
from hybridnet_cli.tasks.classes import require_trainable_classes


def tune(images: Paths, out: PathLike, **settings: Unpack[TuneKeywords]) -> Path:
    """Weigh the views on labelled images as `run` does, and write the result for `config`."""
    with started("tune", settings) as job:
        options = job.features
        if options.effort == 0:
            raise SettingsError("--effort must be at least 1 here, as tune weighs that many views")
        dataset = open_training_images(job.reader, images)
        task, dataset = choose_by_labels(dataset, TaskSettings())
        if task.is_categorical:
            require_trainable_classes(dataset)
        require_all_labelled(dataset)
        dataset = find_groups(dataset, None, task, job.reader.settings).train
        targets = Targets.of(dataset, task, job.seed)
        # Unlike `run`, it weighs the views even if some flags describe a network.
        recipe = Recipe.for_images(
            dataset, task, replace(options, effort=options.effort or MAX_INTEGER)
        )

        path = output_path(out, images)
        old = TunedFile.read(path)
        origin = old.origin if old else {}
        is_current = origin.get("inputs") == weighing_inputs(targets, recipe)
        has_same_images = origin.get("images") == dataset.ungrouped_fingerprint()
        if not job.outputs.must_write_plain_file(path, is_current, is_replaceable=has_same_images):
            return path

        weighing = weigh(FeatureBank(dataset, recipe.plan, job.context), targets)
        tuned = TunedFile.of(weighing, targets, recipe, options)
        # A file with the very same settings may be replaced, whichever release wrote it.
        job.outputs.write_text(path, tuned.text(), old is not None and old.body == tuned.body)
        report_step("\n".join(f"  {reason}" for reason in weighing.reasons))
        return path
