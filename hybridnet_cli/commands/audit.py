"""audit: the labels and images that are worth a second look."""

from typing import NamedTuple, Unpack, get_args

from hybridnet_cli.commands.job import started
from hybridnet_cli.commands.labelling import cached_embeddings, claim_page, open_hashed, write_page
from hybridnet_cli.data.near_duplicates import compare_neighbours
from hybridnet_cli.data.opening import path_list
from hybridnet_cli.labelling import findings
from hybridnet_cli.labelling.table import Card
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.settings.fields import Paths
from hybridnet_cli.settings.keywords import AuditKeywords

ISSUES = get_args(findings.Issue)
MAX_SHOWN = 600  # of each issue, on the page


class Finding(NamedTuple):
    """Something that may be wrong with an image. Within an issue, a higher score is worse."""

    id: str
    issue: findings.Issue
    score: float
    detail: str


def audit(images: Paths, **settings: Unpack[AuditKeywords]) -> list[Finding]:
    """List likely wrong labels, near-duplicates and outliers: by issue, and the worst first."""
    with started("audit", settings) as job:
        paths = path_list(images)
        page = claim_page(job, paths)
        reader = job.reader
        if "on_error" not in job.values:
            reader = reader.with_settings(on_error="skip")
        readable = open_hashed(reader, paths)

        matches = compare_neighbours(readable)
        grouped = readable
        if not reader.settings.ignores_groups:
            grouped = findings.with_retakes_grouped(readable, matches)
        embeddings = cached_embeddings(job, grouped, use_labels=True)
        suspects = [
            *findings.doubtful_labels(grouped, embeddings, job.seed),
            *findings.duplicates(readable, matches),
            *findings.outliers(readable, embeddings, job.seed),
        ]
        suspects.sort(key=_worst_first)
        if page:
            write_page(job, page, paths, readable, _cards(suspects), len(suspects))

        ids = readable.ids()
        result = [
            Finding(ids[suspect.image_index], suspect.issue, suspect.score, suspect.detail)
            for suspect in suspects
        ]
        for name, cause in readable.skipped.items():
            result.append(Finding(name, "outlier", findings.UNREADABLE_SCORE, cause))
        issues = [finding.issue for finding in result]
        counts = ", ".join(f"{issue} {issues.count(issue):,}" for issue in ISSUES)
        log.info(f"{readable.name}: findings among {len(ids):,} images: {counts}")
        return sorted(result, key=_worst_first)


def _cards(suspects: list[findings.Suspect]) -> list[Card]:
    cards = []
    for issue in ISSUES:
        of_issue = [suspect for suspect in suspects if suspect.issue == issue]
        for suspect in of_issue[:MAX_SHOWN]:
            cards.append(
                Card(suspect.image_index, suspect.detail, suspect.likelier_class, suspect.twin)
            )
    return cards


def _worst_first(finding: Finding | findings.Suspect) -> tuple[int, float]:
    return ISSUES.index(finding.issue), -finding.score
