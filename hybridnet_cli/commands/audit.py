"""audit: the labels and images that are worth a second look."""

from itertools import chain
from typing import NamedTuple, Unpack, get_args

from hybridnet_cli.data.lookalikes import compare_neighbours
from hybridnet_cli.data.opening import path_list
from hybridnet_cli.labelling import findings
from hybridnet_cli.labelling.inputs import open_labelled
from hybridnet_cli.labelling.survey import survey
from hybridnet_cli.pipeline.job import started
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.settings.keywords import AuditKeywords, Paths

ISSUES = get_args(findings.Issue)
MOST_SHOWN = 600  # of each issue, on the page


class Finding(NamedTuple):
    """What `audit` holds against an image. Within an issue, a higher score is worse."""

    id: str
    issue: findings.Issue
    score: float
    detail: str


def audit(images: Paths, **settings: Unpack[AuditKeywords]) -> list[Finding]:
    """List likely wrong labels, look-alikes and outliers: by issue, and the worst first."""
    with started("audit", settings) as job:
        paths = path_list(images)
        if "report" in job.given:
            from hybridnet_cli.labelling.page import Card, LabellingPage

            page = LabellingPage(job, "audit", paths)
        readable = open_labelled(job.with_defaults(on_error="skip"), paths)
        matches, ids = compare_neighbours(readable), readable.ids()
        grouped = findings.with_retakes_grouped(job, readable, matches)
        points = survey(job, grouped, use_labels=True)
        suspects = [
            *findings.doubtful_labels(grouped, points, job.seed),
            *findings.duplicates(readable, matches),
            *findings.outliers(readable, points, job.seed),
        ]
        suspects.sort(key=_worst_first)
        if "report" in job.given:
            by_issue = ([s for s in suspects if s.issue == issue][:MOST_SHOWN] for issue in ISSUES)
            cards = [Card(s.row, s.detail, s.likelier, s.twin) for s in chain(*by_issue)]
            page.write(paths, readable, cards, len(suspects))
        listed = [Finding(ids[s.row], s.issue, s.score, s.detail) for s in suspects]
        for name, cause in readable.skipped.items():
            listed.append(Finding(name, "outlier", findings.UNREADABLE, cause))
        counts = (f"{issue} {sum(f.issue == issue for f in listed):,}" for issue in ISSUES)
        log.info(f"{readable.name}: findings among {len(ids):,} images: {', '.join(counts)}")
        return sorted(listed, key=_worst_first)


def _worst_first(finding: Finding | findings.Suspect) -> tuple[int, float]:
    return ISSUES.index(finding.issue), -finding.score
