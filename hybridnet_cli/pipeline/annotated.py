"""Opening the images in which objects are marked, for training or for scoring."""

from dataclasses import replace
from pathlib import Path

from hybridnet_cli.data.objects.annotated import (
    AnnotatedImages,
    AnnotatedTree,
    joined_images,
)
from hybridnet_cli.data.opening import indices_within_limit
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.pipeline.reading import Reader


def for_whole_images(reader: Reader) -> Reader:
    """Return a reader that keeps no decoded image, so that more images take no more memory."""
    return replace(reader, decoded_images=None)


def find_trees(
    reader: Reader, paths: list[Path], expects_objects: bool = False
) -> list[AnnotatedTree]:
    """Open these folders if the first marks objects, and the user has asked for no other labels."""
    if reader.settings.task or reader.settings.label_column:
        return []
    first = AnnotatedTree.find(paths[0], for_whole_images(reader), expects_objects)
    return [first, *require_trees(reader, paths[1:])] if first else []


def require_trees(reader: Reader, paths: list[Path]) -> list[AnnotatedTree]:
    """Open folders that must mark objects."""
    trees = []
    for path in paths:
        tree = AnnotatedTree.find(path, for_whole_images(reader), expects_objects=True)
        if not tree:
            raise HybridNetError(
                f"{path}: no boxes were found in it; give a folder that has both the images and "
                "their files of COCO, Pascal VOC, YOLO or LabelMe, or give those as --labels"
            )
        trees.append(tree)
    return trees


def open_annotated(reader: Reader, trees: list[AnnotatedTree], split: str) -> AnnotatedImages:
    """Read the boxes of one split, or of the whole folders if they have none."""
    images = joined_images(trees, split, reader)
    images = replace(images, scale=reader.scale, plane=reader.plane)
    images = images[indices_within_limit(images.labels, reader.settings.limit, reader.seed)]
    annotations = {image: found for tree in trees for image, found in tree.annotations.items()}
    return AnnotatedImages.of(reader.without_unreadable(images), annotations)


def open_annotated_train_and_test(
    reader: Reader, trees: list[AnnotatedTree], test_paths: list[Path], use_test_split: bool
) -> tuple[AnnotatedImages, AnnotatedImages | None]:
    """Open the training images, and those of `test_paths` or else of a test or val split."""
    split = reader.settings.split or "train"
    # A folder of only another split is not trained on, unless there is nothing else.
    train_trees = [tree for tree in trees if split in tree.splits or not tree.splits] or trees
    train = open_annotated(replace(reader, scale=None), train_trees, split)
    test_reader = reader.with_settings(limit=None, split=None).without_groups()
    if test_paths:
        test_reader = replace(test_reader, channel_files=train.images.channel_files)
        without_labels = test_reader.for_other_images()
        if reader.settings.labels and AnnotatedTree.find(
            test_paths[0], without_labels, expects_objects=True
        ):
            test_reader = without_labels  # The test folder has boxes of its own.
        test_trees = require_trees(test_reader, test_paths)
    else:
        test_trees = [
            tree
            for tree in trees
            if use_test_split
            and tree.splits & ({"test", "val"} - {split})
            and (len(tree.splits) > 1 or tree not in train_trees)
        ]
    if not test_trees:
        return train, None
    return train, open_annotated(test_reader, test_trees, "test").spelt_as(train.classes)
