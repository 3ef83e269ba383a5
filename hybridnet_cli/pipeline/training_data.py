"""Opening the images that a model is trained on and scored on."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from hybridnet_cli.data import fingerprints
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.tables.app_format import LABELLED_BY, MODEL
from hybridnet_cli.data.tables.matching import ImageNames
from hybridnet_cli.data.tables.names import label_array, unify_spelling
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.features.families.encoder.ideals import RULES
from hybridnet_cli.learn.encoders import EncoderInputs
from hybridnet_cli.pipeline.reading import Reader
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.settings.fields import Paths
from hybridnet_cli.settings.tasks import CLASSES
from hybridnet_cli.tasks.scoring import require_labels


def open_training_images(reader: Reader, paths: Paths) -> Dataset:
    """Open and hash the training images, without any that a table leaves unlabelled."""
    reader = replace(reader, scale=None)
    # Only the labelled images need to be readable, and they may be few among many.
    images = reader.with_settings(on_error="stop").open(paths, "train")
    is_blank = images.labels == ""
    if is_blank.any() and not is_blank.all() and images.leaves_unlabelled:
        _note_unlabelled(images[is_blank], len(images))
        images = images[~is_blank]
    return reader.without_unreadable(images).hashed()


def _note_unlabelled(unlabelled: Dataset, total: int) -> None:
    message = (
        f"{unlabelled.name}: left out {len(unlabelled):,} of its {total:,} images, which have no "
        f"label, such as {unlabelled[:1].ids()[0]}"
    )
    read_labelled_by = unlabelled.columns.about_labels.get(LABELLED_BY)
    guess_count = np.count_nonzero(read_labelled_by() == MODEL) if read_labelled_by else 0
    if guess_count:
        message += f". For {guess_count:,} of them the table has only a model's guess"
    note(message)


def open_train_and_test(
    reader: Reader, train_paths: Paths, test_paths: Paths | None, use_test_split: bool = True
) -> tuple[Dataset, Dataset | None]:
    """Open the training images, and the test images if there are any.

    Those are the images of `test_paths`, or else the test or val split of the training sources.
    """
    test_reader = reader.for_other_images().without_groups()
    test_reader = replace(test_reader, wants_labels=not reader.settings.labels)
    if not test_paths:
        train = open_training_images(reader, train_paths)
        if not use_test_split:
            return train, None
        if not all(source.splits for source in train.sources):  # The splits are those of a table.
            test_reader = reader.with_settings(limit=None).without_groups()
        return train, _test_split(test_reader, train_paths, train, reader.settings.split)

    test = test_reader.open(test_paths, "test")
    train = open_training_images(replace(reader, other_ids=test.ids()), train_paths)
    if (test.channel_files, test.label_kind) != (train.channel_files, train.label_kind):
        test = _reading_like(train, test_reader).open(test_paths, "test")
    test = _labelled_like(train, test)
    if not test.classes and len(train.classes) < 2 and os.path.isdir(test.name):
        # A flat folder of faulty parts is a class, with the folder's name.
        test = replace(test, labels=label_array([Path(test.name).absolute().name] * len(test)))
    require_labels(test.name, test.labels)
    return train, test.hashed()


def _reading_like(train: Dataset, reader: Reader) -> Reader:
    """Return a reader that joins channels, and takes labels, as for the training images."""
    return replace(reader, channel_files=train.channel_files).for_labels(train.label_kind)


def _test_split(
    reader: Reader, paths: Paths, train: Dataset, training_split: str | None
) -> Dataset | None:
    """Open the sources' test split, or else their val split, if it has classes to score on."""
    reader = _reading_like(train, reader)
    for split in "test", "val":
        if split == training_split or split not in train.splits:
            continue
        test = _labelled_like(train, reader.with_settings(split=split).open(paths))
        shares_classes = len(train.classes) < 2 or not set(train.classes).isdisjoint(test.classes)
        if test.classes and (shares_classes or train.label_kind != CLASSES):
            return replace(test, name=f"{test.name} ({split} split)").hashed()
        problem = "none of the classes" if test.classes else "no labels"
        note(f"{test.name}: the {split} split has {problem} to score against")
    return None


def _labelled_like(train: Dataset, test: Dataset) -> Dataset:
    """Give the test images any labels and columns that --labels has, spelt as in training."""
    spare = train.spare_labels
    if spare and test.spare_labels is None:
        records = spare[spare.rows_for(ImageNames(test.ids()))]
        # Where the test folders are classes, a record may be about a training image that is gone.
        test_classes = set(unify_spelling(test.labels, train.classes))
        has_class_folders = not test_classes.isdisjoint(train.classes)
        if records.labels.any() and not has_class_folders:
            test = replace(test, labels=records.labels)
        test = replace(test, columns=test.columns | records.columns)
    return replace(test, labels=unify_spelling(test.labels, train.classes))


def open_encoder_inputs(
    reader: Reader,
    unlabelled_paths: tuple[str, ...],
    ideal_choices: tuple[str, ...],
    train: Dataset,
    test: Dataset | None = None,
) -> EncoderInputs:
    """Open the images that --unlabelled and --ideal name.

    Unlabelled images that are also training or test images are left out.
    """
    reader = reader.for_other_images().without_groups()
    rule = RULES[0]
    ideals = {}
    for choice in ideal_choices:
        if choice in RULES:
            rule = choice
        else:
            class_name, image = _named_ideal(reader, choice, train)
            ideals[class_name] = image

    unlabelled = None
    if unlabelled_paths:
        unlabelled = reader.open(unlabelled_paths, "train").hashed()
        used = train if test is None else train.followed_by(test)
        unlabelled = unlabelled[
            np.flatnonzero(~fingerprints.among(unlabelled.digests(), used.digests()))
        ]

    inputs = EncoderInputs(unlabelled, rule, ideals)
    if test is not None:
        inputs.require_unseen(test)
    return inputs


def _named_ideal(reader: Reader, choice: str, train: Dataset) -> tuple[str, Dataset]:
    """Open the image of `CLASS=IMAGE`, which is a file or the id of a training image."""
    if "=" not in choice:
        raise SettingsError(f"--ideal must be medoid, mean or CLASS=IMAGE, not {choice!r}")
    matching = [name for name in train.classes if choice.startswith(f"{name}=")]
    if not matching:
        raise HybridNetError(
            f"--ideal {choice}: {train.name} has no class {choice.split('=')[0]!r}; its "
            f"classes are {some_of(train.classes)}"
        )
    class_name = max(matching, key=len)  # A name may itself have an equals sign.
    source = choice.removeprefix(f"{class_name}=")
    ids = train.ids()
    image = train[np.array([ids.index(source)])] if source in ids else reader.open(source)
    if len(image) > 1:
        raise HybridNetError(f"{source}: it holds {len(image):,} images, and --ideal takes one")
    return class_name, image
