"""The outbox. A message is written with the event that it tells of, and delivered later."""

from collections.abc import Iterator

from pipeline.store.database import Database, Row


def post(db: Database, key: str, kind: str, title: str, body: str, quietly: bool = False) -> bool:
    """Whether this event is new. One posted quietly goes to nobody."""
    return bool(db.insert("message", [{"key": key, "kind": kind, "title": title, "body": body, "addressed": quietly}]))


def address(db: Database, targets: list[str]) -> None:
    """New messages go to today's targets, so a target added later is not sent the past."""
    db.execute(
        """
        WITH new AS (UPDATE message SET addressed = true WHERE NOT addressed RETURNING key)
        INSERT INTO delivery (message, target) SELECT key, unnest(%(targets)s::text[]) FROM new ON CONFLICT DO NOTHING
        """,
        targets=targets,
    )


def undelivered(db: Database, target: str) -> Iterator[Row]:
    """Oldest first. Each counts as delivered once the caller asks for the next."""
    for message in db.rows(
        "SELECT message.* FROM delivery JOIN message ON key = delivery.message"
        " WHERE target = %(target)s AND sent_at IS NULL ORDER BY created_at",
        target=target,
    ):
        yield message
        db.execute(
            "UPDATE delivery SET sent_at = now() WHERE (message, target) = (%(key)s, %(target)s)",
            key=message["key"],
            target=target,
        )
