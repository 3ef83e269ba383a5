"""Users' names in figures."""


def shortened(name: str, longest: int = 24) -> str:
    """On one line, and without its middle if it is long."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    half = longest // 2
    return name if len(name) <= longest else f"{name[: half - 1]}…{name[-half:]}"


def literal(name: str) -> str:
    """For where matplotlib would read the text between two dollars as a formula."""
    return shortened(name).replace("$", r"\$")
