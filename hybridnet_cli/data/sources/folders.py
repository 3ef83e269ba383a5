"""These sources read folders of images, and archives of such folders."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.groups import Columns, with_folders_as_groups
from hybridnet_cli.data.listing import (
    FileOpener,
    images_among,
    is_hidden,
    open_binary,
    reporting_damage,
    walk,
)
from hybridnet_cli.data.naming import ARCHIVE_SUFFIXES, as_text
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.archives import Archive
from hybridnet_cli.data.sources.base import Source
from hybridnet_cli.data.sources.channels import ImageFiles
from hybridnet_cli.data.sources.extras import find_extras
from hybridnet_cli.data.sources.files import FileSource
from hybridnet_cli.data.sources.levels import FolderLevels
from hybridnet_cli.data.sources.parquet import holds_images, open_parquet_files
from hybridnet_cli.data.sources.side_tables import SideTables
from hybridnet_cli.data.sources.tars import TarArchive
from hybridnet_cli.data.sources.zips import ZipArchive
from hybridnet_cli.data.tables.columns import SPLIT_COLUMN
from hybridnet_cli.data.tables.names import label_array, natural_key
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.paths import join_path, with_slashes
from hybridnet_cli.runtime.progress import some_of
from hybridnet_cli.settings.general import WorkdirSettings

# A work folder of another name than the default is known by having two of these.
WORK_FILES = {"model.h5", "preds.h5", "filters.h5", "groups.h5", "tuned.toml"}
# Beside Parquet files that hold images, up to this many image files only illustrate them.
MAX_ILLUSTRATIONS = 20


class Tree(NamedTuple):
    """The files in a folder and its subfolders, or in a zip or a tar archive."""

    root: Path
    paths: list[str]  # in natural order, without hidden files and those of work folders
    opener: FileOpener

    @classmethod
    def of(cls, root: Path, request: Request) -> "Tree":
        """List the files."""
        opener: FileOpener = open_binary
        if root.is_dir():
            paths = [join_path(root, name) for name in walk(str(root))]
        else:
            with reporting_damage(root):
                archive = read_archive(root, request)
            paths = list(archive.members)
            opener = archive.open
        prefix = join_path(root, "")
        paths = [path for path in paths if not is_hidden(os.path.basename(path))]
        paths = _outside_work_folders(root, paths)
        paths.sort(key=lambda path: natural_key(path.removeprefix(prefix)))
        return cls(root, paths, opener)

    def examples(self, request: Request) -> list[str]:
        """Return the paths of the images, without masks, thumbnails and second copies."""
        images = images_among(self.root, self.paths, self.opener)
        if not images:
            return []
        all_images = FileSource(str(self.root), images, request, self.opener)
        extras = find_extras(all_images, _relative_paths(self.root, images))
        return [path for index, path in enumerate(images) if index not in extras]


def is_tree(path: Path) -> bool:
    """Tell whether a path is a folder or an archive."""
    return path.is_dir() or path.name.lower().endswith(ARCHIVE_SUFFIXES)


def read_archive(path: Path, request: Request) -> Archive:
    """List the files of an archive, of the kind that its suffix names."""
    if path not in request.archives:
        archive_class = ZipArchive if path.suffix.lower() == ".zip" else TarArchive
        request.archives[path] = archive_class(path, request.settings.max_pixels)
    return request.archives[path]


def open_tree(root: Path, request: Request) -> Source:
    """Open the images of the wanted split, with the labels that their folders or tables give."""
    settings = request.settings
    tree = Tree.of(root, request)
    _, paths, opener = tree
    examples = tree.examples(request)
    if len(examples) <= MAX_ILLUSTRATIONS:
        parquet_paths = [path for path in paths if path.lower().endswith(".parquet")]
        if parquet_paths and holds_images(parquet_paths[0], opener):
            return open_parquet_files(root, parquet_paths, opener, request)
    if not examples:
        raise _no_images_error(root, paths)

    files = ImageFiles(str(root), examples, request, opener)
    ids = list(map(as_text, files.paths))
    levels = FolderLevels(root, _relative_paths(root, map(files.place_of, files.paths)))
    tables = SideTables(paths, ids, np.array(levels.splits, object), opener, request)
    indices = request.indices_of_split(root, tables.splits.tolist(), ids)
    class_level = levels.class_level(indices, settings.class_level, refuse_if_unclear=False)
    labels = levels.labels(indices, class_level)
    groups = label_array(levels.groups(indices, class_level))

    source = files.source([files.paths[index] for index in indices])
    source.labels = label_array(labels)
    source.splits = set(tables.splits) - {""}
    source.columns |= Columns({"folder": groups.copy}) | tables.columns[np.array(indices)]
    if request.merges_splits and source.splits:
        source.columns |= Columns({SPLIT_COLUMN: tables.splits.copy})
    source.other_ids = np.delete(np.array(ids, object), indices).tolist()
    source.leaves_unlabelled = all(levels.folders[index] for index in indices)

    roles = ["split"] if any(levels.splits) else []
    if groups.any():
        roles += ["class", "group"] if class_level == 0 else ["group", "class"]
    elif any(labels):
        roles.append("class")
    source.reading = "/".join(roles)

    if settings.labels:
        return source
    all_labels = label_array(levels.labels(range(len(ids)), class_level))
    has_table_labels = tables.settle_labels(source, np.array(indices), all_labels)
    if has_table_labels:
        source.columns = with_folders_as_groups(
            source.columns, all_labels[indices], source.labels, settings
        )
    if request.wants_labels and not has_table_labels:
        # The folders give the labels after all, so any doubt about their levels is an error.
        levels.class_level(indices, settings.class_level, refuse_if_unclear=True)
    return source


def _outside_work_folders(root: Path, paths: list[str]) -> list[str]:
    """Leave out the files of any work folder within the root, such as the figures saved there."""
    counts = Counter(
        os.path.dirname(path) for path in paths if os.path.basename(path) in WORK_FILES
    )
    work_folders = {folder for folder, count in counts.items() if count > 1}

    def is_work_folder(folder: str) -> bool:
        has_default_name = os.path.basename(folder) == WorkdirSettings().workdir
        return folder != with_slashes(root) and (has_default_name or folder in work_folders)

    skipped = set(filter(is_work_folder, set(map(os.path.dirname, paths))))
    return [path for path in paths if os.path.dirname(path) not in skipped]


def _no_images_error(root: Path, paths: list[str]) -> HybridNetError:
    message = f"{root}: there are no images in it"
    if paths:
        message += f"; if a file holds them, give that file: it has {some_of(paths, 8)}"
    return HybridNetError(message)


def _relative_paths(root: Path, paths: Iterable[str]) -> list[str]:
    prefix = join_path(root, "")
    return [path.removeprefix(prefix) for path in paths]


def labels_from_folders(paths: list[str]) -> list[str]:
    """Return the label that each file would get in a folder that held only these files."""
    levels = FolderLevels("", [path.lstrip("/") for path in paths])
    indices = range(len(paths))
    class_level = levels.class_level(indices, requested=None, refuse_if_unclear=False)
    return levels.labels(indices, class_level)
