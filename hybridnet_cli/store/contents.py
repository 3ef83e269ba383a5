"""What one of our files holds."""

from pathlib import Path
from typing import Any, TypedDict

from hybridnet_cli.store import files


class FileInfo(TypedDict, total=False):
    """What `info` returns. The keys from `extractor` on are there where they apply."""

    kind: str
    format_version: int
    fingerprint: str
    parents: dict[str, str]
    settings: dict[str, Any]
    extractor: dict[str, Any]
    head: dict[str, Any]
    count: int
    features: int
    skipped: int
    classes: list[str]
    verified: bool


def contents_of(path: Path) -> FileInfo:
    with files.open_file(path) as opened, files.reporting_damage(path):
        header = files.read_header(opened)
        facts: FileInfo = {
            "kind": header.kind,
            "format_version": files.version_of(opened),
            "fingerprint": header.fingerprint,
            "parents": header.parents,
            "settings": header.settings,
        }
        for group in ("extractor", "head"):
            if group in opened:
                facts[group] = files.read_settings(opened, group)
        if "ids" in opened:
            facts["count"] = len(opened["ids"])
        if "features" in opened:
            facts["features"] = opened["features"].shape[1]
            facts["skipped"] = len(opened.get("skipped/ids", ()))
        if "classes" in opened:
            facts["classes"] = files.read_strings(opened, "classes")
        return facts
