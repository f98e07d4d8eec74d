"""The notify stage: deliver the outbox through Apprise."""

import hashlib
import logging
import os
from datetime import datetime
from string import Template
from typing import TYPE_CHECKING

from pipeline.errors import InputError
from pipeline.formatting import count, quantity
from pipeline.results import now
from pipeline.store import Database, Row, connect, messages, runs
from pipeline.suite import Suite

if TYPE_CHECKING:
    import apprise

MOST_LINES = 20

log = logging.getLogger(__name__)


def notify(suite: Suite, run: str | None = None) -> None:
    """Without a run, as a watchdog: tell of a night that did not come, and retry what was not delivered."""
    with connect() as db, db.lock("outbox"):
        night = runs.find(db, run) if run else None
        _post_if_stale(db, suite, night["started_at"] if night else now())
        if night and night["kind"] == "night":
            _post_if_failed(db, night)
        targets = {hashlib.sha256(url.encode()).hexdigest(): url for url in suite.notify}
        messages.address(db, list(targets))
        for place, (target, url) in enumerate(targets.items(), 1):
            for message in messages.undelivered(db, target):
                if problem := _send(url, message):
                    log.warning("Notification target %d: %s. It will be tried again on the next run.", place, problem)
                    break


def tell_unreadable(last_good: Suite, error: str) -> None:
    """Once a day."""
    with connect() as db:
        title = "nightbench: no night will run until the suite is mended"
        messages.post(db, f"unreadable {now().date()}", "failure", title, error)
    notify(last_good)


def _post_if_stale(db: Database, suite: Suite, time: datetime) -> None:
    last = runs.last_night(db, before=time)
    if last and (gap := (time - last["started_at"]).total_seconds()) > suite.stale_after:
        body = f"No night was finished in the {quantity(gap, 's')} after run {last['id']}."
        messages.post(db, f"stale since {last['id']}", "warning", "nightbench: results went stale", body)


def _post_if_failed(db: Database, night: Row) -> None:
    faults = [row for row in runs.outcomes(db, night["id"]) if row["fault"] and not row["muted"]]
    lines = [f"{row['case_name']}: {row['state']}: {row['reason'].partition(chr(10))[0]}" for row in faults]
    if len(lines) > MOST_LINES:
        lines[MOST_LINES:] = [f"and {len(lines) - MOST_LINES} more"]
    if lines:
        title = f"nightbench: run {night['id']} has no answer for {count(len(faults), 'case')}"
        messages.post(db, f"failed {night['id']}", "failure", title, "\n".join(lines))


def sender(url: str) -> "apprise.Apprise":
    """An error does not repeat the URL: it holds a secret."""
    import apprise

    if unset := [name for name in _Variables(url).get_identifiers() if name not in os.environ]:
        raise InputError(f"{unset[0]} is not set")
    made = apprise.Apprise()
    if not made.add(_Variables(url).safe_substitute(os.environ)):
        raise InputError("Apprise does not know this kind of URL")
    return made


def _send(url: str, message: Row) -> str | None:
    """What went wrong, if anything."""
    try:
        # Declared as text, so that Apprise escapes it for services that take HTML or Markdown.
        sent = sender(url).notify(message["body"], message["title"], message["kind"], body_format="text")
    except InputError as error:
        return str(error)
    return None if sent else "the delivery failed"


class _Variables(Template):
    """Only ${NAME}: a bare $ may be part of a password."""

    idpattern = "(?!)"
    braceidpattern = r"\w+"
