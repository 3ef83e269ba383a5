"""The background work of the labelling app, which keeps the model in step with the labels."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from threading import Event, Thread

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.labelling.learner import Assessment, Guesses, Learner
from hybridnet_cli.labelling.project import Project
from hybridnet_cli.runtime.progress import log

# A worker looks this often for something to do. Looking costs next to nothing.
POLL_SECONDS = 0.05
# The folder is looked through this often, unless that would take more than this share of the time.
SCAN_SECONDS = 1
MAX_SCAN_SHARE = 0.05
# While a large folder is being embedded, the guesses are renewed each time it grows by this factor.
GROWTH_BETWEEN_GUESSES = 1.25
SECONDS_AFTER_FAILURE = 2


class Session:
    """A project with the latest results of its learner. Each result has a thread that renews it."""

    def __init__(self, project: Project, learner: Learner) -> None:
        self.project = project
        self.learner = learner
        self.guesses = Guesses()
        self.assessment = Assessment()
        self.problems: dict[str, str] = {}  # by a worker's name, why its last step failed
        self._stop = Event()

        # These counts grow whenever enough images have been embedded to renew a result.
        self._embedding_rounds = 0
        self._labelled_embedding_rounds = 0
        self._embedded_at_last_round = 0
        # What each result was last made from.
        self._embedded_listing: object = None
        self._guessed_from: object = None
        self._assessed_from: object = None

    @contextmanager
    def working(self) -> Iterator[None]:
        """Keep the results up to date while the block runs."""
        steps = self._scan, self._embed, self._guess, self._assess
        threads = [in_background(self._repeat, step) for step in steps]
        try:
            yield
        finally:
            self._stop.set()
            for thread in threads:
                thread.join()

    @property
    def is_embedding(self) -> bool:
        """Whether some images have yet to be embedded."""
        return self._embedded_listing is not self.project.current.listing

    @property
    def is_guessing(self) -> bool:
        """Whether the guesses are older than the labels."""
        return self._guessed_from != self._guess_inputs()

    @property
    def is_assessing(self) -> bool:
        """Whether the assessment is older than the labels."""
        return self._assessed_from != self._assessment_inputs()

    def _guess_inputs(self) -> tuple[object, int]:
        return self.project.current, self._embedding_rounds

    def _assessment_inputs(self) -> tuple[object, int]:
        return self.project.current, self._labelled_embedding_rounds

    # Each step returns the seconds to wait before the next.

    def _repeat(self, step: Callable[[], float]) -> None:
        pause = 0.0
        while not self._stop.wait(pause):
            try:
                pause = step()
                self.problems.pop(step.__name__, None)
            except (HybridNetError, OSError) as error:  # A file may be changing under us.
                self.problems[step.__name__] = str(error)
                pause = SECONDS_AFTER_FAILURE
            except Exception as error:
                log.exception("the labelling app's background work failed")
                self.problems[step.__name__] = f"The model has stopped learning ({error!r})."
                return

    def _scan(self) -> float:
        start = time.monotonic()
        self.project.refresh()
        return max(SCAN_SECONDS, (time.monotonic() - start) / MAX_SCAN_SHARE)

    def _embed(self) -> float:
        listing, labels = self.project.current
        if self._embedded_listing is listing:
            return POLL_SECONDS
        paths = self.learner.embed_some(listing, labels, self.project.unreadable)

        embeddings = self.learner.embeddings
        count = len(embeddings.array) if embeddings else 0
        records = self.project.current.labels.records  # Labels may have been given meanwhile.
        has_labelled = any(path in records and records[path].truth for path in paths)
        has_grown = count >= GROWTH_BETWEEN_GUESSES * self._embedded_at_last_round
        if has_labelled or has_grown or not paths:
            self._embedded_at_last_round = count
            self._embedding_rounds += 1
        if has_labelled:
            self._labelled_embedding_rounds += 1
        if not paths:
            if embeddings:
                self.project.add_checksums(embeddings.checksums(listing))
            self._embedded_listing = listing
        return 0

    def _guess(self) -> float:
        if self.is_guessing:
            inputs = self._guess_inputs()
            self.guesses = self.learner.guess(*self.project.current)
            self._guessed_from = inputs
        return POLL_SECONDS

    def _assess(self) -> float:
        if self.is_assessing and not self.is_guessing:  # The guesses are more urgent.
            inputs = self._assessment_inputs()
            self.assessment = self.learner.assess(*self.project.current)
            self._assessed_from = inputs
        return POLL_SECONDS


def in_background(work: Callable[..., object], *arguments: object) -> Thread:
    """Start a thread that has the job's thread limit and notes."""
    thread = Thread(target=copy_context().run, args=(work, *arguments), daemon=True)
    thread.start()
    return thread
