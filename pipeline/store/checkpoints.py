"""The detector states and standings as they were just before the last night, from which it can be judged again.

Whatever changes those in any other way than by a new night must `drop` the checkpoint.
"""

from pipeline.store.database import Database


def save(db: Database, run: str, series: list[int]) -> None:
    """Keep the present states of these series, and all standings, in place of any earlier checkpoint."""
    db.execute(
        """
        DELETE FROM checkpoint;
        INSERT INTO checkpoint (run, series, states, standings)
        SELECT %(run)s, coalesce(array_agg(id), '{}'), coalesce(array_agg(memory), '{}'),
               (SELECT coalesce(jsonb_agg(standing), '[]') FROM standing)
        FROM series WHERE id = ANY(%(series)s)
        """,
        run=run,
        series=series,
    )


def drop(db: Database) -> None:
    db.execute("DELETE FROM checkpoint")


def is_usable_for(db: Database, run: str) -> bool:
    """Whether the checkpoint is this run's, and only trials have started since. Those leave nothing to undo."""
    query = """
        SELECT FROM checkpoint JOIN run ON run.id = checkpoint.run
        WHERE run.id = %(run)s AND NOT EXISTS (
            SELECT FROM run later
            WHERE later.started_at >= run.started_at AND later.id <> run.id AND later.kind <> 'trial')"""
    return bool(db.rows(query, run=run))


def restore(db: Database) -> None:
    """Put the states and standings back as the checkpoint has them."""
    db.execute(
        """
        UPDATE series SET memory = kept.memory
        FROM checkpoint, unnest(checkpoint.series, checkpoint.states) kept (id, memory) WHERE series.id = kept.id;
        DELETE FROM standing;
        INSERT INTO standing SELECT kept.* FROM checkpoint, jsonb_populate_recordset(NULL::standing, standings) kept
        """
    )
