"""run, for images in which objects are marked: from their boxes to a detector and its scores."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

from hybridnet_cli.commands.choices import training_choices
from hybridnet_cli.commands.job import Job
from hybridnet_cli.data.objects.annotated import AnnotatedImages
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.learn.objects.detector import Detector
from hybridnet_cli.learn.objects.searching import score_searched, search_annotated
from hybridnet_cli.learn.objects.training import DetectorTraining, tags_of
from hybridnet_cli.learn.protocol import ScoringProtocol, Trial
from hybridnet_cli.report.descriptions import describe_objects
from hybridnet_cli.report.summaries import NotebookScores
from hybridnet_cli.runtime.notes import note, notes_so_far
from hybridnet_cli.settings.encoder import EncoderSettings
from hybridnet_cli.settings.fields import Settings, flag
from hybridnet_cli.settings.heads import HEADS, HeadChoice
from hybridnet_cli.settings.results import ProtocolSettings
from hybridnet_cli.settings.tasks import TaskSettings
from hybridnet_cli.store.workdir import MODEL, Workdir
from hybridnet_cli.tasks.object_scores import SearchedImage
from hybridnet_cli.tasks.objects import Objects
from hybridnet_cli.tasks.scoring import over_trials
from hybridnet_cli.validation.results import Scores

# The groups of settings that have no meaning for a detector.
NOT_FOR_OBJECTS: tuple[type[Settings], ...] = (
    TaskSettings,
    HeadChoice,
    EncoderSettings,
    *HEADS.values(),
)


class ObjectsResult(NamedTuple):
    """The scores of all the trials, and the images that the first one scored."""

    scores: Scores
    annotated: AnnotatedImages  # all the training and test images
    searched: list[SearchedImage]


def run_object_trials(
    job: Job,
    arguments: Mapping[str, Any],
    train: AnnotatedImages,
    test: AnnotatedImages | None,
    workdirs: Sequence[Workdir],
) -> ObjectsResult:
    """Train and score a detector in each work folder. `arguments` are those that the user gave."""
    _refuse_idle_settings(job, arguments)
    both = train.followed_by(test) if test else train
    protocol = ScoringProtocol(
        train.images,
        test.images if test else None,
        tags_of(train),
        job.settings(ProtocolSettings),
        job.reader.settings,
        why_slow="for objects",
    )

    results = []
    for number, workdir in enumerate(workdirs):
        context = replace(job.context, seed=(job.seed + number) % 2**32)
        trial = protocol.trial(context.seed)
        training = DetectorTraining(both.only(trial.train), job.features, context)
        detector = _cached_detector(job, workdir, training)
        searched = _search_held_out(trial, training, detector)
        scores = score_searched((trial.test or trial.train).name, searched, detector.classes)
        scores |= {"left_out": trial.left_out, "train_count": len(trial.train)}
        results.append(scores | {"model": str(workdir / MODEL)})
        if number == 0:
            first_searched = searched
            method = trial.method if searched else "not at all"
            about = describe_objects(training.annotated, protocol.images, method, detector)

    task = Objects(train.classes)
    scores = over_trials(task, results) | {"about": about, "notes": notes_so_far()}
    scores["advice"] = task.advice(results[0], False) if first_searched else []
    return ObjectsResult(cast(Scores, NotebookScores(scores)), both, first_searched)


def _refuse_idle_settings(job: Job, arguments: Mapping[str, Any]) -> None:
    given = {name: value for name, value in arguments.items() if value is not None}
    names = [name for group in NOT_FOR_OBJECTS for name in group.entries_in(given)]
    if "net" in names and not job.features.encoder:
        names.remove("net")
    names += ["train_per_class"] if "train_per_class" in given else []
    if names:
        raise SettingsError(
            f"{flag(names[0])} does not work with objects; to label whole images by their folders "
            "instead, give --label-column none"
        )


def _cached_detector(job: Job, workdir: Workdir, training: DetectorTraining) -> Detector:
    settings = {"head": "svm", "seed": training.context.seed} | training_choices(job.values)
    detector = workdir.load_detector(training.annotated, settings, job.device)
    if not detector:
        detector = training.run(settings)
        workdir.save_detector(detector)
    workdir.save_groups(training.annotated.images, job.reader.settings)
    return detector


def _search_held_out(
    trial: Trial, training: DetectorTraining, detector: Detector
) -> list[SearchedImage]:
    """Search the test images, or else each split's, with a detector that has not seen them."""
    annotated = training.annotated
    if trial.test is not None:
        return search_annotated(detector, annotated.only(trial.test))

    searched = []
    for split in trial.splits:
        without = replace(training, annotated=annotated.only(trial.train[split.train]))
        if not without.has_enough_images:
            note(f"{trial.train.name}: the model cannot be tested, as no image can be spared")
            return []
        searched += search_annotated(without.run({}), annotated.only(trial.train[split.test]))
    return searched
