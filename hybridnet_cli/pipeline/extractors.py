"""Learning an extractor of filters or an encoder, and writing its file."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.features.families.base import Examples
from hybridnet_cli.features.families.encoder.ideals import RULES, ideal_inputs
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.features.views import Layout
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.pipeline.models import training_labels
from hybridnet_cli.runtime.arrays import Parameters
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.progress import report_step, some_of
from hybridnet_cli.settings.encoder import EncoderSources
from hybridnet_cli.store import files, fingerprints
from hybridnet_cli.store.writing import write_file

# The header of an extractor's file, and the function that learns the extractor.
ExtractorOutput: TypeAlias = tuple[files.Header, Callable[[Context], Extractor]]


def write_extractor(
    job: Job, out: Path, header: files.Header, learn: Callable[[Context], Extractor | Parameters]
) -> Parameters:
    """Learn and write the extractor, unless the file has it already."""
    if not job.outputs.must_write(out, header):
        with files.open_file(out) as file:
            return files.read_parameters(file, "extractor")
    with job.training(out, header) as context:
        if isinstance(learned := learn(context), Extractor):
            learned = learned.parameters()
        fingerprint = fingerprints.of_parameters(learned)
        write_file(out, replace(header, fingerprint=fingerprint), {"extractor": learned})
    net, size = header.settings["net"], Layout.restore(learned.settings["layout"]).size
    report_step(f"wrote {out}: {net} {header.kind}, {size:,} features an image")
    return learned


def filters_output(job: Job, images: Dataset) -> ExtractorOutput:
    plan = Plan.of_filters(images, job.given)
    return filters_header(job, images, plan), partial(plan.learn, images)


def filters_header(job: Job, images: Dataset, plan: Plan) -> files.Header:
    parents = {"images": fingerprints.of_images(images.digests())}
    return files.Header("filters", plan.settings() | {"seed": job.seed}, parents)


def encoder_output(job: Job, images: Dataset, test: Dataset | None = None) -> ExtractorOutput:
    """Unlabelled images that are also among `images` or `test` are left out."""
    plan, sources = Plan.of_encoder(images, job.given), EncoderSources.pick(job.given)
    [branch], preprocessing = plan.branches, plan.preprocessing
    settings = branch.settings
    supervised = settings.net == "discriminative"
    labels, classes = np.empty(0), list[str]()
    if supervised:
        labels, classes = training_labels(images.name, images.labels)
    rule, named = _ideals(job, sources.ideal if supervised else (), images, classes)
    digests, sets = images.digests(), [images]
    parents = {"images": fingerprints.of_images(digests, images.labels if supervised else ())}
    if sources.unlabelled:
        extra = job.for_other_images().without_groups().open(sources.unlabelled, "train")
        taken = digests if test is None else np.concatenate([digests, test.digests()])
        extra = extra[~fingerprints.among(extra.digests(), taken)]
        if len(extra):
            sets.append(extra)
            parents["unlabelled"] = fingerprints.of_images(extra.digests())
    if named:
        named_digests = np.concatenate([image.digests() for image in named.values()])
        if test is not None and fingerprints.among(named_digests, test.digests()).any():
            raise HybridNetError(f"{test.name}: --ideal names a test image; name a training image")
        parents["ideals"] = fingerprints.of_images(named_digests, [classes[k] for k in named])
    recipe = asdict(preprocessing) | asdict(settings) | {"ideal": rule, "seed": job.seed}

    def learn(context: Context) -> Extractor:
        pixels, ideals = np.concatenate([part.load_all(preprocessing) for part in sets]), None
        if supervised:
            given = {label: image.load(preprocessing).ravel() for label, image in named.items()}
            labelled = pixels[: len(labels)].reshape(len(labels), -1)
            ideals = ideal_inputs(labelled, labels, rule, given)
        encoder = branch.family.learn(branch, Examples(pixels, labels, classes, ideals), context)
        return Extractor(preprocessing, Blend([encoder]))

    return files.Header("encoder", recipe, parents), learn


def _ideals(
    job: Job, choices: tuple[str, ...], images: Dataset, classes: list[str]
) -> tuple[str, dict[int, Dataset]]:
    """The rule, and by class the images that the user named: files, or ids of training images."""
    rule, named = RULES[0], {}
    for choice in choices:
        if choice in RULES:
            rule = choice
            continue
        if "=" not in choice:
            raise SettingsError(f"--ideal must be medoid, mean or CLASS=IMAGE, not {choice!r}")
        name = max((c for c in classes if choice.startswith(f"{c}=")), key=len, default=None)
        if name is None:
            raise HybridNetError(
                f"--ideal {choice}: {images.name} has no class {choice.split('=')[0]!r}; its "
                f"classes are {some_of(classes)}"
            )
        where, ids = choice[len(name) + 1 :], images.ids()
        if where in ids:
            image = images[np.array([ids.index(where)])]
        else:
            image = job.for_other_images().without_groups().open(where)
        if len(image) > 1:
            raise HybridNetError(f"{where}: it holds {len(image):,} images, and --ideal takes one")
        named[classes.index(name)] = image
    return rule, named
