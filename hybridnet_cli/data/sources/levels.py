"""What each level of folders is: a mere wrapper, the split, the class or the group."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

from hybridnet_cli.data import naming
from hybridnet_cli.data.naming import GOOD_CLASS, NO_LABEL, names_group, split_named
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.progress import some_of

Folders = list[str]  # those that one file lies in, from the outermost
RECURRING = 1.5  # A level's names recur if each lies in so many folders of the level above.


class Levels:
    """The split, class and group of each file, by the folders in its path."""

    def __init__(self, name: object, paths: Sequence[str]) -> None:
        self.name = name
        nested = _without_doubles([path.split("/")[:-1] for path in paths])
        self.splits = _take_splits(nested)
        self.folders = _without_wrappers(nested, self.splits)

    def class_level(self, rows: Sequence[int], given: int | None, must_be_sure: bool) -> int:
        """The level of the classes, from 0: the first, unless a few names recur further down."""
        folders = [self.folders[row] for row in rows if self.folders[row]]
        depth = max(map(len, folders), default=1)
        if given and given > depth:
            raise HybridNetError(
                f"{self.name}: --class-level {given} is too deep: not counting splits and folders "
                f"that only wrap others, it has {depth}"
            )
        if given:
            return given - 1
        for level in range(1, depth):
            deep = [path for path in folders if len(path) > level]
            outer, inner = {path[0] for path in deep}, {path[level] for path in deep}
            recur = len({(path[0], path[level]) for path in deep}) >= RECURRING * len(inner) > 2
            if not recur or 2 * len(deep) <= len(folders) or any(map(GOOD_CLASS.fullmatch, outer)):
                continue
            numbered = all(map(_has_digit, outer))
            named_groups = numbered and all(map(names_group, outer))
            if are_identifiers(inner) and (not named_groups or all(map(names_group, inner))):
                continue
            sure = named_groups or (numbered and any(map(GOOD_CLASS.fullmatch, inner)))
            if sure and not are_identifiers(inner):
                return level
            if must_be_sure:
                raise HybridNetError(
                    f"{self.name}: the classes could be the folders {some_of(sorted(outer))}, or "
                    f"their subfolders {some_of(sorted(inner))}; give --class-level 1 for the "
                    f"first, or --class-level {level + 1} for the second"
                )
        return 0

    def labels(self, rows: Sequence[int], level: int) -> list[str]:
        """A folder such as `no_label` gives none."""
        names = (_name_at(self.folders[row], level) for row in rows)
        return ["" if NO_LABEL.fullmatch(name) else name for name in names]

    def groups(self, rows: Sequence[int], class_level: int) -> list[str]:
        """In each class, the other level that looks most like patients, parts or recordings."""
        labels, by_class = self.labels(rows, class_level), defaultdict(list)
        nested = (self.folders[row] for row in rows)
        others = [folders[:class_level] + folders[class_level + 1 :] for folders in nested]
        for label, folders in zip(labels, others, strict=True):
            by_class[label].append(folders)
        levels = {label: _group_level(folders) for label, folders in by_class.items()}
        return [_name_at(f, levels[label]) for label, f in zip(labels, others, strict=True)]


def _name_at(folders: Folders, level: int) -> str:
    return folders[level] if level < len(folders) else ""


def _without_doubles(nested: list[Folders]) -> list[Folders]:
    """An archive is often unpacked into a folder of its own name, which holds nothing else."""
    children = defaultdict(set)
    for folders in set(map(tuple, nested)):
        for level, name in enumerate((*folders, "")):
            children[folders[:level]].add(name)
    return [
        [name for n, name in enumerate(folders) if children[tuple(folders[: n + 1])] != {name}]
        for folders in nested
    ]


def _take_splits(nested: list[Folders]) -> list[str]:
    """Each file's split, or the empty string. Its folder is taken out of `nested`."""
    for level in range(max(map(len, nested), default=0)):
        names = [_name_at(folders, level) for folders in nested]
        families, siblings, others = _split_families(set(names)), set(names), ""
        if not families:  # A test folder may lie among the classes, and have them in it again.
            pairs = {tuple(folders[level : level + 2]) for folders in nested}
            inner = {pair[0] for pair in pairs if len(set(pair)) == 2 and pair[1] in siblings}
            families = {name: "" for name in inner if split_named(name) in ("val", "test")}
            others = "train"
        most_files = 2 * sum(name in families for name in names) > len(names)
        if families and (level == 0 or others or most_files):
            several = len(set(families.values())) > 1  # as `cats_train` and `dogs_train`
            for folders, name in zip(nested, names, strict=True):
                if name in families:
                    folders[level : level + 1] = [families[name]] if several else []
            splits = {name: split_named(name) or "" for name in families}
            return [splits.get(name, others) for name in names]
    return [""] * len(nested)


def _split_families(folders: set[str]) -> dict[str, str]:
    """The folders whose names differ in nothing but their split, each with the rest of its name.

    Alone, `train` is a class like any other, and so is `bullet_train` beside `test_tube`.
    """
    rests = {folder: naming.without_split(folder) for folder in folders if split_named(folder)}
    splits = defaultdict(set)
    for folder, rest in rests.items():
        splits[rest].add(split_named(folder))
    return {folder: rest for folder, rest in rests.items() if {"train"} < splits[rest]}


def _without_wrappers(nested: list[Folders], splits: list[str]) -> list[Folders]:
    """Drop each outer folder that holds all of a split, and has only folders in it.

    A split's only class is no wrapper: it has a good class's name, or is one of several elsewhere.
    """
    by_split = defaultdict(list)
    for split, folders in zip(splits, nested, strict=True):
        by_split[split].append(folders)
    # All that a split's paths share ends where its folders branch.
    shared = {split: _shared_start([f[:-1] for f in paths]) for split, paths in by_split.items()}
    classes = set[str]()
    for split, paths in by_split.items():
        names = {_name_at(path, len(shared[split])) for path in paths}
        classes.update(names if len(names) > 1 else ())

    def is_wrapper(name: str) -> bool:
        return not GOOD_CLASS.fullmatch(name) and (len(shared) == 1 or name not in classes)

    skipped = {split: len(list(takewhile(is_wrapper, names))) for split, names in shared.items()}
    return [folders[skipped[split] :] for split, folders in zip(splits, nested, strict=True)]


def _shared_start(nested: list[Folders]) -> Folders:
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*nested, strict=False))
    return [names[0] for names in levels]


def _group_level(nested: list[Folders]) -> int:
    """A level that varies comes first, then one named as groups are, then the outermost."""
    merits = []
    for level in range(depth := max(map(len, nested))):
        names = {_name_at(folders, level) for folders in nested}
        numbered = any(map(_has_digit, names))
        if len(names) > 1 or numbered:
            rank = min(map(naming.rank_as_group, names))
            merits.append((len(names) == 1, rank, not numbered, level))
    return min(merits)[-1] if merits else depth  # No file has a folder so deep.


def _has_digit(name: str) -> bool:
    return any(map(str.isdigit, name))


def are_identifiers(names: set[str]) -> bool:
    """Whether names differ only in a number, as `day3` and `day4`. `grade2` may be a class."""
    numbered_class = re.compile(r"((class|grade|label|stage|type)[-_ ]?)?[0-9]{1,2}", re.IGNORECASE)
    patterns = {re.sub("[0-9]+", "0", name) for name in names}
    return len(patterns) == 1 and not any(map(numbered_class.fullmatch, names))
