"""Scores as rows of text, for the terminal and the report alike."""

from hybridnet_cli.evaluation.results import Scores

CLASS_COLUMNS = ["class", "images", "precision", "recall"]


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def headline(scores: Scores) -> dict[str, str]:
    if "auc" in scores:
        return {
            "images": f"{scores['count']:,} of {scores['class_count']:,} classes",
            "pairs": f"{scores['pairs']:,}, of which {scores['matching_pairs']:,} match",
            "AUC": f"{scores['auc']:.4f}",
            "equal error rate": f"{scores['equal_error_rate']:.2%}, at a cosine of "
            f"{scores['threshold']:.4f}",
        }
    if not scores["count"]:
        return {"accuracy": "not measured: every image was trained on", "model": scores["model"]}
    accuracy = percent(scores["accuracy"])
    if scores.get("deviation") is not None:
        trials = len(scores["trials"])
        accuracy += f" ± {percent(scores['deviation'])} (mean and deviation of {trials} trials)"
    else:
        accuracy += " (95% interval {} to {})".format(*map(percent, scores["accuracy_interval"]))
    lines = {"images": f"{scores['count']:,}", "accuracy": accuracy}
    lines["error"] = percent(scores["error"])
    lines["balanced accuracy"] = percent(scores["balanced_accuracy"])
    for k, share in scores.get("top_k", {}).items():
        if 1 < int(k) < len(scores["classes"]) - len(scores["unknown_classes"]):
            lines[f"top-{k} accuracy"] = percent(share)
    return lines | ({"model": scores["model"]} if "model" in scores else {})


def class_rows(scores: Scores) -> list[list[str]]:
    return [
        [each["label"], str(each["count"]), percent(each["precision"]), percent(each["recall"])]
        for each in scores["per_class"]
    ]
