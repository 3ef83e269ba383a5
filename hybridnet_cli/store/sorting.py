"""Sorting copies of images into a folder for each class. No file is moved or overwritten."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.listing import reporting_damage
from hybridnet_cli.data.naming import first_and_count
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import log, progress
from hybridnet_cli.store.atomic import atomically

NO_LABEL_FOLDER = "_no_label"
# A folder's name cannot have these on some system, or would be hidden by them.
UNSAFE_IN_NAME = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$')
WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com[1-9]|lpt[1-9])(\..*)?", re.IGNORECASE)
MAX_NAME_BYTES = 200  # File systems allow 255, and a number may have to be added.


def require_sortable(images: Dataset | None, folder: Path) -> Dataset:
    """Refuse images that have no files of their own, and a destination that is no folder."""
    if images is None or not all(source.has_file_names for source in images.sources):
        raise HybridNetError(
            "--sort-into copies image files, and these images are in arrays or a feature store; "
            "save a table with --out instead"
        )
    if folder.exists() and not folder.is_dir():
        raise HybridNetError(f"{folder}: this is a file; give --sort-into the name of a folder")
    return images


def sort_into(folder: Path, images: Dataset, labels: Sequence[str], classes: Sequence[str]) -> None:
    """Copy each image to the subfolder of its label. A copy that is there already is left alone."""
    subfolders = _subfolder_names(classes)
    own_copies = os.path.join(os.path.realpath(folder), "")
    labelled_files = [
        (file, label)
        for index, label in enumerate(labels)
        for file in images.files(index)
        if not os.path.realpath(file.path).startswith(own_copies)
    ]
    if not labelled_files:
        raise HybridNetError(
            f"{folder}: the images are in it already; sort them into another folder"
        )

    names = _file_names([file.path for file, _ in labelled_files])
    older_subfolders = [folder / name for name in subfolders.values() if (folder / name).is_dir()]
    outdated_copies = []
    with progress("copying", len(names), "files") as advance:
        for (file, label), name in zip(labelled_files, names, strict=True):
            with reporting_damage(file.path), file.opener(file.path) as opened:
                content = opened.read()
            target = folder / subfolders[label] / name
            elsewhere = [other / name for other in older_subfolders if other != target.parent]
            outdated_copies += [str(path) for path in elsewhere if _has_content(path, content)]
            _write_copy(content, target)
            advance()
    if outdated_copies:
        note(
            f"{folder}: an earlier sorting left copies of these images in other classes: "
            f"{first_and_count(outdated_copies)}. Sort into a new folder to have each image once"
        )
    log.info(f"sorted copies of {len(names):,} files into {folder}")


def _subfolder_names(classes: Iterable[str]) -> dict[str, str]:
    """Give each class, and the blank label, a folder name that is valid on any system."""
    names = {"": NO_LABEL_FOLDER}
    taken = {NO_LABEL_FOLDER}
    # A class whose own name is valid gets that name, whatever the others turn into.
    for label in sorted(classes, key=lambda label: _valid_name(label) != label):
        numbered = (_numbered(_valid_name(label), number) for number in count(1))
        names[label] = next(name for name in numbered if name.casefold() not in taken)
        taken.add(names[label].casefold())
    return names


def _valid_name(label: str) -> str:
    shortened = label.encode()[:MAX_NAME_BYTES].decode(errors="ignore")
    name = UNSAFE_IN_NAME.sub("_", shortened)
    return f"_{name}" if WINDOWS_DEVICE.fullmatch(name) else name


def _numbered(name: str, number: int) -> str:
    return name if number == 1 else f"{name} ({number})"


def _file_names(paths: list[str]) -> list[str]:
    """Return each file's name. Files that share a name get that of their folder in front."""
    sharing = Counter(os.path.basename(path).casefold() for path in set(paths))
    names = []
    for path in map(Path, paths):
        is_shared = sharing[path.name.casefold()] > 1
        names.append(f"{path.absolute().parent.name}_{path.name}" if is_shared else path.name)
    return names


def _write_copy(content: bytes, target: Path) -> None:
    """Write a file's content to the target, or to a numbered name if another file has that one."""
    for number in count(1):
        path = target.with_stem(_numbered(target.stem, number))
        if _has_content(path, content):
            return
        if not os.path.lexists(path):
            break
    with atomically(path, durable=False) as draft:
        draft.write_bytes(content)
        path.touch(exist_ok=False)  # This fails if another job has taken the name meanwhile.


def _has_content(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
