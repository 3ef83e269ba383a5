"""What the labelling page shows, as plain data."""

from collections import Counter
from functools import cached_property
from itertools import islice, starmap
from typing import Any

from hybridnet_cli.data.naming import as_text
from hybridnet_cli.data.tables.app_format import MODEL
from hybridnet_cli.labelling.folder import has_folders_label
from hybridnet_cli.labelling.learner import USEFUL_COUNT, is_offered
from hybridnet_cli.labelling.session import Session

# A class with fewer labels than this needs more, however well it seems to do.
MIN_CLASS_LABELS = 5
# Otherwise the class of which most is missed needs more, if at least this share of it is.
MIN_MISSED_SHARE = 0.1
# A model can be saved once two classes have this many labels each.
LABELS_TO_SAVE = 2


def progress_of(session: Session) -> dict[str, Any]:
    """Describe the work that is going on in the background."""
    embeddings = session.learner.embeddings
    embedded_count = len(embeddings.by_path) if embeddings else 0
    embedded_count = min(embedded_count, len(session.project.current.listing.paths))
    return {
        "embedded_count": embedded_count if session.is_embedding else None,
        "is_guessing": session.is_guessing,
        "is_busy": session.is_embedding or session.is_guessing or session.is_assessing,
        "can_undo": session.project.can_undo,
        "problem": as_text(next(iter(session.problems.copy().values()), "")),
    }


class Status:
    """A session's labels and results as they are at one moment."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._project = session.project
        self._unreadable = session.project.unreadable.copy()
        self._snapshot = session.project.current
        self._listing, self._labels = self._snapshot
        self._guesses = session.guesses
        self._assessment = session.assessment
        self._embeddings = session.learner.embeddings

    def is_current(self) -> bool:
        """Tell whether nothing has changed since. In a large folder, a summary takes a while."""
        session = self._session
        return (
            self._snapshot is session.project.current
            and self._guesses is session.guesses
            and self._assessment is session.assessment
            and self._unreadable == session.project.unreadable
        )

    @cached_property
    def summary(self) -> dict[str, Any]:
        """Describe the folder, the classes and the model."""
        records = [self._labels.records[path] for path in self._listing.paths]
        label_counts = Counter(record.truth for record in records)
        accepted_counts = Counter(record.label for record in records if not record.truth)
        classes = [
            {
                "name": name,
                "labelled": label_counts[name],
                "accepted": accepted_counts[name],
                "guessed": len(self.guessed_as(name)),
            }
            for name in self._labels.classes
        ]
        trainable = [row for row in classes if label_counts[str(row["name"])] >= LABELS_TO_SAVE]
        accuracy = self._assessment.accuracy
        return {
            "classes": classes,
            "has_only_folder_labels": self._has_only_folder_labels(),
            "image_count": len(records),
            "unreadable_count": len(self._unreadable),
            "skipped_count": len(self.skipped()),
            "doubt_count": len(self.doubted()),
            "accuracy": accuracy._asdict() if accuracy and len(trainable) > 1 else None,
            "needs_more": self._class_that_needs_more(label_counts),
            "can_save": len(trainable) > 1,
            "random": self.cards(self._next_at_random()),
            "useful": self.cards([path for path in self._guesses.useful if self._waits(path)]),
        }

    def _has_only_folder_labels(self) -> bool:
        """Tell whether subfolders gave the labels, and the user has yet to give any."""
        labelled = [(path, record) for path, record in self._labels.records.items() if record.label]
        return bool(labelled) and all(starmap(has_folders_label, labelled))

    def _class_that_needs_more(self, label_counts: Counter[str]) -> dict[str, Any] | None:
        classes = self._labels.classes
        if len(classes) < 2:
            return None
        rarest = min(classes, key=label_counts.__getitem__)
        if label_counts[rarest] < MIN_CLASS_LABELS:
            return {"name": rarest, "is_rare": True}
        shares = self._assessment.missed_shares
        weakest = max(classes, key=lambda name: shares.get(name, 0))
        if shares.get(weakest, 0) < MIN_MISSED_SHARE:
            return None
        return {"name": weakest, "is_rare": False}

    def _waits(self, path: str) -> bool:
        is_readable = path in self._listing.index_of and path not in self._unreadable
        return is_readable and is_offered(self._labels, path)

    def _next_at_random(self) -> list[str]:
        """Return the next images of the random sample, unless no image waits for a label.

        One whose guess was accepted is among them, or the sample would lack the easy images.
        """
        if not any(map(self._waits, self._listing.random_order)):
            return []
        labels = self._labels
        unlabelled = (
            path
            for path in self._project.sampling_order(self._snapshot)
            if not labels.records[path].truth and path not in labels.skipped
        )
        return list(islice(unlabelled, USEFUL_COUNT))

    # Lists of images.

    def guessed_as(self, class_name: str) -> list[str]:
        """Return the unlabelled images that are taken for a class, the most confident first."""
        records = self._labels.records
        return [
            path
            for path in self._guesses.by_class.get(class_name, ())
            if path in self._listing.index_of and not records[path].label
        ]

    def doubted(self) -> list[str]:
        """Return the images whose labels look wrong, and have not been reviewed."""
        changed = filter(self._has_changed, self._listing.paths)
        doubted = filter(self._likelier_class, self._assessment.doubts)
        return list(dict.fromkeys([*changed, *doubted]))

    def skipped(self) -> list[str]:
        """Return the skipped images that still have no label."""
        present = self._labels.skipped & self._listing.index_of.keys()
        return sorted(path for path in present if not self._labels.records[path].label)

    def matching(self, kind: str, class_name: str) -> list[str]:
        """Return the images of one of the page's lists."""
        if kind == "guesses":
            return self.guessed_as(class_name)
        if kind == "doubts":
            return self.doubted()
        if kind == "skipped":
            return self.skipped()
        if kind == "unreadable":
            return sorted(self._unreadable)
        if kind == "class":  # With no name, these are the unlabelled images.
            records = self._labels.records
            return [path for path in self._listing.paths if records[path].label == class_name]
        return self._listing.paths

    # Single images.

    def cards(self, paths: list[str]) -> list[dict[str, Any]]:
        """Describe those of these images that are still in the folder."""
        return [self._card(path) for path in paths if path in self._listing.index_of]

    def _card(self, path: str) -> dict[str, Any]:
        record = self._labels.records[path]
        guess = self._guesses.by_path.get(path, "")
        return {
            "path": path,
            "stamp": self._listing.stamps.get(path, ""),
            "label": record.label,
            "is_accepted_guess": record.labelled_by == MODEL,
            "is_skipped": path in self._labels.skipped,
            "has_changed": self._has_changed(path),
            "guess": guess if guess in self._labels.classes else "",
            "likelier_class": self._likelier_class(path),
            "error": self._unreadable.get(path, ""),
        }

    def _likelier_class(self, path: str) -> str:
        """Return the class that an image looks like, if its label is doubted and not reviewed."""
        label, likelier = self._assessment.doubts.get(path, ("", ""))
        if path not in self._listing.index_of or likelier not in self._labels.classes:
            return ""
        record = self._labels.records[path]
        return likelier if label == record.truth and not record.reviewed else ""

    def _has_changed(self, path: str) -> bool:
        """Tell whether an image's file is no longer the one that was labelled."""
        checksum = self._labels.records[path].checksum
        if not checksum or not self._embeddings:
            return False
        embedded = self._embeddings.current(self._listing, path)
        return embedded is not None and embedded.checksum != checksum
