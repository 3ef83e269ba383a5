"""The commands that give results. Each imports `tables` late, so that --help needs no NumPy."""

from typing import Any

import click

import hybridnet_cli as api
from hybridnet_cli.cli.options import FILE, as_json, command, inputs, out, required_file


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

    Without --test, every image is scored by cross-validation, and the model then learns from all of
    them. Most people need only the first section of options. run chooses its own features, so the
    defaults under Features hold only with --preset or --effort 0. --limit applies to TRAIN.
    """
    from hybridnet_cli.cli import tables

    (tables.print_json if as_json else tables.print_run)(api.run(inputs, test, **settings))


@command(
    "classify",
    "sample_data/test/bag/0018.png --model model.h5 --top 3",
    "sample_data/test --model model.h5 --out preds.h5",
)
@inputs("IMAGES")
@required_file("--model", "-m", text="The model to classify with.")
@out("table (.csv, .tsv) or predictions file (.h5)", required=False)
def classify(inputs: tuple[str, ...], model: str, out: str | None, **settings: Any) -> None:
    """Label new images with a model.

    Prints a TSV of id, label and score, unless --out is given. Feature stores may stand for images.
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
    from hybridnet_cli.cli import tables

    (tables.print_json if as_json else tables.print_scores)(api.evaluate(inputs, model, **settings))


@command("export", "--model model.h5 --out model.onnx")
@click.argument("images", nargs=-1, type=FILE)
@required_file("--model", "-m", text="The model to export.")
@out("ONNX file")
def export(images: tuple[str, ...], model: str, out: str, **settings: Any) -> None:
    """Write a model as ONNX, to use without hybridnet.

    Before it is written, the file is run in onnxruntime and must answer as the model does: on
    IMAGES if you give some, and else on drawn ones. It needs the `onnx` extra.
    """
    api.export(model, out, images, **settings)


@command("audit", "sample_data/train --report audit.html")
@inputs("IMAGES")
def audit(inputs: tuple[str, ...], **settings: Any) -> None:
    """List likely wrong labels, look-alikes and outliers.

    Prints a TSV of id, issue, score and detail, the worst first within each issue. Unreadable
    images are listed as outliers. No file of yours is changed.
    """
    from hybridnet_cli.cli import tables

    findings = api.audit(inputs, **settings)
    rows = ((name, issue, f"{score:.3f}", detail) for name, issue, score, detail in findings)
    tables.print_tsv(["id", "issue", "score", "detail"], rows)


@command("suggest", "sample_data/train --unlabelled sample_data/test --count 10 --report next.html")
@inputs("IMAGES")
def suggest(inputs: tuple[str, ...], **settings: Any) -> None:
    """Choose the images to label next.

    It picks from the IMAGES that have no label, and from those of --unlabelled. Prints a TSV of id
    and guess, in the order in which to label. No file of yours is changed.
    """
    from hybridnet_cli.cli import tables

    tables.print_tsv(["id", "guess"], api.suggest(inputs, **settings))


@command("info", "model.h5", "train.h5 --verify")
@click.argument("file", type=FILE)
@click.option("--verify", is_flag=True, help="Read all of the file, and fail if it is damaged.")
@as_json
def info(file: str, verify: bool, as_json: bool) -> None:
    """Describe a file that hybridnet wrote."""
    from hybridnet_cli.cli import tables

    (tables.print_json if as_json else tables.print_facts)(api.info(file, verify))


@command("dump", "train.h5 --only labels", "train.h5 --normalize --out train.libsvm")
@inputs("FEATS|PREDS")
@out("TSV, CSV, libsvm or .npy file", required=False)
def dump(inputs: tuple[str, ...], out: str | None, **settings: Any) -> None:
    """Write ids, labels and features for other programs.

    In libsvm, classes that are not all whole numbers become their indexes, as `info` lists them.
    """
    api.dump(inputs, out, **settings)


PLOTS = """\
filters FILE             the filter banks, or an encoder's first layer
responses FILE IMAGE     the first layer's responses in each view
confusion PREDS          the confusion matrix; or MODEL IMAGES
tradeoff PREDS           faults found against false alarms; or MODEL IMAGES
reliability PREDS        accuracy against probability; or MODEL IMAGES
mistakes MODEL IMAGES    the surest mistakes; or PREDS IMAGES
attention MODEL IMAGES   attention weights over some images
heatmap MODEL IMAGES     where in some images the evidence for a class lies
tsne FEATS               a map of the features; or MODEL IMAGES, of the fused ones
curves FILE              the training loss of an encoder or a neural head
mapping FILE IMAGES      an encoder's inputs beside its outputs
roc FEATS                the ROC curve of verification; or FILE IMAGES"""
PLOT_KINDS = [line.split()[0] for line in PLOTS.splitlines()]


@command(
    "plot",
    "filters filters.h5 --out filters.png",
    "mistakes model.h5 sample_data/test --out mistakes.pdf",
)
@click.argument("kind", metavar="KIND", type=click.Choice(PLOT_KINDS))
@click.argument("file", type=FILE)
@click.argument("images", nargs=-1, type=FILE)
@out("PNG, SVG or PDF file")
def plot(kind: str, file: str, images: tuple[str, ...], out: str, **settings: Any) -> None:
    api.plot(kind, file, out, images, **settings)


plot.help = "Draw mistakes, heat maps and other figures.\n\n\b\n" + PLOTS
