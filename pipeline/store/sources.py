"""Source text never leaves the store, as it may hold keys. A digest goes in its place.

Where a store meets the text behind a digest again, it puts the text back. So one file never has two forms in a store,
which would look like an edit.
"""

from pipeline.results import Software
from pipeline.store.database import Database, jsonb

_DIGEST_PREFIX = "sha256:"  # the column `software.lacks_text` looks for it too
_DIGEST = f"'{_DIGEST_PREFIX}' || encode(sha256(convert_to(content, 'UTF8')), 'hex')"
_IS_DIGEST = f"starts_with(content, '{_DIGEST_PREFIX}')"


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
            WHERE lacks_text GROUP BY software.id)
        UPDATE software SET document = jsonb_set(document, '{{sources}}', (document -> 'sources') || texts)
        FROM restored WHERE restored.id = software.id
        """,
        known=jsonb(known),
    )
