"""classify: stores or images, and a model, to predictions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from hybridnet_cli.arrays import STEADY_ROWS, Array, Layout
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.evaluation.predictions import Predictions
from hybridnet_cli.extractor import Extractor
from hybridnet_cli.features import batch_rows, map_rows
from hybridnet_cli.heads.model import Head, head_class
from hybridnet_cli.images.opening import PathLike, Paths, limited, path_list
from hybridnet_cli.progress import log
from hybridnet_cli.settings.general import ClassifySettings
from hybridnet_cli.stages.job import Job, output_path, started
from hybridnet_cli.store import files, fingerprints
from hybridnet_cli.store.predictions import read_predictions, write_predictions
from hybridnet_cli.store.stores import Store, require_extractor


@dataclass(frozen=True)
class Subjects:
    """What is to be classified, whether it comes as images or as features."""

    ids: list[str]
    labels: Array
    digests: Callable[[], Array]
    features: Callable[[Array], Array]
    batch: int


def classify(
    inputs: Paths, model: PathLike, out: PathLike | None = None, **settings: Any
) -> Predictions:
    """Classify images or feature stores. With `out`, also write a predictions file."""
    with started("classify", settings) as job:
        if out is None:
            return Predictions.join(list(predict(job, inputs, Path(model))))
        return write_classified(job, inputs, Path(model), output_path(out, inputs, model))


def classify_stream(inputs: Paths, model: PathLike, **settings: Any) -> Iterator[Predictions]:
    """As `classify`, but yields each batch of predictions as soon as it is ready."""
    with started("classify", settings) as job:
        yield from predict(job, inputs, Path(model))


def predict(job: Job, inputs: Paths, model: Path) -> Iterator[Predictions]:
    with files.open_file(model, "model") as file, _subjects(job, inputs, file) as subjects:
        yield from _batches(job, subjects, file)


def write_classified(job: Job, inputs: Paths, model: Path, out: Path) -> Predictions:
    with files.open_file(model, "model") as file, _subjects(job, inputs, file) as subjects:
        parents = {
            "model": files.read_header(file).fingerprint,
            "images": fingerprints.of_images(subjects.digests(), subjects.labels),
        }
        header = files.Header("predictions", asdict(ClassifySettings.pick(job.given)), parents)

        def same_ids() -> bool:
            return read_predictions(out).ids == subjects.ids

        if not job.must_write(out, header, same_ids, header.same_recipe):
            return read_predictions(out)
        predictions = Predictions.join(list(_batches(job, subjects, file)))
    write_predictions(out, header, predictions)
    log.info(f"wrote {out}: {len(predictions.ids):,} predictions")
    return predictions


def read_head(model: files.File) -> Head:
    layout = Layout(**files.read_settings(model, "extractor")["layout"])
    name = files.read_header(model).settings["head"]
    return head_class(name).restore(files.read_parameters(model, "head"), layout)


def _batches(job: Job, subjects: Subjects, model: files.File) -> Iterator[Predictions]:
    head, classes = read_head(model), files.read_strings(model, "classes")
    attend: Callable[[Array], dict[str, Array]] | None
    attend = getattr(head, "attention", None) if job.given.get("attention") else lambda _: {}
    if attend is None:
        raise HybridNetError(f"{model.filename}: --attention needs a model from train-attn")

    def judge(rows: Array) -> Predictions:
        features, ids = subjects.features(rows), [subjects.ids[row] for row in rows]
        truth = subjects.labels[rows].tolist()
        return Predictions(ids, classes, head.scores(features), truth, attend(features))

    for _, batch in map_rows(judge, len(subjects.ids), subjects.batch, "classifying"):
        yield batch


@contextmanager
def _subjects(job: Job, inputs: Paths, model: files.File) -> Iterator[Subjects]:
    paths = path_list(inputs)
    if not files.kind_of(paths[0]):
        images = job.open(paths)
        extractor = Extractor.restore(files.read_parameters(model, "extractor"))
        yield Subjects(
            images.ids(),
            images.labels,
            images.digests,
            lambda rows: extractor.transform(images[rows]),
            extractor.batch,
        )
        return
    with Store(paths) as store:
        require_extractor(store.files[0], model)
        if "labels" in job.given:
            raise HybridNetError(
                f"{store.name}: a store has its own labels; give --labels to extract"
            )
        ids, labels = store.ids(), store.labels()
        chosen = limited(labels, job.given.get("limit"), job.seed)
        yield Subjects(
            [ids[row] for row in chosen],
            labels[chosen],
            lambda: store.digests()[chosen],
            lambda rows: store.read(chosen[rows]),
            max(STEADY_ROWS, batch_rows(store.layout)),
        )
