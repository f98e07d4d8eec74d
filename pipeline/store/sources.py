"""The source text that results of the first release hold, until a night turns it into a snapshot.

It never leaves the store meanwhile, as it may hold keys. A digest goes in its place.
Where a store meets the text behind a digest again, it puts the text back. So one file never has two forms in a store,
which would look like an edit.
"""

from typing import NamedTuple

from pipeline.results import Software
from pipeline.store.database import Database, jsonb

_DIGEST_PREFIX = "sha256:"  # the column `software.lacks_text` looks for it too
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


def restore_text(db: Database, known: list[Software] | None = None) -> None:
    """Put back the text of each digest that this software, or else any in the store, has the text for."""
    if not db.rows("SELECT FROM software WHERE lacks_text LIMIT 1"):
        return
    documents = "SELECT document FROM software" if known is None else "SELECT jsonb_array_elements(%(known)s::jsonb)"
    db.execute(
        f"""
        WITH known AS MATERIALIZED (
            SELECT {_DIGEST} AS digest, content FROM (
                SELECT DISTINCT content
                FROM ({documents}) given (document), jsonb_each_text(document -> 'sources') source (name, content)
                WHERE NOT {_IS_DIGEST}) texts),
        restored AS (
            SELECT software.id, jsonb_object_agg(name, known.content) AS texts
            FROM software, jsonb_each_text(document -> 'sources') source (name, digest) JOIN known USING (digest)
            WHERE lacks_text AND file_hashes IS NULL GROUP BY software.id)
        UPDATE software SET document = jsonb_set(document, '{{sources}}', (document -> 'sources') || texts)
        FROM restored WHERE restored.id = software.id
        """,
        known=jsonb(known),
    )
