"""This module decides whether a level of folders is a wrapper, the split, the class or a group."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

from hybridnet_cli.data import naming
from hybridnet_cli.data.naming import (
    GOOD_CLASS,
    NO_LABEL,
    are_identifiers,
    is_group_name,
    split_named,
)
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.progress import some_of

Folders = list[str]  # the folders that one file lies in, from the outermost

# The names at a level recur if, on average, each lies in at least this many top-level folders.
# A lower value finds more classes below the top level, and asks for --class-level more often.
MIN_RECURRENCE = 1.5


class FolderLevels:
    """The split, class and group of each file, as the folders in its path give them.

    `splits` has each file's split, or the empty string. `folders` has each file's other folders,
    without those that only wrap others.
    """

    def __init__(self, name: object, paths: Sequence[str]) -> None:
        self.name = name
        all_folders = _without_doubled_folders([path.split("/")[:-1] for path in paths])
        self.splits = _extract_splits(all_folders)
        self.folders = _without_wrappers(all_folders, self.splits)

    def class_level(
        self, indices: Sequence[int], requested: int | None, refuse_if_unclear: bool
    ) -> int:
        """Return the level of these files' classes, counted from 0.

        It is the top level, unless a few names recur further down. `requested` is the value of
        --class-level, which counts from 1.
        """
        all_folders = [self.folders[index] for index in indices if self.folders[index]]
        depth = max(map(len, all_folders), default=1)
        if requested and requested > depth:
            raise HybridNetError(
                f"{self.name}: --class-level {requested} is too deep; the deepest level is "
                f"{depth}, not counting splits and folders that only wrap others"
            )
        if requested:
            return requested - 1

        for level in range(1, depth):
            pairs = [
                (folders[0], folders[level]) for folders in all_folders if len(folders) > level
            ]
            if len(pairs) <= len(all_folders) / 2:
                continue
            outer_names = {outer for outer, _ in pairs}
            inner_names = {inner for _, inner in pairs}
            recur = len(inner_names) > 1 and len(set(pairs)) >= MIN_RECURRENCE * len(inner_names)
            if not recur or not _inner_could_be_classes(outer_names, inner_names):
                continue

            if _inner_must_be_classes(outer_names, inner_names):
                return level
            if refuse_if_unclear:
                raise HybridNetError(
                    f"{self.name}: the classes could be the folders "
                    f"{some_of(sorted(outer_names))}, or their subfolders "
                    f"{some_of(sorted(inner_names))}; give --class-level 1 for the first, or "
                    f"--class-level {level + 1} for the second"
                )
        return 0

    def labels(self, indices: Sequence[int], class_level: int) -> list[str]:
        """Return these files' labels. A folder such as `no_label` gives a blank one."""
        names = (_name_at(self.folders[index], class_level) for index in indices)
        return ["" if NO_LABEL.fullmatch(name) else name for name in names]

    def groups(self, indices: Sequence[int], class_level: int) -> list[str]:
        """Return these files' groups.

        In each class, they are the other level that looks most like patients, parts or recordings.
        """
        labels = self.labels(indices, class_level)
        other_folders = []
        folders_by_class = defaultdict(list)
        for index, label in zip(indices, labels, strict=True):
            folders = self.folders[index][:class_level] + self.folders[index][class_level + 1 :]
            other_folders.append(folders)
            folders_by_class[label].append(folders)

        group_levels = {label: _group_level(folders_by_class[label]) for label in folders_by_class}
        return [
            _name_at(folders, group_levels[label])
            for label, folders in zip(labels, other_folders, strict=True)
        ]


def _inner_could_be_classes(outer_names: set[str], inner_names: set[str]) -> bool:
    """Return whether the names allow the subfolders to be the classes, and not the top folders."""
    if any(map(GOOD_CLASS.fullmatch, outer_names)):
        return False
    if are_identifiers(inner_names):
        return _are_numbered_groups(outer_names) and not all(map(is_group_name, inner_names))
    return True


def _inner_must_be_classes(outer_names: set[str], inner_names: set[str]) -> bool:
    """Return whether the names leave no doubt that the subfolders are the classes."""
    if are_identifiers(inner_names):
        return False
    if _are_numbered_groups(outer_names):
        return True
    return all(map(_has_digit, outer_names)) and any(map(GOOD_CLASS.fullmatch, inner_names))


def _are_numbered_groups(names: set[str]) -> bool:
    """Return whether all names are like `patient7`."""
    return all(_has_digit(name) and is_group_name(name) for name in names)


def _has_digit(name: str) -> bool:
    return any(map(str.isdigit, name))


def _name_at(folders: Folders, level: int) -> str:
    return folders[level] if level < len(folders) else ""


