"""The outbox. A message is written with the event that it tells of, and delivered later."""

from collections.abc import Sequence

from pipeline.results import Document
from pipeline.states import MessageKind
from pipeline.store.database import Database


class Message(Document):
    key: str  # names the event, so that a retried task cannot tell of it twice
    kind: MessageKind
    title: str
    body: str


def post(db: Database, message: Message, quietly: bool = False) -> bool:
    """Add a message, and return whether its event is new. One posted quietly goes to nobody."""
    return bool(db.insert("message", [{**dict(message), "addressed": quietly}]))


def address(db: Database, targets: list[str], still_current: Sequence[str] = ()) -> None:
    """Queue the new messages for today's targets, so that a target added later is not sent the past.

    The messages whose keys are `still_current` are queued even if other targets have had them.
    """
    db.execute(
        """
        WITH due AS (UPDATE message SET addressed = true WHERE NOT addressed OR key = ANY(%(keys)s) RETURNING key)
        INSERT INTO delivery (message, target) SELECT key, unnest(%(targets)s::text[]) FROM due ON CONFLICT DO NOTHING
        """,
        targets=targets,
        keys=list(still_current),
    )


def undelivered(db: Database, target: str) -> list[Message]:
    """What is queued for a target, oldest first."""
    return db.records(
        Message,
        "SELECT key, kind, title, body FROM delivery JOIN message ON key = delivery.message"
        " WHERE target = %(target)s AND sent_at IS NULL ORDER BY created_at",
        target=target,
    )


def mark_delivered(db: Database, message: Message, target: str) -> None:
    query = "UPDATE delivery SET sent_at = now() WHERE (message, target) = (%(key)s, %(target)s)"
    db.execute(query, key=message.key, target=target)
