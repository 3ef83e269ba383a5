"""The commands that give results."""

from typing import Any

import click

import hybridnet_cli as api
from hybridnet_cli.cli import tables
from hybridnet_cli.cli.options import FILE, Decorator, SingleOption, as_json, command, inputs, out
from hybridnet_cli.settings.commands import gather
from hybridnet_cli.validation.text import prediction_tables, shares_table


def model(text: str = "The model to classify with.") -> Decorator:
    return click.option(
        "--model",
        "-m",
        cls=SingleOption,
        required=True,
        type=FILE,
        envvar="HYBRIDNET_MODEL",
        help=text,
    )


@command(
    "run",
    "sample_data/train",
    "sample_data/train --test sample_data/test --report report.html",
)
@inputs("TRAIN")
@click.option(
    "--test", multiple=True, type=FILE, help="Labelled images to score on; may be repeated."
)
@as_json
def run(inputs: tuple[str, ...], test: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Train a classifier on labelled images, and say how accurate it is.

    TRAIN is a folder with a subfolder for each class, a zip of one, a table of paths and labels, or
    a file of arrays. From good images alone, it learns to tell them from anomalies. The model is
    model.h5 in the work folder.

    Most people need only the first few options: run weighs many kinds of features by itself, so a
    network's defaults below hold only with --preset or --effort 0. Without --test, every
    image is scored by cross-validation, and the model then learns from all of them. --limit
    applies to the training images.
    """
    (tables.print_json if as_json else tables.print_run)(api.run(inputs, test, **settings))


@command(
    "classify",
    "sample_data/test/bag/0018.png --model model.h5 --top 3",
    "sample_data/test --model model.h5 --out preds.h5",
)
@inputs("IMAGES")
@model()
@out("table (.csv, .tsv) or predictions file (.h5)", required=False)
def classify(inputs: tuple[str, ...], model: str, out: str | None, **settings: Any) -> None:
    """Label new images with a model.

    Prints a TSV of id, label and score, unless --out is given. Feature stores may stand for images.
    """
    from hybridnet_cli.commands.classify import classify_stream

    given = gather("classify", settings)
    if out:
        api.classify(inputs, model, out, **settings)
    elif given.get("per_group"):
        print(shares_table(api.classify(inputs, model, **settings).shares or ()), end="")
    else:
        for lines in prediction_tables(classify_stream(inputs, model, **settings), given):
            print(lines, end="", flush=True)


@command(
    "evaluate",
    "preds.h5",
    "sample_data/test --model model.h5 --json",
    "sample_data/test --model filters.h5 --verification",
)
@inputs("PREDS|FEATS|IMAGES")
@click.option(
    "--model",
    "-m",
    multiple=True,
    type=FILE,
    envvar="HYBRIDNET_MODEL",
    help="The model to classify with. Give an old one and then a new one to compare them.",
)
@as_json
def evaluate(
    inputs: tuple[str, ...], model: tuple[str, ...], as_json: bool, **settings: Any
) -> None:
    """Say how accurate a model is on labelled images.

    It also scores a model on feature stores (FEATS), or predictions that were made earlier.
    PREDS is a predictions file, a table from classify, or - for one on standard input.
    With --verification, --model may also be filters or an encoder, and a store needs none.
    """
    (tables.print_json if as_json else tables.print_scores)(api.evaluate(inputs, model, **settings))


@command("export", "--model model.h5 --out model.onnx")
@click.argument("images", nargs=-1, type=FILE)
@model("The model to export.")
@out("ONNX file")
def export(images: tuple[str, ...], model: str, out: str, **settings: Any) -> None:
    """Write a model as ONNX, to use without hybridnet.

    Before it is written, the file is run in onnxruntime and must answer as the model does: on
    IMAGES if you give some, and else on drawn ones. It needs the `onnx` extra.
    """
    api.export(model, out, images, **settings)


@command("info", "model.h5", "train.h5 --verify")
@click.argument("file", type=FILE)
@click.option("--verify", is_flag=True, help="Read all of the file, and fail if it is damaged.")
@as_json
def info(file: str, verify: bool, as_json: bool) -> None:
    """Describe a file that hybridnet wrote."""
    (tables.print_json if as_json else tables.print_facts)(api.info(file, verify))


@command("dump", "train.h5 --only labels", "train.h5 --normalize --out train.libsvm")
@inputs("FEATS|PREDS")
@out("TSV, CSV, libsvm or .npy file", required=False)
def dump(inputs: tuple[str, ...], out: str | None, **settings: Any) -> None:
    """Write ids, labels and features for other programs.

    In libsvm, classes that are not all whole numbers become their indexes, as `info` lists them.
    """
    api.dump(inputs, out, **settings)


PLOTS = {
    "filters": "filters FILE             the filter banks, or an encoder's first layer",
    "responses": "responses FILE IMAGE     the first layer's responses in each view",
    "confusion": "confusion PREDS          the confusion matrix; or MODEL IMAGES",
    "tradeoff": "tradeoff PREDS           faults found against false alarms; or MODEL IMAGES",
    "reliability": "reliability PREDS        accuracy against probability; or MODEL IMAGES",
    "mistakes": "mistakes MODEL IMAGES    the surest mistakes; or PREDS IMAGES",
    "attention": "attention MODEL IMAGES   attention weights over some images",
    "heatmap": "heatmap MODEL IMAGES     where in some images the evidence for a class lies",
    "tsne": "tsne FEATS               a map of the features; or MODEL IMAGES, of the fused ones",
    "curves": "curves FILE              the training loss of an encoder or a neural head",
    "mapping": "mapping FILE IMAGES      an encoder's inputs beside its outputs",
    "roc": "roc FEATS                the ROC curve of verification; or FILE IMAGES",
}


@command(
    "plot",
    "filters filters.h5 --out filters.png",
    "mistakes model.h5 sample_data/test --out mistakes.pdf",
)
@click.argument("kind", metavar="KIND", type=click.Choice(PLOTS))
@click.argument("file", type=FILE)
@click.argument("images", nargs=-1, type=FILE)
@out("PNG, SVG or PDF file")
def plot(kind: str, file: str, images: tuple[str, ...], out: str, **settings: Any) -> None:
    api.plot(kind, file, out, images, **settings)


plot.help = "Draw mistakes, heat maps and other figures.\n\n\b\n" + "\n".join(PLOTS.values())
