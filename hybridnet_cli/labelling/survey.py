"""What audit and suggest share: the images' embedding in the views that `run` trains on."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.features.bank import FeatureBank
from hybridnet_cli.labelling.embedding import embed
from hybridnet_cli.learn.recipe import Recipe
from hybridnet_cli.learn.weighing import weigh, weigh_alike
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.runtime.arrays import Array, Parameters
from hybridnet_cli.runtime.progress import steps_as_details
from hybridnet_cli.settings.labelling import LabellingSettings
from hybridnet_cli.store import files, fingerprints
from hybridnet_cli.store.atomic import exclusive_use
from hybridnet_cli.store.writing import write_file
from hybridnet_cli.validation.splits import Folds


def survey(job: Job, images: Dataset, use_labels: bool) -> Array:
    """A point for each image. The views are weighed by the labels, or else alike.

    The points are kept in the work folder, in an order that changes of label leave alone.
    """
    order = np.argsort(fingerprints.keys(images.digests()), kind="stable")
    images, folder = images[order], Path(LabellingSettings.pick(job.given).workdir)
    recipe = Recipe.for_images(
        images, {"pretrained": job.given.get("pretrained", ()), "seed": job.seed}
    )
    labels, groups = (images.labels, images.groups) if use_labels else ((), None)
    source = fingerprints.of_images(images.digests(), labels, groups=groups)
    header = files.Header("survey", {"recipe": recipe.fingerprint()}, {"images": source})
    with exclusive_use(folder), steps_as_details():
        if replace(job, in_workdir=True).outputs.must_write(path := folder / "survey.h5", header):
            bank, folds = FeatureBank(images, recipe.plan, job.context), Folds.of(images, job.seed)
            labelled = np.flatnonzero(images.labels != "")
            weighing = (
                weigh(bank, folds, labelled)
                if use_labels
                else weigh_alike(bank, bank.plan.branches)
            )
            state = Parameters({}, {"points": embed(bank, weighing.plan)})
            header = replace(header, fingerprint=fingerprints.of_parameters(state))
            write_file(path, header, {"state": state})
        else:
            with files.open_file(path, "survey") as file:
                state = files.read_parameters(file, "state")
    return state.arrays["points"][order.argsort()]
