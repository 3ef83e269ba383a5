"""These commands give results: scores, labels, lists and figures.

Their docstrings are their --help. Each imports `tables` late, so that --help needs no NumPy.
"""

from functools import partial
from inspect import cleandoc
from typing import Any

import click

import hybridnet_cli as api
from hybridnet_cli.cli.options import (
    FILE,
    command,
    inputs_argument,
    json_option,
    out_option,
    required_file_option,
)


@command(
    "run",
    "sample_data/train",
    "sample_data/train --test sample_data/test --report report.html",
)
@inputs_argument("TRAIN")
@click.option(
    "--test",
    multiple=True,
    type=FILE,
    help="Other labelled images, on which to measure the accuracy. It may be repeated.",
)
@json_option
def run(inputs: tuple[str, ...], test: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Train a classifier on labelled images, and say how accurate it is.

    TRAIN is a folder with a subfolder for each class, a zip of such a folder, a table of paths and
    labels, or a file of arrays. The labels may also be numbers or tags: see --task. If the folder
    has boxes, the model learns to find objects. If all the images are good ones, it learns to tell
    good images from anomalies. It is saved as model.h5 in the work folder.

    Without --test, the accuracy is measured by cross-validation: each image is labelled by a model
    that was trained without it. The saved model then learns from all the images.

    Most people need only the first section of options. This command chooses its own features, so
    the defaults under Features hold only with --preset or --effort 0. --limit applies to TRAIN.
    """
    from hybridnet_cli.cli import tables

    scores = api.run(inputs, test, **settings)
    if as_json:
        tables.print_json(scores)
    else:
        tables.print_run(scores)


@command(
    "classify",
    "sample_data/test/bag/0018.png --model model.h5 --top 3",
    "sample_data/test --model model.h5 --out preds.h5",
    "sample_data/test --model model.h5 --sort-into sorted",
)
@inputs_argument("IMAGES")
@required_file_option("--model", "-m", text="The model to classify with.")
@out_option("table (.csv, .tsv), predictions file (.h5) or COCO results (.json)", required=False)
def classify(inputs: tuple[str, ...], model: str, out: str | None, **settings: Any) -> None:
    """Label new images with a model.

    It prints a tab-separated table with each image's name, label and score. To save the table for
    a spreadsheet, add --out results.csv. To get a folder of images for each class, add --sort-into
    sorted. IMAGES may also be feature stores from `extract`.

    With a model that finds objects, or with --regions or --tiles, each row is an object or a tile,
    and has its box. --per-group then gives the counts of each image.
    """
    from hybridnet_cli.commands.classify import classify_to_text

    if out:
        api.classify(inputs, model, out, **settings)
        return
    for lines in classify_to_text(inputs, model, **settings):
        print(lines, end="", flush=True)


@command(
    "evaluate",
    "preds.h5",
    "sample_data/test --model model.h5 --json",
    "sample_data/test --model filters.h5 --verification",
)
@inputs_argument("IMAGES|STORE|PREDICTIONS")
@click.option(
    "--model",
    "-m",
    multiple=True,
    type=FILE,
    envvar="HYBRIDNET_MODEL",
    help="The model to classify with. Give an old one and then a new one to compare them.",
)
@json_option
def evaluate(
    inputs: tuple[str, ...], model: tuple[str, ...], as_json: bool, **settings: Any
) -> None:
    """Say how accurate a model is on labelled images.

    Give --model and either the IMAGES or a STORE of their features from `extract`. Or give only
    the PREDICTIONS that `classify` made earlier: its .h5 file, its table, or - to read its table
    from standard input.

    With --verification, --model may also be a filters file or an encoder, and a STORE needs no
    --model.
    """
    from hybridnet_cli.cli import tables

    scores = api.evaluate(inputs, model, **settings)
    if as_json:
        tables.print_json(scores)
    else:
        tables.print_scores(scores)


@command("serve", "--model model.h5 --port 8000")
@required_file_option("--model", "-m", text="The model to answer with.")
def serve(model: str, **settings: Any) -> None:
    """Label the images that other programs send over HTTP.

    It prints its address once it is ready, and runs until it is stopped. POST /predict takes an
    image file as the body, and answers with the columns of `classify` as JSON. GET /health gives
    the model's fingerprint, the counts so far, and whether the images have drifted.
    """
    from hybridnet_cli.commands import serve

    serve.serve(model, partial(print, flush=True), **settings)


@command("export", "--model model.h5 --out model.onnx")
@click.argument("images", nargs=-1, type=FILE)
@required_file_option("--model", "-m", text="The model to export.")
@out_option("ONNX file")
def export(images: tuple[str, ...], model: str, out: str, **settings: Any) -> None:
    """Save a model in the ONNX format, for use without hybridnet.

    The file is first tested in onnxruntime, and is written only if it gives the same answers as
    the model. The test uses IMAGES if you give some, and otherwise synthetic images. This command
    needs the optional `onnx` packages, and says how to install them if they are missing.
    """
    api.export(model, out, images, **settings)


@command("label", "photos")
@click.argument("folder", type=FILE)
def label(folder: str, **settings: Any) -> None:
    """Label images in your browser, while a model learns from you.

    The app saves each label at once in FOLDER/labels.csv, or in the table that --labels names. Any
    class folders or labels that are there already are the start. One button saves the model in the
    work folder. Another sorts copies of all the images into a new folder beside FOLDER, or into
    that of --sort-into.

    It prints its address once it is ready, and runs until you press Ctrl+C.
    """
    from hybridnet_cli.commands import label

    label.label(folder, partial(print, flush=True), **settings)


@command("audit", "sample_data/train --report audit.html")
@inputs_argument("IMAGES")
def audit(inputs: tuple[str, ...], **settings: Any) -> None:
    """List likely wrong labels, near-duplicates and outliers.

    It prints a tab-separated table with each image's name, its issue, a score and the details.
    Within each issue, the worst images come first. Images that cannot be read are listed as
    outliers. None of your files is changed.
    """
    from hybridnet_cli.cli import tables

    rows = [
        (finding.id, finding.issue, f"{finding.score:.3f}", finding.detail)
        for finding in api.audit(inputs, **settings)
    ]
    tables.print_tsv(["id", "issue", "score", "detail"], rows)


@command("suggest", "sample_data/train --unlabelled sample_data/test --count 10 --report next.html")
@inputs_argument("IMAGES")
def suggest(inputs: tuple[str, ...], **settings: Any) -> None:
    """Choose the images to label next.

    It chooses among the IMAGES that have no label, and those of --unlabelled. It prints a
    tab-separated table with each image's name and a guess at its class, the most useful image
    first. None of your files is changed.
    """
    from hybridnet_cli.cli import tables

    tables.print_tsv(["id", "guess"], api.suggest(inputs, **settings))


@command("info", "model.h5", "train.h5 --verify")
@click.argument("file", type=FILE)
@click.option("--verify", is_flag=True, help="Read all of the file, and fail if it is damaged.")
@json_option
def info(file: str, verify: bool, as_json: bool) -> None:
    """Describe a file that hybridnet wrote."""
    from hybridnet_cli.cli import tables

    facts = api.info(file, verify)
    if as_json:
        tables.print_json(facts)
    else:
        tables.print_facts(facts)


@command("dump", "train.h5 --only labels", "train.h5 --normalize --out train.libsvm")
@inputs_argument("STORE|PREDICTIONS")
@out_option("TSV, CSV, libsvm or .npy file", required=False)
def dump(inputs: tuple[str, ...], out: str | None, **settings: Any) -> None:
    """Convert a feature store or a predictions file for other programs.

    From a STORE, which `extract` makes, it writes each image's name, label and features. From
    PREDICTIONS, an .h5 file of `classify`, it writes the table of labels. Without --out, the result
    is printed.

    The libsvm format needs classes that are whole numbers. If yours are not, they are numbered from
    0, in the order in which `info` lists them.
    """
    api.dump(inputs, out, **settings)


# For each kind of figure: the files that it takes, and what it shows.
PLOT_KINDS = {
    "filters": ("FILE", "the learned filters, or an encoder's first layer"),
    "responses": ("FILE IMAGE", "how the first layer of filters responds to an image"),
    "confusion": ("PREDICTIONS", "the confusion matrix: which class is taken for which"),
    "tradeoff": ("PREDICTIONS", "faults found against false alarms, for every threshold"),
    "scatter": ("PREDICTIONS", "predicted numbers against the true ones"),
    "precision-recall": ("PREDICTIONS", "for each tag, precision against recall"),
    "reliability": ("PREDICTIONS", "how often labels are right, by their probability"),
    "mistakes": ("MODEL IMAGES", "the worst mistakes; also from PREDICTIONS IMAGES"),
    "boxes": ("MODEL IMAGES", "the objects found, and any misses and false finds"),
    "tiles": ("MODEL IMAGES", "the label of each square, with --tiles N"),
    "attention": ("MODEL IMAGES", "where a model from `train-attn` looks"),
    "heatmap": ("MODEL IMAGES", "where in each image the evidence for a class lies"),
    "tsne": ("STORE", "a map of similar images; also from MODEL IMAGES"),
    "curves": ("FILE", "the training loss of an encoder or a neural network"),
    "mapping": ("FILE IMAGES", "images beside what an encoder turns them into"),
    "roc": ("STORE", "the ROC curve of verification; also from FILE IMAGES"),
}


@command(
    "plot",
    "filters filters.h5 --out filters.png",
    "mistakes model.h5 sample_data/test --out mistakes.pdf",
)
@click.argument("kind", metavar="KIND", type=click.Choice(list(PLOT_KINDS)))
@click.argument("file", type=FILE)
@click.argument("images", nargs=-1, type=FILE)
@out_option("PNG, SVG or PDF file")
def plot(kind: str, file: str, images: tuple[str, ...], out: str, **settings: Any) -> None:
    """Draw mistakes, heat maps and other figures.

    The list below shows each KIND of figure, with the files that it takes. STORE is a file from
    `extract`. FILE is a model, a filters file, an encoder or a STORE. PREDICTIONS is an .h5 file
    from `classify` or `run`; where a figure takes only that, you can give MODEL IMAGES instead.
    With MODEL IMAGES, tsne maps the features as the model has combined them.
    """
    api.plot(kind, file, out, images, **settings)


def _list_of_plot_kinds() -> str:
    lines = ["\b"]  # After \b, click keeps the line breaks.
    for kind, (files, description) in PLOT_KINDS.items():
        usage = f"{kind} {files}"
        lines.append(f"{usage:<30}{description}")
    return "\n".join(lines)


plot.help = f"{cleandoc(plot.help or '')}\n\n{_list_of_plot_kinds()}"
