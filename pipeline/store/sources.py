"""The source text that results of the first release hold, until a night turns it into a snapshot.

It never leaves the store meanwhile, as it may hold keys. A digest goes in its place.
"""

from typing import NamedTuple

from pipeline.results import Software
from pipeline.store.database import Database, jsonb

_DIGEST_PREFIX = "sha256:"  # the column `software.has_text` looks for it too
_DIGEST = f"'{_DIGEST_PREFIX}' || encode(sha256(convert_to(content, 'UTF8')), 'hex')"
_IS_DIGEST = f"starts_with(content, '{_DIGEST_PREFIX}')"


class OldSoftware(NamedTuple):
    id: str
    case_name: str | None  # of the latest result that ran it
    suite: str | None  # the one that has that case, if any does


def holding_text(db: Database) -> list[OldSoftware]:
    return db.records(
        OldSoftware,
        """
        SELECT DISTINCT ON (software.id) software.id, result.case_name, tracked.suite
        FROM software
        LEFT JOIN result ON result.software = software.id
        LEFT JOIN tracked ON (tracked.case_name, tracked.executor) = (result.case_name, result.executor) AND NOT dropped
        WHERE has_text ORDER BY software.id, result.started_at DESC
        """,
    )


def software(db: Database, id: str) -> Software:
    return Software.model_validate(db.column("SELECT document FROM software WHERE id = %(id)s", id=id)[0])


def replace_text(db: Database, id: str, converted: Software | None) -> None:
    """Store the converted record under the old id, or with None leave only digests. The files' hashes are kept."""
    document = "%(document)s" if converted else without_text("document", "{sources}")
    db.execute(
        f"UPDATE software SET file_hashes = file_hashes(document -> 'sources'), document = {document}"
        " WHERE id = %(id)s",
        id=id,
        document=jsonb(converted),
    )


def without_text(document: str, path: str) -> str:
    """SQL for a document in which the source files at `path`, such as '{sources}', are digests."""
    return f"""jsonb_set({document}, '{path}', (
        SELECT coalesce(jsonb_object_agg(name, CASE WHEN {_IS_DIGEST} THEN content ELSE {_DIGEST} END), '{{}}')
        FROM jsonb_each_text({document} #> '{path}') source (name, content)), false)"""


def lacks_text(software: Software) -> bool:
    """Whether it came from an export, and cannot be run again since some file is known only by its digest."""
    return any(content.startswith(_DIGEST_PREFIX) for content in software.sources.values())