def _without_doubled_folders(all_folders: list[Folders]) -> list[Folders]:
    """Drop each folder that holds nothing but a folder of the same name.

    Unpacking an archive often makes such a folder.
    """
    children = defaultdict(set)
    for path in set(map(tuple, all_folders)):
        for level, name in enumerate(path):
            children[path[:level]].add(name)
        children[path].add("")  # The empty name stands for a file.

    def without_doubled(folders: Folders) -> Folders:
        return [
            name
            for level, name in enumerate(folders)
            if children[tuple(folders[: level + 1])] != {name}
        ]

    return [without_doubled(folders) for folders in all_folders]


def _extract_splits(all_folders: list[Folders]) -> list[str]:
    """Return each file's split or the empty string, and remove its folder from `all_folders`."""
    depth = max(map(len, all_folders), default=0)
    for level in range(depth):
        names = [_name_at(folders, level) for folders in all_folders]
        remainders = _split_folders(set(names))
        if remainders:
            split_of_others = ""
            files_in_splits = len([name for name in names if name in remainders])
            if level > 0 and files_in_splits <= len(names) / 2:
                continue
        else:
            remainders = dict.fromkeys(_test_folders_among_classes(all_folders, level), "")
            split_of_others = "train"
            if not remainders:
                continue

        # Beside `dogs_train`, the folder `cats_train` also names a class, so `cats` stays.
        keeps_remainder = len(set(remainders.values())) > 1
        for folders, name in zip(all_folders, names, strict=True):
            if name in remainders and keeps_remainder:
                folders[level] = remainders[name]
            elif name in remainders:
                del folders[level]
        splits = {name: split_named(name) or "" for name in remainders}
        return [splits.get(name, split_of_others) for name in names]
    return [""] * len(all_folders)


def _split_folders(names: set[str]) -> dict[str, str]:
    """Find the folders whose names differ only in their split, each with the rest of its name.

    One must be for training. Alone, `train` is a class like any other, and so is `bullet_train`
    beside `test_tube`.
    """
    remainders = {name: naming.without_split(name) for name in names if split_named(name)}
    splits = defaultdict(set)
    for name, remainder in remainders.items():
        splits[remainder].add(split_named(name))
    return {
        name: remainder
        for name, remainder in remainders.items()
        if "train" in splits[remainder] and len(splits[remainder]) > 1
    }


def _test_folders_among_classes(all_folders: list[Folders], level: int) -> set[str]:
    """Find each test or validation folder that lies among the classes, and holds them again."""
    siblings = {_name_at(folders, level) for folders in all_folders}
    pairs = {
        (folders[level], folders[level + 1]) for folders in all_folders if len(folders) > level + 1
    }
    return {
        name
        for name, subfolder in pairs
        if subfolder != name and subfolder in siblings and split_named(name) in ("val", "test")
    }


def _without_wrappers(all_folders: list[Folders], splits: list[str]) -> list[Folders]:
    """Drop each outer folder that holds all of a split, and has only folders in it.

    A split's only class is not a wrapper. It is known by having a good class's name, or by being
    one of several classes in another split.
    """
    by_split = defaultdict(list)
    for split, folders in zip(splits, all_folders, strict=True):
        by_split[split].append(folders)

    # The folders that all of a split's files share end where its classes begin.
    shared_folders = {}
    classes: set[str] = set()
    for split, split_folders in by_split.items():
        shared_folders[split] = _common_prefix([folders[:-1] for folders in split_folders])
        next_level = len(shared_folders[split])
        names = {_name_at(folders, next_level) for folders in split_folders}
        if len(names) > 1:
            classes.update(names)

    def is_wrapper(name: str) -> bool:
        is_class_elsewhere = len(by_split) > 1 and name in classes
        return not GOOD_CLASS.fullmatch(name) and not is_class_elsewhere

    wrappers = {split: list(takewhile(is_wrapper, shared_folders[split])) for split in by_split}
    return [
        folders[len(wrappers[split]) :] for split, folders in zip(splits, all_folders, strict=True)
    ]


def _common_prefix(all_folders: list[Folders]) -> Folders:
    prefix = []
    for level in range(min(map(len, all_folders))):
        names = {folders[level] for folders in all_folders}
        if len(names) > 1:
            break
        prefix.append(names.pop())
    return prefix


def _group_level(all_folders: list[Folders]) -> int:
    """Return the level that looks most like groups, or one too deep for any file if none does.

    A level that varies is preferred, then one named as groups are, then one with numbers, and
    then the outermost.
    """
    depth = max(map(len, all_folders))
    sort_keys = {}
    for level in range(depth):
        names = {_name_at(folders, level) for folders in all_folders}
        varies = len(names) > 1
        is_numbered = any(map(_has_digit, names))
        if varies or is_numbered:
            rank = min(map(naming.rank_as_group, names))
            sort_keys[level] = not varies, rank, not is_numbered
    return min(sort_keys, key=lambda level: sort_keys[level], default=depth)
