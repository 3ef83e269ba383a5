"""These commands are the single steps of `run`, which make filters, stores and models.

Their docstrings are their --help.
"""

from typing import Any

import hybridnet_cli as api
from hybridnet_cli.cli.options import command, inputs_argument, out_option, required_file_option


@command("tune", "sample_data/train --out hybridnet.toml")
@inputs_argument("TRAIN")
@out_option("settings file (.toml)")
def tune(inputs: tuple[str, ...], out: str, **settings: Any) -> None:
    """Find out which features best tell your classes apart, as `run` does.

    It tries several kinds of features on the labelled images in TRAIN, and writes how much weight
    each should get to a settings file. The other commands take that file with --config. Settings
    that you give here stay as they are.
    """
    api.tune(inputs, out, **settings)


@command("learn-filters", "sample_data/train --preset digits --out filters.h5")
@inputs_argument("IMAGES")
@out_option("filters file")
def learn_filters(inputs: tuple[str, ...], out: str, **settings: Any) -> None:
    """Learn the filters that turn images into features.

    Features are the numbers that describe an image to a classifier. The filters, such as those of
    PCANet, TFNet or HybridNet, are learned from IMAGES, which need no labels. Settings that you
    leave out are chosen from the size of the images. The next step is `extract`.
    """
    api.learn_filters(inputs, out, **settings)


@command("train-encoder", "sample_data/train --layers 225,100,36 --out encoder.h5")
@inputs_argument("IMAGES")
@out_option("encoder")
def train_encoder(inputs: tuple[str, ...], out: str, **settings: Any) -> None:
    """Train an encoder, which `extract` can use in place of filters.

    The Discriminative Encoder is a neural network that learns to turn each image into an ideal
    example of its class, so it needs labels. The simpler encoders that it is compared with, which
    --net chooses, need none.
    """
    api.train_encoder(inputs, out, **settings)


@command(
    "extract",
    "sample_data/train --filters filters.h5 --out train.h5",
    "sample_data/train --filters filters.h5 --shard 0/2 --out shard-0.h5",
    "sample_data/train --filters filters.h5 --shard 1/2 --out shard-1.h5",
)
@inputs_argument("IMAGES")
@required_file_option(
    "--filters",
    "--encoder",
    text="The file from `learn-filters` or `train-encoder`, or a store or model made with it.",
)
@out_option("feature store")
def extract(inputs: tuple[str, ...], filters: str, out: str, **settings: Any) -> None:
    """Compute the features of images, and save them in a feature store.

    A feature store is a file with the numbers that describe each image, from which the train
    commands make a model. If you run the command again, only new and changed images are computed.
    If it was stopped, it goes on from where it was.
    """
    api.extract(inputs, filters, out, **settings)


@command("merge", "shard-*.h5 --out train.h5")
@inputs_argument("SHARD")
@out_option("feature store or predictions file")
def merge(inputs: tuple[str, ...], out: str, **settings: Any) -> None:
    """Join several feature stores, or several predictions files, into one.

    A SHARD is a file that `extract` or `classify` wrote with --shard, and you must give all the
    shards of a set. Files that were made without --shard can be joined too.
    """
    api.merge(inputs, out, **settings)


@command("train-svm", "train.h5 --out model.h5")
@inputs_argument("STORE")
@out_option("model")
def train_svm(inputs: tuple[str, ...], out: str, **settings: Any) -> None:
    """Train a linear support vector machine (SVM) on feature stores.

    Each STORE is a file from `extract`, of labelled images.
    """
    api.train_svm(inputs, out, **settings)


@command("train-attn", "train.h5 --out model.h5")
@inputs_argument("STORE")
@out_option("model")
def train_attn(inputs: tuple[str, ...], out: str, **settings: Any) -> None:
    """Train a neural network with attention on feature stores.

    It learns which parts of an image matter. Each STORE is a file from `extract`, of labelled
    images.
    """
    api.train_attn(inputs, out, **settings)


@command("train-knn", "train.h5 --out model.h5")
@inputs_argument("STORE")
@out_option("model")
def train_knn(inputs: tuple[str, ...], out: str, **settings: Any) -> None:
    """Make a nearest-neighbour model from feature stores.

    It labels an image by a vote among the most similar training images. Each STORE is a file from
    `extract`, of labelled images.
    """
    api.train_knn(inputs, out, **settings)


@command("train-mlp", "train.h5 --out model.h5")
@inputs_argument("STORE")
@out_option("model")
def train_mlp(inputs: tuple[str, ...], out: str, **settings: Any) -> None:
    """Train a small neural network, a multilayer perceptron, on feature stores.

    Each STORE is a file from `extract`, of labelled images.
    """
    api.train_mlp(inputs, out, **settings)


COMMANDS = [
    tune,
    learn_filters,
    train_encoder,
    extract,
    merge,
    train_svm,
    train_attn,
    train_knn,
    train_mlp,
]
