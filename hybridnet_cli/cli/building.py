"""The commands that make extractors, stores and models."""

from typing import Any

import click

import hybridnet_cli as api
from hybridnet_cli.cli.options import FILE, command, inputs, out


@command("learn-filters", "sample_data/train --preset digits --out filters.h5")
@inputs("IMAGES")
@out("filters file")
def learn_filters(inputs: tuple[str, ...], out: str, **settings: Any) -> None:
    """Learn PCANet, TFNet or HybridNet filters from images.

    No labels are needed. Settings that are not given follow from the images' size.
    """
    api.learn_filters(inputs, out, **settings)


@command("extract", "sample_data/train --filters filters.h5 --out train.h5")
@inputs("IMAGES")
@click.option(
    "--filters",
    "--encoder",
    required=True,
    type=FILE,
    envvar="HYBRIDNET_FILTERS",
    help="The extractor, or a store or model that carries one.",
)
@out("feature store")
def extract(inputs: tuple[str, ...], filters: str, out: str, **settings: Any) -> None:
    """Write the features of images to a store."""
    api.extract(inputs, filters, out, **settings)


@command("train-svm", "train.h5 --out model.h5")
@inputs("FEATS")
@out("model")
def train_svm(inputs: tuple[str, ...], out: str, **settings: Any) -> None:
    """Train a linear SVM on feature stores."""
    api.train_svm(inputs, out, **settings)


@command("train-attn", "train.h5 --out model.h5")
@inputs("FEATS")
@out("model")
def train_attn(inputs: tuple[str, ...], out: str, **settings: Any) -> None:
    """Train the attention head on feature stores.

    It pays from some thousands of images on; with fewer, the SVM is as good and quicker.
    """
    api.train_attn(inputs, out, **settings)


COMMANDS = [learn_filters, extract, train_svm, train_attn]
