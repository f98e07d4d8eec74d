"""The notify stage: deliver the outbox through Apprise."""

import hashlib
import logging
import os
from datetime import datetime, timedelta
from string import Template
from typing import TYPE_CHECKING

from pipeline import page_names
from pipeline.errors import InputError
from pipeline.formatting import count, quantity
from pipeline.incidents import sentences
from pipeline.results import now
from pipeline.states import MessageKind, RunKind
from pipeline.store import Database, connect, messages, outcomes, runs
from pipeline.store.messages import Message
from pipeline.store.runs import Run
from pipeline.suite import Suite

if TYPE_CHECKING:
    import apprise

log = logging.getLogger(__name__)


def notify(suite: Suite, run: str | None = None) -> None:
    """Tell of suites that went stale and of this run's cases with no answer, and deliver the outbox.

    Without a run it acts as a watchdog.
    """
    with connect() as db, db.lock("outbox"):
        night = runs.find(db, run) if run else None
        time = night.started_at if night else now()
        warnings = [_stale_warning(last, time) for last in stale_nights(db, suite, time)]
        for warning in warnings:
            messages.post(db, warning)
        if night and night.kind is RunKind.NIGHT and (failure := _no_answer_message(db, night)):
            messages.post(db, failure)

        # Another suite may have noticed first, and told only its own targets.
        with db.transaction():
            for message in messages.take_unaddressed(db, still_current=[warning.key for warning in warnings]):
                messages.queue(db, message, [_target(url) for url in _urls_for(suite, message)])
        every_url = dict.fromkeys([*suite.notify, *(url for case in suite.cases for url in case.notify)])
        for number, url in enumerate(every_url, 1):
            if problem := _deliver(db, suite, url):
                log.warning("Notification target %d: %s. It will be tried again on the next run.", number, problem)


def _urls_for(suite: Suite, message: Message) -> list[str]:
    """The suite's targets hear of every event once, and a case's own of what concerns that case."""
    concerned = set(message.cases)
    cases = [case for case in suite.cases if (case.name, case.executor.name) in concerned]
    own = [url for case in cases for url in case.notify]
    if message.kind is MessageKind.JOINED:
        return [url for url in own if url not in suite.notify]
    return [*suite.notify, *own]


def _target(url: str) -> str:
    """What the store knows a URL by. The URL itself holds a secret."""
    return hashlib.sha256(url.encode()).hexdigest()


def tell_unreadable(last_good: Suite, error: str) -> None:
    """Tell the targets of the last suite that could be read that its file is broken, once a day at most."""
    title = "nightbench: no night will run until the suite is mended"
    key = f"unreadable {runs.suite_name(last_good)} {now().date()}"
    with connect() as db:
        messages.post(db, Message(key=key, kind=MessageKind.FAILURE, title=title, body=error))
    notify(last_good)


def stale_nights(db: Database, suite: Suite, time: datetime) -> list[Run]:
    """The last night of each suite in the store that had gone stale by this time.

    A suite that has stopped cannot speak for itself, so each looks out for the others too.
    """
    stale = []
    for night in runs.last_night_of_each_suite(db, before=time):
        limit = timedelta(seconds=suite.stale_after)
        if night.suite != runs.suite_name(suite) and night.stale_after:
            limit = night.stale_after
        if time - night.started_at > limit:
            stale.append(night)
    return stale


def _stale_warning(last: Run, time: datetime) -> Message:
    gap = quantity((time - last.started_at).total_seconds(), "s")
    body = f"No night was finished in the {gap} after run {last.id}."
    if last.suite:
        body += f" Suite: {last.suite}"
    title = "nightbench: results went stale"
    return Message(key=f"stale since {last.id}", kind=MessageKind.WARNING, title=title, body=body)


def _no_answer_message(db: Database, night: Run) -> Message | None:
    unanswered = [outcome for outcome in outcomes.of_run(db, night.id) if outcome.no_answer and not outcome.muted]
    if not unanswered:
        return None
    lines = []
    for outcome in unanswered:
        first_line = outcome.reason.partition("\n")[0]
        lines.append(f"{sentences.placed(outcome.case_name, outcome.executor)}: {outcome.state}: {first_line}")
    title = f"nightbench: run {night.id} has no answer for {count(len(unanswered), 'case')}"
    return Message(
        key=f"failed {night.id}",
        kind=MessageKind.FAILURE,
        title=title,
        body=sentences.listing(lines),
        page=page_names.run(night.id),
        cases=[outcome.placement for outcome in unanswered],
    )


def _deliver(db: Database, suite: Suite, url: str) -> str | None:
    """Send a target its messages in order. The first failure ends that, and is returned."""
    target = _target(url)
    for message in messages.undelivered(db, target):
        link = page_names.address(suite.url, message.page or page_names.OVERVIEW)
        if problem := _send(url, message.but(body=f"{message.body}\n{link}") if link else message):
            return problem
        messages.mark_delivered(db, message, target)
    return None


def sender(url: str) -> "apprise.Apprise":
    """Make the sender for one of the suite's URLs. An error does not repeat the URL, which holds a secret."""
    import apprise

    if unset := [name for name in _Variables(url).get_identifiers() if name not in os.environ]:
        raise InputError(f"{unset[0]} is not set")
    made = apprise.Apprise()
    if not made.add(_Variables(url).safe_substitute(os.environ)):
        raise InputError("Apprise does not know this kind of URL")
    return made


def _send(url: str, message: Message) -> str | None:
    """Send a message, and return what went wrong, if anything."""
    kind = MessageKind.FAILURE if message.kind is MessageKind.JOINED else message.kind
    try:
        # Declared as text, so that Apprise escapes it for services that take HTML or Markdown.
        sent = sender(url).notify(message.body, message.title, kind.value, body_format="text")
    except InputError as error:
        return str(error)
    return None if sent else "the delivery failed"


class _Variables(Template):
    """Only ${NAME}: a bare $ may be part of a password."""

    idpattern = "(?!)"
    braceidpattern = r"\w+"
