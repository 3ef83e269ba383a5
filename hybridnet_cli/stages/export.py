"""export: a model to an ONNX file, which is checked in onnxruntime before it is written."""

import json
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from hybridnet_cli import __version__
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.heads.model import Model
from hybridnet_cli.images.imageset import ImageSet
from hybridnet_cli.images.originals import Originals
from hybridnet_cli.images.resampling import resampled
from hybridnet_cli.images.sources.stacks import StackSource
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.progress import log, progress, report_step
from hybridnet_cli.runtime.threads import collect, thread_count
from hybridnet_cli.settings.keywords import ExportKeywords, PathLike, Paths
from hybridnet_cli.settings.sources import SourceSettings
from hybridnet_cli.stages.inputs import checked_against, read_extractor, read_model
from hybridnet_cli.stages.job import started
from hybridnet_cli.stages.outputs import output_path, touch
from hybridnet_cli.store import files
from hybridnet_cli.store.atomic import write_bytes

LIBRARIES = "onnx", "onnxruntime", "onnxscript"
MOST_BYTES = 2**31 - 2**27  # of arrays. An ONNX file holds 2 GiB at most.
DRAWN_IMAGES = 12
LEAST_AGREEMENT, MOST_TYPICAL_GAP = 0.99, 0.01  # of labels, and between probabilities


def export(
    model: PathLike, out: PathLike, images: Paths = (), **settings: Unpack[ExportKeywords]
) -> Path:
    """Write a model as ONNX. It must answer as the model does, on `images` or on drawn ones."""
    with started("export", settings) as job, files.open_file(Path(model), "model") as file:
        path = output_path(out, model, *([images] if images else []))
        if path.suffix.lower() in (".h5", ".hdf5"):
            raise SettingsError(f"{path}: export writes ONNX, so name it .onnx")
        if not all(map(find_spec, LIBRARIES)):
            raise HybridNetError(
                "export needs the `onnx` extra: pip install " + " ".join(LIBRARIES)
            )
        extractor, head = read_extractor(file), read_model(file)
        _require_exportable(model, extractor, head)
        metadata = _metadata(extractor, head) | {"model": files.read_header(file).fingerprint}
        current = not job.given.get("force") and _metadata_in(path) == metadata
        if current and not images:
            report_step(f"{path} is up to date")
            touch(path)
            return path
        if not current:
            job.outputs.new_file(path)
        tested = _drawn_images(extractor, job.seed)
        if images:
            tested = checked_against(file, extractor.preprocessing, job.open(images, "test"))
        content = path.read_bytes() if current else _serialised(model, extractor, head, metadata)
        checked = _check(model, content, extractor, head, tested, own=bool(images))
        write_bytes(path, [content])
        report_step(f"wrote {path}: {len(content) / 1e6:.1f} MB; in onnxruntime, {checked}")
        _warn_of_meaning(path, head)
        return path


def _require_exportable(name: PathLike, extractor: Extractor, model: Model) -> None:
    for family in extractor.blend.families:
        if family.loads_at_own_size and family.branch.size != extractor.preprocessing.size:
            raise HybridNetError(
                f"{name}: its {family.branch.net} branch cannot be exported, as it reads images at "
                "another size than the model's"
            )
    arrays = [*extractor.parameters().arrays.values(), *model.head.parameters().arrays.values()]
    if (size := sum(each.nbytes for each in arrays)) > MOST_BYTES:
        raise HybridNetError(
            f"{name}: its {model.kind} head and filters take {size / 2**30:.1f} GiB, and an ONNX "
            "file holds less than 2 GiB; train it with --reduce, or with another head"
        )


def _reads_whole(extractor: Extractor) -> bool:
    return any(family.reads_originals for family in extractor.blend.families)


def _metadata(extractor: Extractor, model: Model) -> dict[str, Any]:
    working, whole = extractor.preprocessing, _reads_whole(extractor)
    size, fit = (None, None) if whole else (list(working.size), working.fit)
    return {
        "classes": model.classes,
        "preprocessing": dict(size=size, fit=fit, channels=working.channels, peak=working.peak),
        "calibrated": model.decision.calibration is not None,
        "hybridnet": __version__,
    }


def _metadata_in(path: Path) -> dict[str, Any] | None:
    import onnx

    try:
        entries = onnx.load_model_from_string(path.read_bytes()).metadata_props
        return {each.key: json.loads(each.value) for each in entries}
    except Exception:  # It is missing, or none of ours.
        return None


