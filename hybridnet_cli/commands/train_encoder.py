"""train-encoder: images to an extractor of codes."""

from dataclasses import asdict
from pathlib import Path
from typing import Unpack

import numpy as np

from hybridnet_cli.commands.learn_filters import ExtractorRecipe, write_extractor
from hybridnet_cli.commands.train import training_labels
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.features.families.base import Branch, Examples
from hybridnet_cli.features.families.encoder.ideals import RULES, ideal_inputs
from hybridnet_cli.pipeline.job import Job, started
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.settings.encoder import EncoderSettings, EncoderSources
from hybridnet_cli.settings.keywords import EncoderKeywords, PathLike, Paths
from hybridnet_cli.store import files, fingerprints

DEFAULTS = {"contrast": "standard"}


def train_encoder(images: Paths, out: PathLike, **settings: Unpack[EncoderKeywords]) -> Path:
    """Train the Discriminative Encoder, or one of its baselines, and write it."""
    with started("train-encoder", settings) as job:
        recipe = encoder_recipe(job, job.open(images, "train"))
        return write_extractor(job, output_path(out, images), *recipe)


def encoder_recipe(job: Job, images: Dataset, test: Dataset | None = None) -> ExtractorRecipe:
    """Unlabelled images that are also among `images` or `test` are left out."""
    settings, sources = EncoderSettings.pick(job.given), EncoderSources.pick(job.given)
    preprocessing = images.preprocessing(DEFAULTS | job.given)
    supervised = settings.net == "discriminative"
    labels, classes = (
        training_labels(images.name, images.labels) if supervised else (np.empty(0), [])
    )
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
        digests_of_named = np.concatenate([image.digests() for image in named.values()])
        if test is not None and fingerprints.among(digests_of_named, test.digests()).any():
            raise HybridNetError(f"{test.name}: --ideal names a test image; name a training image")
        parents["ideals"] = fingerprints.of_images(
            digests_of_named, [classes[label] for label in named]
        )
    recipe = asdict(preprocessing) | asdict(settings) | {"ideal": rule, "seed": job.seed}

    def learn(context: Context) -> Extractor:
        pixels, ideals = np.concatenate([each.load_all(preprocessing) for each in sets]), None
        if supervised:
            given = {label: image.load(preprocessing).ravel() for label, image in named.items()}
            ideals = ideal_inputs(
                pixels[: len(labels)].reshape(len(labels), -1), labels, rule, given
            )
        branch = Branch(settings.net, settings, preprocessing.shape)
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
        image = (
            images[np.array([ids.index(where)])]
            if where in ids
            else job.for_other_images().without_groups().open(where)
        )
        if len(image) > 1:
            raise HybridNetError(f"{where}: it holds {len(image):,} images, and --ideal takes one")
        named[classes.index(name)] = image
    return rule, named
