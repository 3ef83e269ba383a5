"""plot: from one of our files to a figure."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Unpack, overload

from hybridnet_cli.commands.evaluate import make_test_set, predicted_for_scoring
from hybridnet_cli.commands.job import Job, started
from hybridnet_cli.commands.objects import looks_within_images, open_search
from hybridnet_cli.data.opening import optional_path_list
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.learn.objects.detector import Detector
from hybridnet_cli.learn.objects.searching import search_annotated
from hybridnet_cli.pipeline.annotated import find_trees, open_annotated
from hybridnet_cli.pipeline.predicting import read_test_set
from hybridnet_cli.report.figure_data import MAX_IMAGES, FigureData
from hybridnet_cli.report.figures import FROM_PREDICTIONS, Figure, draw, encoded
from hybridnet_cli.report.objects import DEFAULT_PANELS, Panel
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.settings.fields import PathLike, Paths
from hybridnet_cli.settings.keywords import PlotKeywords
from hybridnet_cli.settings.results import PlotSettings, RegionSettings
from hybridnet_cli.store import files
from hybridnet_cli.store.atomic import write_bytes
from hybridnet_cli.store.models import load_any_model, load_extractor, load_model
from hybridnet_cli.store.outputs import output_path
from hybridnet_cli.store.predictions import read_preprocessing
from hybridnet_cli.tasks.object_scores import boxes_of

FORMATS = (".png", ".svg", ".pdf")


@overload
def plot(
    kind: str,
    file: PathLike,
    out: PathLike,
    images: Paths | None = None,
    **settings: Unpack[PlotKeywords],
) -> Path: ...


@overload
def plot(
    kind: str,
    file: PathLike,
    out: None = None,
    images: Paths | None = None,
    **settings: Unpack[PlotKeywords],
) -> Figure: ...


def plot(
    kind: str,
    file: PathLike,
    out: PathLike | None = None,
    images: Paths | None = None,
    **settings: Unpack[PlotKeywords],
) -> Path | Figure:
    """Draw a figure of one of our files. Without `out`, the figure is returned.

    Some kinds also take images, or stores in their place.
    """
    with started("plot", settings) as job, ExitStack() as open_stores:
        if job.settings(PlotSettings).class_ is not None and kind != "heatmap":
            note(f"--class has no effect on plot {kind}")
        inputs = optional_path_list(images)
        if out is None:
            return draw(kind, _read_data(job, kind, Path(file), inputs, open_stores))

        path = job.outputs.new_file(output_path(out, [file, *inputs]))
        if path.suffix.lower() not in FORMATS:
            raise SettingsError(f"{path}: a figure's name must end in one of {', '.join(FORMATS)}")
        figure = draw(kind, _read_data(job, kind, Path(file), inputs, open_stores))
        write_bytes(path, [encoded(figure, path.suffix[1:].lower())])
        log.info(f"wrote {path}")
        return path


def empty_figure_data(job: Job, name: str) -> FigureData:
    """Start the data of a figure, with the job's settings and nothing to draw yet."""
    class_name = job.settings(PlotSettings).class_
    return FigureData(name, seed=job.seed, limit=job.reader.settings.limit, class_name=class_name)


def _read_data(
    job: Job, kind: str, file: Path, inputs: list[Path], open_stores: ExitStack
) -> FigureData:
    """Load what the file and the inputs offer to this kind of figure."""
    with files.open_file(file) as opened:
        file_kind = files.read_header(opened).kind
    data = empty_figure_data(job, str(file))
    if file_kind == "predictions":
        return _with_saved_predictions(job, data, file, inputs)

    if file_kind == "model" and kind in ("boxes", "tiles"):
        return _with_boxes(job, data, kind, file, inputs)
    if job.settings(RegionSettings) != RegionSettings():
        raise SettingsError("--regions and --tiles go only with `plot boxes` and `plot tiles`")
    if file_kind == "model":
        data = data.with_model(load_model(file, job.device))
    else:
        data = data.with_extractor(load_extractor(file, job.device))
    if not inputs and file_kind == "features" and kind in ("tsne", "roc"):
        inputs = [file]
    if not inputs:
        return data

    if data.model and kind in FROM_PREDICTIONS:
        table, predictions = open_stores.enter_context(
            predicted_for_scoring(job, inputs, data.model, file)
        )
        data = replace(data, predictions=make_test_set(job, table, predictions).predictions)
    else:
        # Verification takes its sample after it has left out the trained classes.
        reader = job.reader.with_settings(limit=None) if kind == "roc" else job.reader
        opening = reader.open_features(inputs, data.require_extractor(), str(file))
        table = open_stores.enter_context(opening).table
    return replace(data, images=table.images, features=table)


def _with_boxes(
    job: Job, data: FigureData, kind: str, file: Path, inputs: list[Path]
) -> FigureData:
    """Label the objects or the tiles of a few images. Annotated ones also show the mistakes."""
    model = load_any_model(file, job.device)
    parts = job.settings(RegionSettings)
    if not inputs or not looks_within_images(job, model) or (kind == "tiles" and not parts.tiles):
        return data
    model.task.require_classes(f"plot {kind}")
    count = min(MAX_IMAGES, data.limit or DEFAULT_PANELS)

    trees = []
    reader = job.reader.as_in_training(model.extractor.preprocessing).with_settings(limit=count)
    if isinstance(model, Detector) and not parts.regions:
        trees = find_trees(reader, inputs, expects_objects=True)
    if isinstance(model, Detector) and trees:
        annotated = open_annotated(reader, trees, reader.settings.split or "test")
        searched = search_annotated(model, annotated.spelt_as(model.classes))
        return replace(data, images=annotated.images, panels=list(map(Panel.of_searched, searched)))

    images, search = open_search(job, inputs, model)
    if len(images) > count:
        log.info(f"drawing {count} of the {len(images):,} images; --limit changes that")
    images = images[sample(len(images), count, job.seed)]
    panels = [Panel(name, found.classes, boxes_of(found)) for name, found in search(images)]
    return replace(data, images=images, panels=panels)


def _with_saved_predictions(
    job: Job, data: FigureData, file: Path, inputs: list[Path]
) -> FigureData:
    preprocessing = read_preprocessing(file)
    predictions = read_test_set(job.reader, [file])[0].predictions
    images = None
    if inputs and not files.kind_of(inputs[0]):
        reader = job.reader.as_in_training(preprocessing) if preprocessing else job.reader
        images = reader.open(inputs, "test")
    return replace(data, preprocessing=preprocessing, predictions=predictions, images=images)
