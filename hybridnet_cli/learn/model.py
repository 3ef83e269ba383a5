"""The model: a trained classifier, which is an object in memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from hybridnet_cli.data import fingerprints
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.originals import original_size
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.data.signatures import are_copies, signatures_of
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.features.extractor import Extractor, FeatureTable
from hybridnet_cli.features.vectors import mean_over_copies
from hybridnet_cli.features.views import Layout
from hybridnet_cli.learn import explanation
from hybridnet_cli.learn.explanation import HeatMap
from hybridnet_cli.learn.heads.base import Head, head_class
from hybridnet_cli.learn.heads.svm import Svm
from hybridnet_cli.learn.input_checks import InputChecks, InspectionLimits, Screening
from hybridnet_cli.learn.novelty import NoveltyDetector
from hybridnet_cli.runtime.arrays import Array, Parameters
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import in_threads, map_batches
from hybridnet_cli.settings.results import PredictSettings
from hybridnet_cli.tasks.base import Decision, Predictions, Task
from hybridnet_cli.tasks.reasons import (
    BGR,
    EXPLANATIONS,
    FOREIGN,
    MAGNIFICATION,
    UNFAMILIAR,
    UNSURE,
    ReasonCounter,
)

DEFAULTS = PredictSettings()
# Where every image gets a label, so many are checked for swapped colours.
COLOUR_CHECK_IMAGES = 32


@dataclass(frozen=True, kw_only=True)
class FeatureModel:
    """A head and its decision, which together turn feature vectors into final scores."""

    task: Task
    layout: Layout  # of the features that it takes
    head: Head
    decision: Decision
    validation_accuracy: float | None = None  # on the images that the head held out

    def scores(self, features: Array) -> Array:
        """Score features N×D. The head's scores are averaged over each image's augmented copies."""
        head_scores = self.head.scores(self.head_inputs(features))
        if not np.isfinite(head_scores).all():
            raise HybridNetError(
                "the model gives scores that are not numbers; check the pixels' --scale, or train "
                "it again with a lower --learning-rate or another --c"
            )
        anomaly_scores = features[:, -1] if self.task.normal else None
        return self.decision.scores(mean_over_copies(head_scores, len(features)), anomaly_scores)

    @property
    def why_no_probabilities(self) -> str:
        """The message for a user who asks for probabilities that the model lacks."""
        if not self.task.is_categorical:
            return f"a model of {self.task.name} has no probabilities"
        if self.task.normal:
            return "a model with a good class has no calibrated probabilities; use its scores"
        return (
            "the model has no calibrated probabilities; train it again. They need a class with two "
            "groups of images, and go with neither --validation 0 nor a discriminative encoder"
        )

    def head_inputs(self, features: Array) -> Array:
        """Return the views that the head takes, as a vector for each copy of each image."""
        vectors = features.reshape(-1, self.layout.single.size)
        if not self.task.normal:
            return vectors
        layout = head_layout(self.layout, self.task)
        return np.ascontiguousarray(vectors[:, : layout.size], layout.dtype)

    def unaugmented_inputs(self, features: Array) -> Array:
        """Return the head's input for each image itself, without its augmented copies."""
        return self.head_inputs(np.ascontiguousarray(features[:, : self.layout.single.size]))


def head_layout(layout: Layout, task: Task) -> Layout:
    """Return the layout of a head's input, given that of the model's features.

    With a good class, the last view is the anomaly score. A head sees it only if there is no other.
    """
    return Layout(layout.views[:-1] or layout.views) if task.normal else layout.single


@dataclass(frozen=True)
class RecipeRecord:
    """What a model keeps of the recipe that made it."""

    fingerprint: str
    choices: dict[str, Any]  # the settings that the user gave


@dataclass(frozen=True)
class TrainingRecord:
    """What a model was trained on, and with which settings. It names no file and no group."""

    settings: dict[str, Any]
    parents: dict[str, str]  # the fingerprints of its extractor, its images and their features
    digests: Array  # of the training images
    recipe: RecipeRecord | None = None  # A model that was trained from a store has none.
    signatures: Array | None = None  # of the training images, if their pixels were at hand

    @classmethod
    def of(
        cls,
        samples: Samples,
        extractor: Extractor,
        settings: dict[str, Any],
        recipe: RecipeRecord | None = None,
    ) -> Self:
        """Record a training on these samples."""
        parents = {
            "extractor": extractor.fingerprint,
            "images": samples.ungrouped_fingerprint(),
            "features": samples.fingerprint(extractor.fingerprint),
        }
        signatures = signatures_of(samples) if samples.has_thumbnails else None
        return cls(settings, parents, samples.digests(), recipe, signatures)


