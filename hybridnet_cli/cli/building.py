"""The commands that make extractors, stores and models."""

from typing import Any

import click

import hybridnet_cli as api
from hybridnet_cli.cli.options import command, inputs, out, required_file


@command("tune", "sample_data/train --out hybridnet.toml")
@inputs("TRAIN")
@out("TOML file")
def tune(inputs: tuple[str, ...], out: str, **settings: Any) -> None:
    """Weigh the views on labelled images, as run does.

    Settings that are given stay as they are. Every command takes the result with --config.
    """
    api.tune(inputs, out, **settings)


@command("learn-filters", "sample_data/train --preset digits --out filters.h5")
@inputs("IMAGES")
@out("filters file")
def learn_filters(inputs: tuple[str, ...], out: str, **settings: Any) -> None:
    """Learn PCANet, TFNet or HybridNet filters from images.

    No labels are needed. Settings that are not given follow from the images' size.
    """
    api.learn_filters(inputs, out, **settings)


@command("train-encoder", "sample_data/train --layers 225,100,36 --out encoder.h5")
@inputs("IMAGES")
@out("encoder")
def train_encoder(inputs: tuple[str, ...], out: str, **settings: Any) -> None:
    """Train the Discriminative Encoder, or one of its baselines.

    The encoder learns to map each image to the ideal input of its class, so it needs labels. The
    baselines need none.
    """
    api.train_encoder(inputs, out, **settings)


@command(
    "extract",
    "sample_data/train --filters filters.h5 --out train.h5",
    "sample_data/train --filters filters.h5 --shard 0/2 --out shard-0.h5",
    "sample_data/train --filters filters.h5 --shard 1/2 --out shard-1.h5",
)
@inputs("IMAGES")
@required_file("--filters", "--encoder", text="The extractor, or a store or model with one.")
@out("feature store")
def extract(inputs: tuple[str, ...], filters: str, out: str, **settings: Any) -> None:
    """Write the features of images to a store.

    Only new and changed images are computed. A run that was stopped goes on where it was.
    """
    api.extract(inputs, filters, out, **settings)


@command("merge", "shard-*.h5 --out train.h5")
@inputs("SHARD")
@out("store or predictions file")
def merge(inputs: tuple[str, ...], out: str, **settings: Any) -> None:
    """Join the shards of extract or classify, or whole files."""
    api.merge(inputs, out, **settings)


def _trainer(head: str, text: str) -> click.Command:
    def train(inputs: tuple[str, ...], out: str, **settings: Any) -> None:
        getattr(api, f"train_{head}")(inputs, out, **settings)

    train.__doc__ = text
    return command(f"train-{head}", "train.h5 --out model.h5")(inputs("FEATS")(out("model")(train)))


COMMANDS = [
    tune,
    learn_filters,
    train_encoder,
    extract,
    merge,
    _trainer("svm", "Train a linear SVM on feature stores."),
    _trainer("attn", "Train the attention head on feature stores."),
    _trainer("knn", "Make a nearest-neighbour model of feature stores."),
    _trainer("mlp", "Train a multilayer perceptron on feature stores."),
]
