"""These patterns find the channel in the name of a file that holds one channel of an image."""

import re
from collections.abc import Collection
from typing import NamedTuple

from hybridnet_cli.data.tables.names import natural_key

COLOURS = "red", "green", "blue"
STAIN = re.compile(
    r"dapi|hoechst|dna|[ey]?gfp|[ycrb]fp|mcherry|tdtomato|fitc|tritc|tx[-_ ]?red|texas[-_ ]?red"
    r"|cy[357]|(af|alexa[-_ ]?)?(405|488|555|561|568|594|640|647)(nm)?|actin|phalloidin|tubulin"
    r"|mito|nuclei|bf|brightfield|phase|dic|trans|red|green|blue|yellow",
    re.IGNORECASE,
)
# MetaXpress ends each file's name with an identifier of its own.
UNIQUE_ENDING = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$", re.IGNORECASE)
SEPARATORS = "-_. "

_IN_NAME = "(?=[^/]*$)"  # No folder follows, so that what comes next is the file's own name.
_AND_STAIN = rf"(?:[-_ ]?(?:{STAIN.pattern})(?![a-z]))?"
# Leica and Opera write `_ch00` and `-ch1sk1fk1fl1`.
NUMBERED_CHANNEL = re.compile(
    rf"[-_. ]?(?<![a-z])ch(?:an|annel)?[-_ ]?(?P<channel>\d\d?)(?!\d){_AND_STAIN}{_IN_NAME}",
    re.IGNORECASE,
)
# The last word is the channel. See `are_channels`.
LAST_WORD = re.compile(r"[-_. ](?P<channel>[a-z][a-z0-9]*|\d{3}(?:nm)?)$", re.IGNORECASE)
# Each pattern's group `channel` is the channel, and the whole match is what differs between the
# files of one image, but for any group `kept`. The first pattern that fits a set of files is used.
PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        NUMBERED_CHANNEL.pattern,
        # MetaXpress and MetaMorph write `_w1` and `_w1DAPI`.
        rf"[-_ ]w(?P<channel>\d)(?!\d)[^_/]*{_AND_STAIN}{_IN_NAME}",
        # IN Cell writes `(fld 1 wv UV - DAPI)`.
        r" wv (?P<channel>[^()/]+?)(?= z \d|\))",
        # Yokogawa writes `A02Z01C02`, and Cytation `_02_1_1_GFP_001`, each with two varying parts.
        r"A\d\d(?P<kept>Z\d+)C(?P<channel>\d\d)$",
        r"_\d\d(?P<kept>_\d+_\d+)_(?P<channel>[a-z][^_/]*)(?=_\d{3}$)",
        # Zeiss, Nikon and ImageJ write `_c1`, `xy01c1` and `C1-`. In `r1_c1`, it is a column.
        rf"(?<!r\d)(?<!r\d\d)(?<![-_. ])[-_. ]*(?<![a-z])c(?P<channel>\d{{1,3}})(?!\d)"
        rf"{_AND_STAIN}(?!.*(?<![a-z])c\d|.*/)",
        # Cellomics and EVOS write `f00d0`.
        r"(?<=f\d\d)d(?P<channel>\d)$",
        LAST_WORD.pattern,
        # A stain is named elsewhere, as in `DAPI_1`.
        rf"[-_. ]?(?<![a-z0-9])(?P<channel>{STAIN.pattern})(?![a-z0-9]){_IN_NAME}",
        # Each channel has a folder.
        rf"(?<![^/])(?:ch(?:annel)?[-_ ]?|w)(?P<channel>\d\d?)/{_IN_NAME}",
        rf"(?<![^/])(?!red|green|blue|yellow)(?P<channel>{STAIN.pattern})/{_IN_NAME}",
    )
]


class ChannelFile(NamedTuple):
    """The two parts of a file's path."""

    image: str  # the path without its channel and its suffix
    channel: str  # a number such as `1`, or a stain such as `dapi`


def split_channel(stem: str, pattern: re.Pattern[str]) -> ChannelFile | None:
    """Divide a path that has no suffix into its image and its channel, if the pattern fits it."""
    stem = UNIQUE_ENDING.sub("", stem).rstrip(SEPARATORS)
    match = pattern.search(stem)
    if not match:
        return None
    channel = match["channel"].lower()
    before = stem[: match.start()] + match.groupdict().get("kept", "")
    after = stem[match.end() :]
    if not before or before.endswith("/"):
        after = after.lstrip(SEPARATORS)
    return ChannelFile(before + after, str(int(channel)) if channel.isdigit() else channel)


def are_channels(channels: Collection[str], pattern: re.Pattern[str]) -> bool:
    """Return whether a pattern has found channels.

    Among last words, one must be a known stain. A colour counts only if all the others are known.
    """
    if pattern != LAST_WORD:
        return True
    stains = {channel for channel in channels if STAIN.fullmatch(channel)}
    return stains == set(channels) or not stains <= {*COLOURS, "yellow"}


def names_without_channel(stem: str) -> list[str]:
    """Return each name that a file's image could have, if the file is one of its channels."""
    names = []
    for pattern in PATTERNS:
        parts = split_channel(stem, pattern)
        if parts and are_channels([parts.channel], pattern):
            names.append(parts.image)
    return names


def without_plain_channel(stem: str) -> str:
    """Remove a channel from a name, if it leaves no doubt, as `ch1` and `dapi` do.

    `w1` could be a week, `c1` a camera, and `red` the colour of a part.
    """
    for pattern in PATTERNS:
        parts = split_channel(stem, pattern)
        if not parts:
            continue
        is_stain = STAIN.fullmatch(parts.channel) and parts.channel not in (*COLOURS, "yellow")
        if pattern == NUMBERED_CHANNEL or (is_stain and not parts.channel.isdigit()):
            return parts.image
    return stem


def in_channel_order(channels: Collection[str]) -> tuple[str, ...]:
    """Sort channels by name, except that red, green and blue come first and in that order."""
    others = sorted(set(channels) - set(COLOURS), key=natural_key)
    return *(colour for colour in COLOURS if colour in channels), *others
