"""Writing commands that the user can paste into this system's shell."""

import os
import re
import shlex
from collections.abc import Iterable

from hybridnet_cli.runtime.paths import with_slashes

PLAIN_ON_WINDOWS = re.compile(r"[\w+=:./\\-]+")
# Between double quotes, either Command Prompt or PowerShell still acts on these.
ACTIVE_IN_DOUBLE_QUOTES = re.compile(r'["“”„$%!`]|\\$')
POWERSHELL_SINGLE_QUOTE = re.compile("['‘’‚‛]")


def shell_word(word: object) -> str:
    """Write text or a path as one argument of a command, with quotes if it needs them."""
    text = with_slashes(word) if isinstance(word, os.PathLike) else str(word)
    return windows_word(text) if os.name == "nt" else shlex.quote(text)


def shell_command(words: Iterable[object]) -> str:
    """Write a command from its words."""
    return " ".join(map(shell_word, words))


def windows_word(text: str) -> str:
    """Quote text for both of Windows' shells, or for PowerShell where no form suits both."""
    if PLAIN_ON_WINDOWS.fullmatch(text):
        return text
    if not ACTIVE_IN_DOUBLE_QUOTES.search(text):
        return f'"{text}"'
    doubled = POWERSHELL_SINGLE_QUOTE.sub(r"\g<0>\g<0>", text)
    return f"'{doubled}'"
