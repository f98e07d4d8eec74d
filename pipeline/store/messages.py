"""The outbox. A message is written with the event that it tells of, and delivered later."""

from collections.abc import Sequence

from pipeline.results import Document
from pipeline.states import MessageKind, Placement
from pipeline.store.database import Database


class Message(Document):
    key: str  # names the event, so that a retried task cannot tell of it twice
    kind: MessageKind
    title: str
    body: str
    page: str = ""  # the one that it links to
    cases: list[Placement] = []  # whose own targets are told too


def post(db: Database, message: Message, quietly: bool = False) -> bool:
    """Add a message, and return whether its event is new. One posted quietly goes to nobody."""
    return bool(db.insert("message", [{**dict(message), "addressed": quietly}]))


def is_latest_heard(db: Database, page: str, kind: MessageKind) -> bool:
    """Whether the latest message about a page that was not posted quietly is of this kind."""
    kinds = db.column(
        "SELECT kind FROM message"
        " WHERE page = %(page)s AND (NOT addressed OR EXISTS (SELECT FROM delivery WHERE delivery.message = key))"
        " ORDER BY created_at DESC LIMIT 1",
        page=page,
    )
    return kinds == [kind]


def take_unaddressed(db: Database, still_current: Sequence[str] = ()) -> list[Message]:
    """The new messages, which from now on count as addressed, so that a target added later is not sent the past.

    The messages whose keys are `still_current` are among them even if other targets have had them.
    """
    return db.records(
        Message,
        "UPDATE message SET addressed = true WHERE NOT addressed OR key = ANY(%(keys)s)"
        " RETURNING key, kind, title, body, page, cases",
        keys=list(still_current),
    )


def queue(db: Database, message: Message, targets: list[str]) -> None:
    query = "INSERT INTO delivery (message, target) SELECT %(key)s, unnest(%(targets)s::text[]) ON CONFLICT DO NOTHING"
    db.execute(query, key=message.key, targets=targets)


def undelivered(db: Database, target: str) -> list[Message]:
    """What is queued for a target, oldest first."""
    return db.records(
        Message,
        "SELECT key, kind, title, body, page, cases FROM delivery JOIN message ON key = delivery.message"
        " WHERE target = %(target)s AND sent_at IS NULL ORDER BY created_at",
        target=target,
    )


def mark_delivered(db: Database, message: Message, target: str) -> None:
    query = "UPDATE delivery SET sent_at = now() WHERE (message, target) = (%(key)s, %(target)s)"
    db.execute(query, key=message.key, target=target)
