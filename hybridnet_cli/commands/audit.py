"""audit: the labels and images that are worth a second look."""

from typing import Literal, NamedTuple, Unpack

from hybridnet_cli.data.lookalikes import compare_neighbours
from hybridnet_cli.data.opening import path_list
from hybridnet_cli.labelling.findings import (
    UNREADABLE,
    doubtful_labels,
    duplicates,
    outliers,
    with_retakes_grouped,
)
from hybridnet_cli.labelling.inputs import open_labelled
from hybridnet_cli.labelling.survey import survey
from hybridnet_cli.pipeline.job import started
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.settings.keywords import AuditKeywords, Paths

ISSUES = "label", "duplicate", "outlier"
MOST_SHOWN = 600  # of each issue, on the page


class Finding(NamedTuple):
    """What `audit` holds against an image. Within an issue, a higher score is worse."""

    id: str
    issue: Literal["label", "duplicate", "outlier"]
    score: float
    detail: str


def audit(images: Paths, **settings: Unpack[AuditKeywords]) -> list[Finding]:
    """List likely wrong labels, look-alikes and outliers: by issue, and the worst first."""
    with started("audit", settings) as job:
        if "report" in job.given:
            from hybridnet_cli.labelling.page import LabellingPage, Shown

            page = LabellingPage(job, "audit", path_list(images))
        readable = open_labelled(job.with_defaults(on_error="skip"), path_list(images))
        matches, ids = compare_neighbours(readable), readable.ids()
        grouped = with_retakes_grouped(job, readable, matches)
        points = survey(job, grouped, use_labels=True)
        found = [
            *doubtful_labels(grouped, points, job.seed),
            *duplicates(readable, matches),
            *outliers(readable, points, job.seed),
        ]
        found.sort(key=lambda each: (ISSUES.index(each.issue), -each.score))
        if "report" in job.given:
            by_issue = ([each for each in found if each.issue == issue] for issue in ISSUES)
            shown = [Shown(each.row, *each[3:]) for own in by_issue for each in own[:MOST_SHOWN]]
            page.write(path_list(images), readable, shown, len(found))
        findings = [Finding(ids[each.row], *each[1:4]) for each in found]
        findings += [
            Finding(name, "outlier", UNREADABLE, why) for name, why in readable.skipped.items()
        ]
        counts = (f"{issue} {sum(each.issue == issue for each in findings):,}" for issue in ISSUES)
        log.info(f"{readable.name}: findings among {len(ids):,} images: {', '.join(counts)}")
        return sorted(findings, key=lambda each: (ISSUES.index(each.issue), -each.score))