def _serialised(name: PathLike, extractor: Extractor, model: Model, metadata: Any) -> bytes:
    import onnx

    from hybridnet_cli.graphs.assembly import graph_of

    log.info("tracing the model, which may take a minute")
    try:
        graph = graph_of(extractor, model)
    except HybridNetError:
        raise
    except Exception as error:  # torch's exporter raises many kinds.
        nets = ", ".join(dict.fromkeys(each.branch.net for each in extractor.blend.families))
        raise HybridNetError(
            f"{name}: torch could not export its branches ({nets}) with the {model.kind} head: "
            + " ".join(str(error.__cause__ or error).split())[:300]
        ) from error
    onnx.helper.set_model_props(graph, {key: json.dumps(each) for key, each in metadata.items()})
    return graph.SerializeToString()


def _drawn_images(extractor: Extractor, seed: int) -> ImageSet:
    """Blots of several sizes. For windows they span two blocks, or half a training image."""
    working, random = extractor.preprocessing, np.random.default_rng(seed)
    size, count = working.size, DRAWN_IMAGES
    for family in (each for each in extractor.blend.families if each.reads_originals):
        shrink, least = family.branch.settings.shrink, family.arrays["windows/least_side"][0]
        size, count = (101 * shrink, int(max(size[1], 811 * shrink, least * shrink / 2))), 4
    pixels = sum(
        resampled(random.random((count, working.channels, side, side), np.float32) ** 2, size)
        * random.random((count, 1, 1, 1), np.float32)
        for side in (2, 5, 13, 32, 80)
    )
    stack = np.moveaxis(working.peak * pixels / np.max(pixels, (1, 2, 3), keepdims=True), 1, 3)
    return ImageSet.of([StackSource("drawn images", stack, None, SourceSettings(channels="last"))])


def _check(
    name: PathLike, content: bytes, extractor: Extractor, model: Model, images: ImageSet, own: bool
) -> str:
    """How well the graph agrees with the model, in words; an error if not well enough.

    Drawn images are of no class, so rounding may tip their labels. Their probabilities must agree.
    """
    import torch

    from hybridnet_cli.graphs.heads import probabilities_of

    def scores_of(rows: Array) -> Array:
        return model.scores(extractor.transform(images[rows]))

    scores = collect(scores_of, len(images), extractor.batch, "classifying")
    if threshold := model.decision.threshold:
        scores = threshold.moved(scores, -1)
    wanted = probabilities_of(torch.tensor(scores), model)["probabilities"].numpy()
    found = np.concatenate(list(_answers(content, extractor, images)))
    gap = float(np.median(abs(found - wanted).max(axis=1)))
    differing = int(np.count_nonzero(found.argmax(axis=1) != wanted.argmax(axis=1)))
    said = f"its probabilities are typically within {gap:.0e} of the model's on "
    said += f"{len(images):,} {'' if own else 'drawn '}images"
    said += f", and {len(images) - differing:,} labels are the same" * own
    if not gap <= MOST_TYPICAL_GAP or own * differing > max(1, (1 - LEAST_AGREEMENT) * len(images)):
        raise HybridNetError(f"{name}: nothing was written, as the graph answers otherwise: {said}")
    return said


def _answers(content: bytes, extractor: Extractor, images: ImageSet) -> Iterator[Array]:
    import onnxruntime

    options, working = onnxruntime.SessionOptions(), extractor.preprocessing
    options.intra_op_num_threads = thread_count()
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    with progress("checking", len(images)) as advance:
        for place in range(len(images)):
            if _reads_whole(extractor):
                pixels = Originals(images, working.channels).read(place)[None]
            else:
                pixels = images[place : place + 1].load(replace(working, contrast="none"))
            yield session.run(["probabilities"], {"images": pixels})[0]
            advance()


def _warn_of_meaning(path: Path, model: Model) -> None:
    if not model.decision.calibration:
        log.warning(
            f"{path}: the model is not calibrated, so its `probabilities` only rank the classes"
        )
    if threshold := model.decision.threshold:
        log.warning(
            f"{path}: `probabilities` favour {model.classes[threshold.index]!r}, as --min-recall "
            "asks; the output `before_threshold` has the calibrated ones"
        )
