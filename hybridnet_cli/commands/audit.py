"""audit: the labels and images that are worth a second look."""

from typing import TYPE_CHECKING, NamedTuple, Unpack, get_args

from hybridnet_cli.commands.embedding import cached_embeddings, claim_page, open_hashed, write_page
from hybridnet_cli.commands.job import started
from hybridnet_cli.data.near_duplicates import compare_neighbours
from hybridnet_cli.data.opening import path_list
from hybridnet_cli.labelling import findings
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.settings.fields import Paths
from hybridnet_cli.settings.keywords import AuditKeywords
from hybridnet_cli.settings.tasks import TaskSettings
from hybridnet_cli.tasks.choosing import choose_by_labels

if TYPE_CHECKING:  # It imports matplotlib, which is slow.
    from hybridnet_cli.report.listing import Entry

ISSUES = get_args(findings.Issue)
HEADINGS = {
    "label": "Labels that may be wrong",
    "duplicate": "Near-duplicates",
    "outlier": "Blank or unusual images",
}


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
        task, readable = choose_by_labels(open_hashed(reader, paths), TaskSettings())

        matches = compare_neighbours(readable)
        grouped = readable
        if not reader.settings.ignores_groups:
            grouped = findings.with_retakes_grouped(readable, matches)
        embeddings = cached_embeddings(job, grouped, task)
        suspects = [
            *findings.doubtful_labels(grouped, task, embeddings, job.seed),
            *findings.duplicates(readable, matches),
            *findings.outliers(readable, embeddings, job.seed),
        ]
        suspects.sort(key=_worst_first)
        if page:
            write_page(job, page, paths, readable, _sections(suspects))

        ids = readable.ids()
        result = [
            Finding(ids[suspect.image_index], suspect.issue, suspect.score, suspect.detail)
            for suspect in suspects
        ]
        for name, cause in readable.skipped.items():
            result.append(Finding(name, "outlier", findings.UNREADABLE_SCORE, cause))
        issues = [finding.issue for finding in result]
        counts = " ".join(f"{HEADINGS[issue]}: {issues.count(issue):,}." for issue in ISSUES)
        log.info(f"{readable.name}: checked {len(ids):,} images. {counts}")
        return sorted(result, key=_worst_first)


def _sections(suspects: list[findings.Suspect]) -> dict[str, list["Entry"]]:
    from hybridnet_cli.report.listing import Entry

    sections: dict[str, list[Entry]] = {heading: [] for heading in HEADINGS.values()}
    for suspect in suspects:
        entry = Entry(suspect.image_index, suspect.detail, suspect.twin)
        sections[HEADINGS[suspect.issue]].append(entry)
    return sections


def _worst_first(finding: Finding | findings.Suspect) -> tuple[int, float]:
    return ISSUES.index(finding.issue), -finding.score
