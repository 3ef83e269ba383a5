"""Results as text: JSON for programs, aligned tables for people."""

import json
from typing import Any

WIDEST_MATRIX = 20


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result))


def print_facts(facts: dict[str, Any], indent: str = "") -> None:
    for name, value in facts.items():
        if isinstance(value, dict):
            print(f"{indent}{name}:")
            print_facts(value, indent + "  ")
        else:
            shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            print(f"{indent}{name}: {shown}")


def print_scores(scores: dict[str, Any]) -> None:
    """The confusion matrix and the classes first, so that the headline is the last thing seen."""
    names = [_printable(name) for name in scores["classes"]]
    header = ["class", "images", "precision", "recall"]
    rows = [
        [name, str(each["count"]), _percent(each["precision"]), _percent(each["recall"])]
        for name, each in zip(names, scores["per_class"], strict=True)
    ]
    for k, (row, counts) in enumerate(zip(rows, scores["confusion"], strict=True)):
        if len(names) <= WIDEST_MATRIX:
            row[0] = f"{k + 1:>2} {row[0]}"
            row += [str(count or ".") for count in counts]
        else:
            count, other = max((n, j) for j, n in enumerate(counts) if j != k)
            row.append(f"{names[other]} ({count})" if count else "")
    matrix = ["as 1", *map(str, range(2, len(names) + 1))]
    _print_aligned([header + (matrix if len(names) <= WIDEST_MATRIX else ["taken for"]), *rows])
    print()
    print_headline(scores)


def print_headline(scores: dict[str, Any]) -> None:
    accuracy = _percent(scores["accuracy"])
    if scores.get("deviation") is not None:
        trials = len(scores["trials"])
        accuracy += f" ± {_percent(scores['deviation'])} (mean and deviation of {trials} trials)"
    else:
        accuracy += " (95% interval {} to {})".format(*map(_percent, scores["accuracy_interval"]))
    lines = {"images": f"{scores['count']:,}", "accuracy": accuracy}
    lines["error"] = _percent(scores["error"])
    lines["balanced accuracy"] = _percent(scores["balanced_accuracy"])
    for k, share in scores.get("top_k", {}).items():
        if 1 < int(k) < len(scores["classes"]):
            lines[f"top-{k} accuracy"] = _percent(share)
    if "model" in scores:
        lines["model"] = scores["model"]
    for name, value in lines.items():
        print(f"{name:<19}{value}")


def _print_aligned(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        print("  ".join([first.ljust(widths[0]), *cells]).rstrip())


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)
