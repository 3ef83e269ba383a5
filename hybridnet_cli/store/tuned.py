"""The TOML file of a search. Its comments give the reasons, and a fingerprint of the inputs."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hybridnet_cli.store.atomic import write_bytes

TITLE = "# Settings that hybridnet chose. Every command takes this file with --config."


def write_tuned(
    path: Path, fingerprint: str, settings: Mapping[str, Any], reasons: Sequence[str]
) -> str:
    """Write the file, and return its text."""
    lines = [TITLE, f"# inputs: {fingerprint}", *(f"# - {reason}" for reason in reasons), ""]
    lines += [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
    text = "\n".join(lines) + "\n"
    write_bytes(path, [text.encode()])
    return text


def read_remarks(text: str) -> tuple[str | None, list[str]]:
    """The fingerprint, or None if no search wrote this file, and the reasons."""
    found = re.search("^# inputs: ([0-9a-f]{32})$", text, re.MULTILINE)
    return found[1] if found else None, re.findall("^# - (.*)$", text, re.MULTILINE)
