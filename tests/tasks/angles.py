"""A task that predicts a number. It shows that a new task needs only its own file."""

from dataclasses import dataclass

import numpy as np

from hybridnet_cli.tasks.base import Decision, Task


@dataclass(frozen=True)
class Interval(Decision):
    half_width: float

    def scores(self, head_scores, anomaly_scores=None):
        return head_scores + np.float32([0, -self.half_width, self.half_width])

    def describe(self):
        return {"half_width": self.half_width}


@dataclass(frozen=True)
class Angles(Task):
    name = "angles"

    def check(self, samples, folds, head, saw_labels):
        self.encode(samples.labels)

    def encode(self, labels):
        return labels.astype(float)[:, None]

    def strata(self, labels):
        values = labels.astype(float)
        return np.searchsorted(np.quantile(values, [0.25, 0.5, 0.75]), values)

    def loss(self, scores, encoded):
        return float(np.square(scores - encoded).mean())

    def fit_decision(self, validation):
        held_out = validation.unbiased()
        errors = abs(held_out.scores - self.encode(validation.labels[held_out.indices]))
        return Interval(float(np.quantile(errors, 0.9)))

    @classmethod
    def restore(cls, classes, stored):
        return cls(classes), Interval(stored["half_width"])

    def labels(self, scores):
        return [f"{value:.3f}" for value in scores[:, 0]]

    def columns(self, predictions, settings, keep_rejected=False):
        return dict(zip(self.classes, predictions.scores.T, strict=True))

    def metrics(self, predictions, top=None):
        errors = self._errors(predictions)
        mae = float(errors.mean()) if len(errors) else None
        return {"count": len(errors), "unlabelled": 0, "mae": mae}

    def mean_metrics(self, trials):
        return {"mae": float(np.mean([trial["mae"] for trial in trials]))}

    def mistakes(self, predictions):
        return np.argsort(-self._errors(predictions))

    @staticmethod
    def summary_lines(scores):
        return {"mean error": f"{scores['mae']:.3f}"}

    @staticmethod
    def summary_sentences(scores):
        return [f"On average, the angle is off by {scores['mae']:.3f}."]

    def _errors(self, predictions):
        return abs(predictions.scores[:, 0] - np.array(predictions.truth, float))
