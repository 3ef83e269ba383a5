"""The app's model: its guesses, its doubts, and whether its accuracy is honest."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hybridnet_cli.data.samples import Samples
from hybridnet_cli.labelling.learner import Learner
from hybridnet_cli.labelling.quick_model import measure_accuracy
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.threads import limit_threads
from hybridnet_cli.settings.network import FeatureOptions
from hybridnet_cli.settings.sources import GroupSettings
from tests.labelling.support import give, numbered, open_project, write_images


def taught(project):
    """Return a learner that has embedded all of a project's images."""
    learner = Learner(FeatureOptions(), GroupSettings(), Context())
    with limit_threads(None):  # Every command does this.
        while learner.embed_some(*project.current, project.unreadable):
            pass
    return learner


def test_it_guesses_doubts_and_goes_on_past_an_unreadable_image(monkeypatch):
    monkeypatch.setattr("hybridnet_cli.labelling.learner.QUICK_AXIS_IMAGES", 20)
    truth = write_images(numbered(60))
    for name in numbered(4, "cut"):
        Path("photos", name).write_bytes(Path("photos/0.png").read_bytes()[:60])
    project = open_project()
    known_labels = {path: truth[path] for path in numbered(30)}
    give(project, known_labels | {"4.png": "c"})
    learner = taught(project)

    assert sorted(project.unreadable) == numbered(4, "cut")
    guesses = learner.guess(*project.current)
    assert guesses.by_path == {path: truth[path] for path in truth if path not in known_labels}
    assert len(guesses.useful) == 24
    assert known_labels.keys().isdisjoint(guesses.useful)
    assert learner.assess(*project.current).doubts == {"4.png": ("c", "b")}


def test_retakes_do_not_inflate_the_accuracy():
    """The labels are random, so the model can be right only by recognising a retake."""
    random = np.random.default_rng(0)
    Path("photos").mkdir()
    labels = {}
    for scene in range(30):
        pixels = np.kron(random.integers(40, 200, (8, 8)), np.ones((4, 4)))
        for take in "xyz":
            name = f"{scene}{take}.png"
            Image.fromarray(np.uint8(pixels + random.normal(0, 2, (32, 32)))).save(f"photos/{name}")
            labels[name] = "abc"[scene % 3]
    project = open_project()
    give(project, labels)
    accuracy = taught(project).assess(*project.current).accuracy
    assert accuracy.scored_count == 90
    assert accuracy.low < 1 / 3 < accuracy.high


def separable(labels, noise):
    """Return embeddings with two views, of which only the first tells the classes apart."""
    embeddings = np.random.default_rng(0).normal(0, noise, (len(labels), 2, 8))
    embeddings[range(len(labels)), 0, labels] += 1
    return np.float32(embeddings), Samples(name="", labels=labels.astype(str).astype(object))


def test_the_accuracy_is_of_the_scored_images_alone():
    labels = np.arange(90) % 3
    embeddings, samples = separable(labels, 0.1)
    is_scored = np.arange(90) < 30
    embeddings[60:] = embeddings[60:, 1:]  # These are hard, as they have only noise.
    none = np.zeros(90, bool)
    typical = measure_accuracy(embeddings, samples, is_scored, none, seed=0)
    assert (typical.share, typical.scored_count, typical.gain) == (1, 30, None)
    assert measure_accuracy(embeddings, samples, ~none, none, seed=0).share < 0.9
    assert measure_accuracy(embeddings, samples, np.arange(90) < 9, none, seed=0) is None


def test_the_gain_is_what_the_recent_labels_added():
    labels = np.arange(60) % 3
    embeddings, samples = separable(labels, 0.1)
    accuracy = measure_accuracy(embeddings, samples, np.ones(60, bool), labels == 2, seed=0)
    assert accuracy.gain == pytest.approx(1 / 3)