@dataclass(frozen=True, kw_only=True)
class Model(FeatureModel):
    """Everything that is needed to classify images: it reads no file and no setting."""

    extractor: Extractor
    training: TrainingRecord
    novelty: NoveltyDetector | None = None  # A model with a good class has none.
    input_checks: InputChecks | None = None  # A model that was trained from a store has none.
    name: str = "the model"  # for messages

    # Predicting.

    @property
    def trained_classes(self) -> list[str]:
        """The classes that its head or its extractor was trained on."""
        return self.task.classes + self.extractor.trained_classes

    def predict(
        self, images: Dataset | FeatureTable, settings: PredictSettings = DEFAULTS
    ) -> Predictions:
        """Label images, or the features that the model's extractor gave for some images.

        An image for which a label could only be a guess gets none, and a reason instead.
        """
        predictions = Predictions.join(list(self.predict_batches(images, settings)))
        counter = ReasonCounter()
        counter.add(len(predictions.ids), predictions.reasons)
        counter.warn()
        return predictions

    def predict_batches(
        self, images: Dataset | FeatureTable, settings: PredictSettings = DEFAULTS
    ) -> Iterator[Predictions]:
        """Yield the predictions a batch at a time, in order. There is always at least one."""
        self.require_support(settings)
        table = images
        if isinstance(table, Dataset):
            table = FeatureTable.of_images(table, self.extractor)
        if not len(table):
            yield self.unanswered([], [], settings)
            return
        if table.images is None and settings.where:
            raise SettingsError("--where needs the images, and not a store of their features")
        if table.images and settings.reject is not False and not self.checks_inputs(settings):
            table.images.require_scale(self.extractor.preprocessing, checks_each_image=True)
        samples = replace(table.samples, labels=self.task.respell_labels(table.samples.labels))

        def predict_batch(indices: Array) -> Predictions:
            return self._predict_batch(samples[indices], table.features.read(indices), settings)

        for _, batch in map_batches(predict_batch, len(table), table.batch, "classifying"):
            yield batch

    def _predict_batch(
        self, samples: Samples, features: Array, settings: PredictSettings
    ) -> Predictions:
        images = samples if isinstance(samples, Dataset) else None
        scores = self.scores(features)
        batch = Predictions.of(samples, self.task, scores, self.decision.probabilities(scores))
        reasons, unfamiliar = self._screen(images, features, batch, settings)
        batch = self.task.label_rejected(replace(batch, reasons=reasons, unfamiliar=unfamiliar))
        batch = self.decision.complete(batch, settings.threshold)
        if settings.attention:
            batch = replace(batch, attention=self.attention(features))
        if settings.where and images:
            batch = replace(batch, points=self._strongest_points(images, batch))
        return batch

    def unanswered(
        self, ids: list[str], reasons: list[str], settings: PredictSettings
    ) -> Predictions:
        """Return predictions with no label, which have the same columns as any others."""
        zeros = np.zeros((len(ids), len(self.task.classes)), np.float32)
        predictions = Predictions(
            ids,
            self.task,
            zeros,
            truth=[""] * len(ids),
            probabilities=zeros if self.decision.has_probabilities else None,
            reasons=reasons,
            points=np.full((len(ids), 2), -1) if settings.where else None,
        )
        return self.decision.complete(predictions)

    def was_trained_on(self, samples: Samples) -> Array:
        """Tell, for each image, whether it is one of the training images or a copy of one."""
        is_known = fingerprints.among(samples.digests(), self.training.digests)
        if self.training.signatures is None or not samples.has_thumbnails or not len(samples):
            return is_known
        look_the_same = are_copies(signatures_of(samples), self.training.signatures)
        return is_known | (look_the_same & self.task.may_be_trained_on(samples.labels))

    def require_support(self, settings: PredictSettings) -> None:
        """Refuse options that this model cannot serve."""
        if settings.min_probability:
            self.task.require_classes("--min-probability")
            self.require_probabilities()
        if settings.where and self.missing_for_heat_maps:
            raise HybridNetError(f"{self.name}: --where needs {self.missing_for_heat_maps}")
        if settings.reject and not self.novelty and not self.task.normal:
            raise HybridNetError(f"{self.name}: it is too old for --reject; train it again")
        if settings.reject and self.task.normal:
            note("--reject has no effect with a good class, as an unfamiliar image already fails")
        if settings.threshold is not None and not self.task.normal:
            raise SettingsError(f"{self.name}: --threshold needs a model with a good class")
        if settings.attention and not self.has_attention:
            raise HybridNetError(f"{self.name}: --attention needs a model from train-attn")

    def require_probabilities(self) -> None:
        """Refuse to go on unless the model has calibrated probabilities."""
        if not self.decision.has_probabilities:
            raise HybridNetError(f"{self.name}: {self.why_no_probabilities}")

    # Declining to label an image.

    def require_scale(self, images: Dataset, settings: PredictSettings) -> None:
        """Refuse a whole set of images that is on another scale than the training images."""
        is_lenient = self.checks_inputs(settings) or settings.reject is False
        images.require_scale(self.extractor.preprocessing, checks_each_image=is_lenient)

    def declines_guesses(self, settings: PredictSettings) -> bool:
        """Tell whether an image whose label could only be a guess gets none."""
        # Models of earlier releases cannot tell a foreign image, so they label every image.
        can_tell = self.novelty is not None and self.novelty.foreign_threshold is not None
        return settings.reject is not False and (can_tell or self.task.normal is not None)

    def checks_inputs(self, settings: PredictSettings) -> bool:
        """Tell whether each image goes through the input checks."""
        return self.input_checks is not None and self.declines_guesses(settings)

    def warn_of_swapped_colours(self, images: Dataset) -> None:
        """Make a note if some of the images seem to be BGR, for a caller that labels them all."""
        checks = self.input_checks
        if checks is None or checks.colours is None or not len(images):
            return
        if BGR in checks.screen(images[sample(len(images), COLOUR_CHECK_IMAGES, 0)]).reasons:
            note(f"{images.name}: some labels may be wrong, because {EXPLANATIONS[BGR]}")

    def _screen(
        self, images: Dataset | None, features: Array, batch: Predictions, settings: PredictSettings
    ) -> tuple[list[str] | None, Array]:
        """Say why each image gets no label, and whether it is unfamiliar.

        Where several reasons hold, one found in the pixels is given first, then foreign, then
        unsure. With `reject`, unfamiliar comes before them all, and replaces foreign.

        The reasons are None if every image gets a label, and no rejection was asked for.
        """
        reasons = np.full(len(features), "", object)
        is_unfamiliar = np.zeros(len(features), bool)
        if settings.min_probability:
            reasons[batch.confidence < settings.min_probability] = UNSURE

        if self.novelty and settings.reject is not False:
            novelties = self.novelty.novelty(features)
            is_unfamiliar = novelties > self.novelty.threshold
            if self.novelty.foreign_threshold is not None:
                reasons[novelties > self.novelty.foreign_threshold] = FOREIGN

        if images and self.declines_guesses(settings):
            from_pixels, is_unusual = self._screen_pixels(images)
            is_unfamiliar = is_unfamiliar | is_unusual
            reasons = np.where(from_pixels != "", from_pixels, reasons)

        if self.novelty and settings.reject:
            reasons[(novelties > self.novelty.threshold) | (reasons == FOREIGN)] = UNFAMILIAR
        has_reasons = settings.asks_to_reject or reasons.any()
        return reasons.tolist() if has_reasons else None, is_unfamiliar

    def _screen_pixels(self, images: Dataset) -> Screening:
        if self.input_checks:
            return self.input_checks.screen(images)
        reasons = np.full(len(images), "", object)
        if self.extractor.reads_originals:
            sides = np.array([max(original_size(images, index)) for index in range(len(images))])
            reasons[sides < self.extractor.min_side] = MAGNIFICATION
        return Screening(reasons, reasons != "")

    # Explaining.

    def explain(self, images: Dataset, labels: list[str] | None = None) -> list[HeatMap]:
        """Return a heat map of each image: where the evidence lies for its label in `labels`.

        By default that is its predicted label. With a good class, every map shows where the image
        is anomalous.
        """
        if self.missing_for_heat_maps:
            raise HybridNetError(f"{self.name}: a heat map needs {self.missing_for_heat_maps}")
        if labels is None:
            labels = self.task.to_explain(self.predict(images, PredictSettings(reject=False)))
        classes = self.task.explainable
        for label in labels:
            if label not in classes:
                names = some_of(list(map(repr, classes)))
                raise SettingsError(f"{self.name} has no class {label!r}; its classes are {names}")

        def heat_map(index: int) -> HeatMap:
            image = images[index : index + 1]
            if self.task.normal:
                return explanation.anomaly_map(self.extractor, image)
            assert isinstance(self.head, Svm)
            output = classes.index(labels[index])
            weights = explanation.output_weights(self.head, output, self.task.is_categorical)
            return explanation.evidence_map(self.extractor, weights, image)

        return list(in_threads(heat_map, range(len(images))))

    @property
    def missing_for_heat_maps(self) -> str:
        """What the model would need to give heat maps, or the empty string if it can."""
        if not self.task.normal and not isinstance(self.head, Svm):
            return "a model with the SVM head; train-svm makes one from the same store"
        if not any(family.branch.is_spatial for family in self.extractor.blend.families):
            return (
                "a view with windows or cells, and this model's are all of the whole image; train "
                "one with --net windows or a smaller --block"
            )
        return ""

    def _strongest_points(self, images: Dataset, batch: Predictions) -> Array:
        points = np.full((len(images), 2), -1)
        labels = self.task.to_explain(batch)
        for index in np.flatnonzero(batch.answered):
            [heat_map] = self.explain(images[index : index + 1], [labels[index]])
            points[index] = heat_map.strongest_point or -1
        return points

    @property
    def has_attention(self) -> bool:
        """Whether the head gives attention weights."""
        return hasattr(self.head, "attention")

    def attention(self, features: Array) -> dict[str, Array]:
        """Return the attention head's weights, images × cells, under each view's name."""
        head: Any = self.head
        return head.attention(self.unaugmented_inputs(features))

    # As plain data.

    @cached_property
    def fingerprint(self) -> str:
        """The hash by which files of predictions name their model."""
        head = fingerprints.of_parameters(self.head_parameters)
        return fingerprints.of_model(self.extractor.fingerprint, head, self.task.classes)

    @cached_property
    def head_parameters(self) -> Parameters:
        """All that was learned apart from the extractor, as it is saved."""
        head = self.head.parameters()
        settings = head.settings | self.decision.describe()
        arrays = dict(head.arrays)
        if self.validation_accuracy is not None:
            settings["validation_accuracy"] = self.validation_accuracy
        if self.novelty:
            arrays["novelty/examples"] = self.novelty.examples
            settings["novelty_threshold"] = self.novelty.threshold
            if self.novelty.foreign_threshold is not None:
                settings["foreign_threshold"] = self.novelty.foreign_threshold
        if self.input_checks:
            arrays["screen/examples"] = self.input_checks.examples
            settings["screens_originals"] = self.input_checks.reads_originals
            if self.input_checks.max_side is not None:
                settings["max_side"] = self.input_checks.max_side
            if self.input_checks.inspection is not None:
                settings["inspection_limits"] = self.input_checks.inspection._asdict()
            if self.input_checks.colours is not None:
                arrays["screen/colours"] = self.input_checks.colours
        return Parameters(settings, arrays)

    @classmethod
    def restore(
        cls,
        extractor: Extractor,
        stored: Parameters,
        task: Task,
        decision: Decision,
        training: TrainingRecord,
        name: str,
    ) -> Self:
        """Rebuild a model, with its `head_parameters` as `stored`."""
        layout = Layout.restore(extractor.parameters.settings["layout"])
        decision_keys = decision.describe()
        settings = {
            key: value for key, value in stored.settings.items() if key not in decision_keys
        }
        validation_accuracy = settings.pop("validation_accuracy", None)

        novelty = None
        if "novelty_threshold" in settings:
            novelty = NoveltyDetector(
                layout,
                stored.arrays["novelty/examples"],
                settings.pop("novelty_threshold"),
                settings.pop("foreign_threshold", None),
            )
        input_checks = None
        if "screens_originals" in settings:
            limits = settings.pop("inspection_limits", None)
            input_checks = InputChecks(
                extractor.preprocessing,
                settings.pop("screens_originals"),
                stored.arrays["screen/examples"],
                settings.pop("max_side", None),
                stored.arrays.get("screen/colours"),
                InspectionLimits(**limits) if limits else None,
            )

        head_type = head_class(training.settings["head"])
        head = head_type.restore(Parameters(settings, stored.arrays), head_layout(layout, task))
        model = cls(
            task=task,
            layout=layout,
            head=head,
            decision=decision,
            validation_accuracy=validation_accuracy,
            extractor=extractor,
            training=training,
            novelty=novelty,
            input_checks=input_checks,
            name=name,
        )
        vars(model)["head_parameters"] = stored  # An older file keeps its fingerprint this way.
        return model
