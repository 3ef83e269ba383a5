"""Labels that list any number of tags."""

import re
from collections.abc import Iterable

NO_TAG = "none"  # The image has been looked at, and has no tag.
SEPARATORS = re.compile(r"[;|]")
# Only with --task tags may these separate tags too, the first that is there.
LOOSE_SEPARATORS = re.compile(","), re.compile(r"\s")


def split_tags(label: str, separators: re.Pattern[str] = SEPARATORS) -> list[str]:
    """Return the tags that a label lists."""
    parts = (part.strip() for part in separators.split(label))
    return [part for part in parts if part and part.casefold() != NO_TAG]


def join_tags(tags: Iterable[str]) -> str:
    """Write tags in the one way in which labels spell them."""
    return ";".join(sorted(set(tags))) or NO_TAG


def as_tag_list(tags: Iterable[str]) -> str:
    """Write tags so that a single one is also known for a tag, and is never split further."""
    label = join_tags(tags)
    return label if ";" in label else f"{label};"


def separators_of(labels: Iterable[str]) -> re.Pattern[str]:
    """Return what separates the tags in a column of labels that are known to be tags."""
    text = "/".join(set(labels))
    return next(
        (pattern for pattern in (SEPARATORS, *LOOSE_SEPARATORS) if pattern.search(text)), SEPARATORS
    )


def are_tag_lists(labels: Iterable[str]) -> bool:
    """Tell whether labels plainly list tags.

    If all have the same number of parts, as `plant;rose` and `plant;tulip` do, they may be classes.
    """
    distinct = set(labels) - {""}
    if not any(map(SEPARATORS.search, distinct)):
        return False
    part_counts = {len(split_tags(label)) for label in distinct}
    return len(part_counts) > 1 or part_counts == {1}
