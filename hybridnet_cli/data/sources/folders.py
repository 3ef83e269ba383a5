"""These sources read folders of images, and zips of such folders."""

import os
from collections.abc import Iterator
from pathlib import Path

from hybridnet_cli.data.groups import Columns
from hybridnet_cli.data.listing import FileOpener, images_among, is_hidden, open_binary
from hybridnet_cli.data.naming import as_text
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.extras import find_extras
from hybridnet_cli.data.sources.files import FileSource
from hybridnet_cli.data.sources.levels import FolderLevels
from hybridnet_cli.data.sources.side_tables import use_side_tables
from hybridnet_cli.data.sources.zips import Archive
from hybridnet_cli.data.tables.names import label_array, natural_key
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.progress import some_of


def open_folder(path: Path, request: Request) -> FileSource:
    """Open the images in a folder and in all of its subfolders."""
    paths = [os.path.join(path, name) for name in _walk(str(path))]
    return _open_tree(path, paths, open_binary, request)


def open_zip(path: Path, request: Request) -> FileSource:
    """Open a zip as if it were the folder that it holds."""
    archive = Archive(path, request.settings.max_pixels)
    return _open_tree(path, list(archive.members), archive.open, request)


def _walk(folder: str, prefix: str = "", ancestors: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the relative paths of the files below a folder. Links are followed, but not loops."""
    real_path = os.path.realpath(folder)
    if real_path in ancestors:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir():
                yield prefix + entry.name
            elif not is_hidden(entry.name):
                yield from _walk(entry.path, f"{prefix}{entry.name}/", (*ancestors, real_path))


def _open_tree(root: Path, paths: list[str], opener: FileOpener, request: Request) -> FileSource:
    """Open the images of the wanted split, with the classes and groups that their folders give."""
    settings = request.settings
    images = _list_examples(root, paths, opener, request)
    levels = FolderLevels(root, _relative_paths(root, images))
    indices = request.indices_of_split(root, levels.splits, images)
    class_level = levels.class_level(indices, settings.class_level, refuse_if_unclear=False)
    labels = levels.labels(indices, class_level)
    groups = label_array(levels.groups(indices, class_level))

    source = FileSource(str(root), [images[index] for index in indices], request, opener)
    source.labels = label_array(labels)
    source.splits = set(levels.splits) - {""}
    source.columns |= Columns({"folder": groups.copy})
    source.other_ids = [as_text(path) for path in set(images) - set(source.paths)]
    source.leaves_unlabelled = all(levels.folders[index] for index in indices)

    roles = ["split"] if source.splits else []
    if groups.any():
        roles += ["class", "group"] if class_level == 0 else ["group", "class"]
    elif any(labels):
        roles.append("class")
    source.reading = "/".join(roles)

    if settings.labels:
        return source
    has_table_labels = use_side_tables(source, sorted(paths), request)
    if request.wants_labels and not has_table_labels:
        # The folders give the labels after all, so any doubt about their levels is an error.
        levels.class_level(indices, settings.class_level, refuse_if_unclear=True)
    return source


def _list_examples(root: Path, paths: list[str], opener: FileOpener, request: Request) -> list[str]:
    """Return the paths of the images in natural order, without masks and second copies."""
    prefix = os.path.join(root, "")
    images = images_among(root, paths, opener)
    images.sort(key=lambda path: natural_key(path.removeprefix(prefix)))
    if not images:
        message = f"{root}: there are no images in it"
        files = sorted(path for path in paths if not is_hidden(os.path.basename(path)))
        if files:
            message += f"; if a file holds them, give that file: it has {some_of(files, 8)}"
        raise HybridNetError(message)

    all_images = FileSource(str(root), images, request, opener)
    extras = find_extras(all_images, _relative_paths(root, images))
    return [path for index, path in enumerate(images) if index not in extras]


def _relative_paths(root: Path, paths: list[str]) -> list[str]:
    prefix = os.path.join(root, "")
    return [path.removeprefix(prefix) for path in paths]


def labels_from_folders(paths: list[str]) -> list[str]:
    """Return the label that each file would get in a folder that held only these files."""
    levels = FolderLevels("", [path.lstrip("/") for path in paths])
    indices = range(len(paths))
    class_level = levels.class_level(indices, requested=None, refuse_if_unclear=False)
    return levels.labels(indices, class_level)
