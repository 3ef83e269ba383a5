"""One trial of `run`: from its images to the files of its work folder."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hybridnet_cli.features.bank import FeatureBank
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.learn.fitting import fit
from hybridnet_cli.learn.heads.model import Model
from hybridnet_cli.learn.inspector import Inspector
from hybridnet_cli.learn.recipe import Recipe
from hybridnet_cli.learn.screening import Screen
from hybridnet_cli.learn.weighing import Weighing
from hybridnet_cli.pipeline.extraction import write_features
from hybridnet_cli.pipeline.extractors import encoder_output, filters_header, write_extractor
from hybridnet_cli.pipeline.job import Job
from hybridnet_cli.pipeline.models import write_model
from hybridnet_cli.pipeline.outputs import remove_work_file
from hybridnet_cli.pipeline.predicting import write_classified
from hybridnet_cli.pipeline.protocol import Trial
from hybridnet_cli.pipeline.tuning import write_tuned
from hybridnet_cli.runtime.arrays import Array, Parameters
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.progress import report_step
from hybridnet_cli.settings.families import ENCODERS
from hybridnet_cli.store.predictions import header_of, read_predictions, write_predictions
from hybridnet_cli.store.stores import RowDetails, Store
from hybridnet_cli.validation.evaluation import SplitPredictor, evaluate
from hybridnet_cli.validation.predictions import Predictions
from hybridnet_cli.validation.splits import MANY_IMAGES, Split, tested_rows

WORK_FILES = "tuned.toml", "filters.h5", "encoder.h5", "train.h5", "test.h5", "model.h5", "preds.h5"


class Outcome(NamedTuple):
    weighing: Weighing  # the model's views, and why
    model: Model
    predictions: Predictions | None  # of the images that were scored


class _Trained(NamedTuple):
    extractor: Parameters
    model: Callable[[Context], Model]  # of all the images
    predict: SplitPredictor


def train_and_score(job: Job, trial: Trial, folder: Path) -> Outcome:
    """Fit on all the training images and score the recipe. A file that is up to date is kept."""
    images, recipe = trial.train, Recipe.for_images(trial.train, job.given)
    bank, weighing = FeatureBank(images, recipe.plan, job.context), Weighing(recipe.plan, [])
    _remove_unused(folder, recipe, trial)
    if recipe.weighs:
        weighing = write_tuned(job, bank, recipe, folder / "tuned.toml")
    settings = asdict(recipe.head_settings)
    training: AbstractContextManager[_Trained]
    if recipe.inspection:  # It keeps no store, where a good image would meet its own windows.
        settings |= asdict(recipe.inspection)
        inspector = Inspector(bank, recipe, trial.splits)
        extractor, whole = inspector.model()
        training = nullcontext(_Trained(extractor.parameters(), lambda _: whole, inspector.predict))
    else:
        training = _classifier(job, trial, bank, recipe, weighing.plan, folder)
    out, preds, predictions = folder / "model.h5", folder / "preds.h5", None
    with training as trained:

        def screened(context: Context) -> Model:
            screen = Screen.fit(images, Extractor.restore(trained.extractor), job.seed)
            return replace(trained.model(context), screen=screen)

        model, fingerprint = write_model(
            job, out, RowDetails.of(images), trained.extractor, recipe.head, settings, screened
        )
        if trial.splits:
            predictions = _write_held_out(job, trial, recipe, trained.predict, fingerprint, preds)
    if trial.test is not None:
        test_store = write_features(job, trial.test, trained.extractor, folder / "test.h5")
        if job.splits_by_image:
            job = job.with_defaults(reject=False)
        job = job.without("groups", "group_pattern")
        predictions = write_classified(job, test_store, out, preds, trial.test)
    branches = (*weighing.plan.branches, *filter(None, [recipe.oddness]))
    plan = replace(weighing.plan, branches=branches)
    return Outcome(Weighing(plan, weighing.reasons), model, predictions)


@contextmanager
def _classifier(
    job: Job, trial: Trial, bank: FeatureBank, recipe: Recipe, plan: Plan, folder: Path
) -> Iterator[_Trained]:
    """Writes the extractor of the chosen `plan`, and the store, which is open within the block."""
    images, chosen = trial.train, replace(recipe, plan=plan, weighs=False)
    if chosen.net in ENCODERS:
        header, learn = encoder_output(job, images, trial.test)
    else:
        header, learn = filters_header(job, images, plan), lambda _: bank.extractor(plan)
    extractor = write_extractor(job, folder / f"{header.kind}.h5", header, learn)
    # The bank has computed a small set's views. A large set goes straight to the store, which can
    # be resumed, and so does a single network's.
    in_bank = recipe.weighs and len(images) < MANY_IMAGES
    if in_bank:
        bank.keep_filters(plan, Extractor.restore(extractor, job.context.device))
    features = partial(bank.features, plan) if in_bank else None

    def model(context: Context) -> Model:
        # Only the threshold depends on how the weights were chosen.
        final = recipe if recipe.head_settings.min_recall else chosen
        return fit(bank, final, np.arange(len(images)), context).model()

    path = write_features(job, images, extractor, folder / "train.h5", features=features)
    with Store([path]) as store:
        if not in_bank:
            bank.adopt(plan, store)
        yield _Trained(extractor, model, partial(_predict_split, job, bank, recipe))


def _predict_split(
    job: Job, bank: FeatureBank, recipe: Recipe, split: Split
) -> tuple[Array, Array | None]:
    if recipe.net == "discriminative":  # It learns from labels, so each split needs its own.
        images, bank = bank.images, FeatureBank(bank.images, recipe.plan, job.context)
        others = np.delete(np.arange(len(images)), split.train)
        _, learn = encoder_output(job, images[split.train], images[others])
        bank.adopt(recipe.plan, bank.compute_all(learn(job.context)))
    return fit(bank, recipe, split.train, job.context).predict(split.test)


def _write_held_out(
    job: Job, trial: Trial, recipe: Recipe, predict: SplitPredictor, model: str, out: Path
) -> Predictions:
    """`model` is the fingerprint of the model of all the images."""
    tested = trial.train[tested_rows(trial.splits)]
    settings = {"folds": len(trial.splits), "procedure": recipe.fingerprint()}
    header = header_of(model, RowDetails.of(tested), settings)
    if not job.outputs.must_write(out, header, lambda: read_predictions(out).ids == tested.ids()):
        return read_predictions(out)
    predictions = evaluate(predict, trial.train, trial.splits, job.given.get("normal"))
    write_predictions(out, header, predictions, tested.digests(), recipe.plan.preprocessing)
    report_step(f"wrote {out}: {len(tested):,} held-out predictions")
    return predictions


def _remove_unused(folder: Path, recipe: Recipe, trial: Trial) -> None:
    """An earlier run's files would pass for this one's."""
    unused = ["filters.h5" if recipe.net in ENCODERS else "encoder.h5"]
    if recipe.inspection:
        unused += ["filters.h5", "train.h5"]
    if trial.test is None:
        unused += ["test.h5"] if trial.splits else ["test.h5", "preds.h5"]
    for name in unused:
        remove_work_file(folder / name)
