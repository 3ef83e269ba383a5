"""The task of finding and naming objects. Each row of its predictions is an object with a box."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import stdev

from hybridnet_cli.settings.tasks import OBJECTS
from hybridnet_cli.tasks import object_scores
from hybridnet_cli.tasks.base import GroupShare, Predictions
from hybridnet_cli.tasks.classes import Classes
from hybridnet_cli.tasks.scoring import mean_if_known, means_of
from hybridnet_cli.validation.results import Scores
from hybridnet_cli.validation.statistics import wilson_interval

BACKGROUND = "(background)"  # A detector's classifier has this class too, as its last.


@dataclass(frozen=True)
class Objects(Classes):
    """Detection. The objects are named as whole images are, but also have to be found."""

    name = OBJECTS

    def mean_metrics(self, trials: list[Scores]) -> Scores:
        if len(trials) == 1:
            return {"deviation": None}
        finding = trials[0]["finding"].copy()
        for key in "f1", "precision", "recall":
            finding[key] = mean_if_known([trial["finding"][key] for trial in trials])
        deviation = stdev(trial["finding"]["f1"] for trial in trials)
        return means_of(trials, ["accuracy"]) | {"finding": finding, "deviation": deviation}

    summary_lines = staticmethod(object_scores.summary_lines)
    summary_sentences = staticmethod(object_scores.summary_sentences)
    detail_table = staticmethod(object_scores.detail_table)
    weakness = staticmethod(object_scores.weakness)
    advice = staticmethod(object_scores.advice)

    @staticmethod
    def brief(scores: Scores) -> str:
        return f"mean F1 {scores['finding']['f1']:.3f}"


def counts_in(image_id: str, predictions: Predictions) -> Iterator[GroupShare]:
    """Yield the count and the share of every class among one image's objects."""
    total = len(predictions.ids)
    counts: dict[str, int] = Counter(predictions.labels)
    if set(counts) != {""}:  # A rejected image has unknown counts, not counts of 0.
        counts = dict.fromkeys(predictions.classes, 0) | counts
    for label, count in counts.items():
        share = count / total if total else 0
        interval = wilson_interval(share, total) if total else [0, 1]
        yield GroupShare(image_id, label, count, share, *interval)
