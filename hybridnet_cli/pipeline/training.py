"""One trial of `run`, with each result kept in the work folder.

These are the steps of `learn.evaluation.run_trial`. A step whose file is up to date is skipped.
"""

from contextlib import ExitStack
from dataclasses import replace

from hybridnet_cli.data import fingerprints
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.features.bank import FeatureBank
from hybridnet_cli.features.extractor import Extractor, FeatureTable
from hybridnet_cli.learn.encoders import learn_encoder
from hybridnet_cli.learn.evaluation import Outcome, scoring_settings
from hybridnet_cli.learn.model import Model
from hybridnet_cli.learn.protocol import Trial
from hybridnet_cli.learn.recipe import Recipe
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.learn.training import cross_validate, train
from hybridnet_cli.learn.weighing import Weighing, weigh
from hybridnet_cli.pipeline.predicting import predict_to_file
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.progress import report_step
from hybridnet_cli.settings.network import FeatureOptions
from hybridnet_cli.store import workdir as names
from hybridnet_cli.store.extraction import extract_to_store, save_features
from hybridnet_cli.store.files import Header
from hybridnet_cli.store.models import extractor_header
from hybridnet_cli.store.predictions import predictions_header, read_predictions, write_predictions
from hybridnet_cli.store.stores import Store, store_header
from hybridnet_cli.store.tuned import TunedFile, weighing_inputs
from hybridnet_cli.store.workdir import Workdir
from hybridnet_cli.tasks.base import Predictions
from hybridnet_cli.validation.splits import MANY_IMAGES, tested_indices


def run_cached_trial(
    workdir: Workdir, trial: Trial, recipe: Recipe, options: FeatureOptions, context: Context
) -> Outcome:
    """Train and score. `options` are those that the recipe was made from, for tuned.toml."""
    targets = Targets.of(trial.train, trial.task, context.seed)
    bank = FeatureBank(trial.train, recipe.plan, context)
    _remove_unused_files(workdir, trial, recipe)
    model = workdir.load_model(targets, recipe, context.device)

    weighing = None
    if recipe.weighs:
        weighing = workdir.load_weighing(targets, recipe, model is not None) or weigh(bank, targets)
        workdir.save_tuned(TunedFile.of(weighing, targets, recipe, options))
        report_step("\n".join(f"  {reason}" for reason in weighing.reasons))

    with ExitStack() as open_stores:
        # With a good class there is no store: each good image would be compared with itself.
        if not recipe.anomaly:
            extractor = _cached_extractor(workdir, bank, trial.train, targets, recipe, weighing)
            _cache_features(workdir, bank, trial.train, extractor, weighing, open_stores)

        is_scored = model is not None and _has_cached_predictions(workdir, trial, model)
        predictions = None
        if is_scored:
            predictions = read_predictions(workdir / names.PREDICTIONS)
        elif trial.splits:
            predictions = cross_validate(bank, targets, recipe, trial.splits)

        if model is None:
            with workdir.model_checkpoints(targets, recipe) as checkpoints:
                model = train(bank, targets, recipe, weighing, checkpoints)
                workdir.save_model(model, weighing)
            is_scored = _has_cached_predictions(workdir, trial, model)

    model.decision.announce(model.task.classes)
    if predictions and not is_scored:
        _save_held_out(workdir, trial, model, predictions)
    if trial.test is not None:
        predictions = _predict_test_images(workdir, trial.test, model, trial.ignores_groups)
    return Outcome(model, weighing, predictions)


def _remove_unused_files(workdir: Workdir, trial: Trial, recipe: Recipe) -> None:
    """Remove the files of an earlier run that this one will not replace."""
    if not recipe.encoder:
        workdir.remove(names.ENCODER)
    if recipe.encoder or recipe.anomaly:
        workdir.remove(names.FILTERS)
    if recipe.anomaly:
        workdir.remove(names.TRAIN_FEATURES)
    if trial.test is None:
        workdir.remove(names.TEST_FEATURES)
    if trial.test is None and not trial.splits:
        workdir.remove(names.PREDICTIONS)


def _cached_extractor(
    workdir: Workdir,
    bank: FeatureBank,
    images: Dataset,
    targets: Targets,
    recipe: Recipe,
    weighing: Weighing | None,
) -> Extractor:
    """Load the extractor of all the training images, or else learn it and save it."""
    plan = weighing.plan if weighing else recipe.plan
    context = bank.context
    header = extractor_header(images, plan, context.seed, recipe.encoder)
    extractor = workdir.load_extractor(header, context.device)
    if extractor:
        return extractor

    with workdir.extractor_checkpoints(header) as checkpoints:
        if recipe.encoder:
            resumable = replace(context, checkpoints=checkpoints)
            extractor = learn_encoder(images, plan, recipe.encoder, resumable)
        else:
            extractor = bank.extractor(plan)
        workdir.save_extractor(extractor, header, weighing, weighing_inputs(targets, recipe))
    return extractor


def _cache_features(
    workdir: Workdir,
    bank: FeatureBank,
    images: Dataset,
    extractor: Extractor,
    weighing: Weighing | None,
    open_stores: ExitStack,
) -> None:
    """See that both the bank and the work folder's store have the training images' features."""
    path = workdir / names.TRAIN_FEATURES
    if weighing and len(images) < MANY_IMAGES:
        # Weighing a small set has computed its features already.
        bank.keep_extractor(weighing.plan, extractor)
        header = store_header(images, extractor.fingerprint, extractor.layout)
        if workdir.must_write_store(path, header, images):
            save_features(bank.features(weighing.plan), images, extractor, path)
    else:
        # These may not fit in memory, so they go straight to the store, which can be resumed.
        extract_to_store(workdir, images, extractor, path)
        store = open_stores.enter_context(Store([path]))
        bank.adopt(weighing.plan if weighing else bank.plan, extractor, store)


def _held_out_header(trial: Trial, model: Model) -> Header:
    training = model.training
    assert training.recipe
    procedure = fingerprints.fingerprint([training.settings, training.recipe.fingerprint], {})
    settings = {"folds": len(trial.splits), "procedure": procedure}
    return predictions_header(model.fingerprint, _tested(trial), settings)


def _tested(trial: Trial) -> Dataset:
    return trial.train[tested_indices(trial.splits)]


def _has_cached_predictions(workdir: Workdir, trial: Trial, model: Model) -> bool:
    """Tell whether the work folder has the cross-validated predictions of this model's recipe."""
    if not trial.splits:
        return False
    header = _held_out_header(trial, model)
    return not workdir.must_write_predictions(workdir / names.PREDICTIONS, header, _tested(trial))


def _save_held_out(workdir: Workdir, trial: Trial, model: Model, predictions: Predictions) -> None:
    path = workdir / names.PREDICTIONS
    header = _held_out_header(trial, model)
    digests = _tested(trial).digests()
    write_predictions(path, header, predictions, digests, model.extractor.preprocessing)
    report_step(f"wrote {path}: {len(predictions.ids):,} held-out predictions")


def _predict_test_images(
    workdir: Workdir, images: Dataset, model: Model, ignore_groups: bool
) -> Predictions:
    """Predict by way of a store, so that a run with another head need not extract them again."""
    path = workdir / names.TEST_FEATURES
    extract_to_store(workdir, images, model.extractor, path)
    with Store([path]) as store:
        table = FeatureTable.of_features(images, store)
        settings = scoring_settings(ignore_groups)
        return predict_to_file(workdir, model, table, settings, workdir / names.PREDICTIONS)
