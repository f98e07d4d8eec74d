"""The life of an incident: open, perhaps acknowledged, then recovered or accepted."""

from pipeline.errors import InputError
from pipeline.explain import Explanation, cause_key
from pipeline.incidents import sentences
from pipeline.store import VERDICTS, Database, Row, connect, messages, results, tunings
from pipeline.store import incidents as stored
from pipeline.store.incidents import UNRESOLVED


def reconcile(db: Database, quietly: bool = False) -> None:
    """Make the incidents agree with where the series stand. Doing it twice changes nothing."""
    stored.follow_series(db)
    opened, grown = _claim(db)
    stored.follow_series(db)
    for incident in stored.listed(db, UNRESOLVED):
        number = incident["id"]
        members = [row for row in stored.members(db, number) if row["ended_at"] is None]
        if not members:
            stored.set_state(db, number, "recovered")
            messages.post(db, f"{number} recovered", "success", *sentences.recovery(incident), quietly)
            continue
        incident |= describe(db, number)
        latest = max(row["latest_at"] for row in members)
        worsened = [row["latest_at"] for row in members if row["event"] == "worsened"]
        if number in opened:
            messages.post(db, f"{number} {latest}", "failure", *sentences.alert(incident, "opened"), quietly)
        elif worsened or number in grown:
            key = f"{number} {latest if number in grown else max(worsened)}"
            if messages.post(db, key, "failure", *sentences.alert(incident, "got worse"), quietly):
                stored.set_state(db, number, "open")  # whoever acknowledged it has not seen this


def _claim(db: Database) -> tuple[set[int], set[int]]:
    """Put each newly regressed series into an incident. Returns the new ones, and those that a later change joined."""
    opened, grown = set(), set()
    unclaimed = stored.unclaimed(db)
    documents = results.fetch(db, [row[side] for row in unclaimed for side in ("good_result", "bad_result")])
    for series in unclaimed:
        good, bad = documents.get(series["good_result"]), documents.get(series["bad_result"])
        cause = cause_key(good, bad) if good and bad else f"history of {series['hardware']} at {series['onset_at']}"
        incident = stored.home_for(db, series, cause)
        if incident is None:
            incident = stored.open_new(db, cause, series["latest_at"])
            opened.add(incident["id"])
        elif series["onset_at"] > incident["opened_at"]:
            grown.add(incident["id"])
        stored.add_series(db, incident["id"], series)
    return opened, grown


def describe(db: Database, incident: int) -> Row:
    """Write the incident's leading sentence anew."""
    members = stored.members(db, incident)
    members = sorted([row for row in members if row["ended_at"] is None] or members, key=sentences.weight, reverse=True)
    found = next((row["explanation"] for row in members if row["explanation"]), None)
    explanation = Explanation.model_validate(found) if found else None
    tuned = [row["document"] for row in tunings.finished(db, incident=incident) if not row["retired_at"]]
    description: Row = {
        "summary": sentences.summary(members, explanation, tuned),
        "size": sentences.loss(members[0]),
        "explanation": found,
    }
    stored.describe(db, incident, **description)
    return description


def acknowledge(incident: int, who: str, why: str | None) -> None:
    with connect() as db, db.lock(VERDICTS):
        _require_unresolved(db, incident)
        stored.set_state(db, incident, "acknowledged", who, why)


def accept(incident: int, who: str, why: str) -> None:
    """The slower level becomes the reference."""
    from pipeline.incidents import judging

    with connect() as db, db.lock(VERDICTS), db.transaction():
        _require_unresolved(db, incident)
        judging.accept(db, [row for row in stored.members(db, incident) if row["memory"] and not row["ended_at"]])
        stored.accept_series(db, incident, who, why)
        stored.set_state(db, incident, "accepted", who, why)


def _require_unresolved(db: Database, incident: int) -> None:
    found = stored.listed(db, incident=incident)
    if not found:
        raise InputError(f"there is no incident {incident}; `nightbench incidents` lists them")
    if found[0]["state"] not in UNRESOLVED:
        raise InputError(f"incident {incident} is {found[0]['state']} already")
