"""What people are told about an incident. The terminal, the pages and the notifications share these words."""

from pipeline.explain import Explanation
from pipeline.formatting import count, percent
from pipeline.results import OUTPUTS
from pipeline.store import Row

_SPEED = ("step_time", "throughput")
_TUNING = {
    "recovered": "tuning recovered the loss ({gain} throughput)",
    "partly_recovered": "tuning gains {gain} throughput, which is more than that setting gained before the loss",
    "always_faster": "tuning gains {gain}, but that setting was always faster",
}


def loss(series: Row) -> float | None:
    """How much more it costs: half the throughput is 100% slower."""
    if series["change"] is None or series["breach"]:
        return None
    return 1 / (1 + series["change"]) - 1 if series["better"] == "higher" else series["change"]


def weight(series: Row) -> tuple[bool, bool, float]:
    """Which of an incident's series speaks for it."""
    return series["variant"] == "default", series["metric"] in _SPEED, loss(series) or 0


def summary(members: list[Row], explanation: Explanation | None, tunings: list[dict]) -> str:
    """How much slower, since when, what changed, where the time went, and what tuning won back."""
    lead = members[0]
    name = lead["case_name"] + (" (tuned)" if lead["variant"] == "tuned" else "")
    if lead["breach"]:
        what = f"{name} began to fail an expectation ({lead['breach']})"
    elif lead["metric"] == OUTPUTS:
        what = f"{name} began to give different outputs"
    elif lead["metric"] in _SPEED:
        what = f"{name} became {percent(loss(lead), signed=False)} slower"
    else:
        what = f"{name} became {percent(loss(lead), signed=False)} worse in {lead['metric']}"
    others = len({row["case_name"] for row in members}) - 1
    along = f", along with {count(others, 'other case')}" if others else ""
    clauses = [f"{what} on {min(row['onset_at'] for row in members):%Y-%m-%d}{along}"]
    if lead["metric"] != OUTPUTS and any(row["metric"] == OUTPUTS for row in members):
        clauses.append("outputs changed too")
    if explanation:
        clauses += [explanation.what_changed, explanation.where_time_went]
    if tunings:
        clauses.append(_tuning(max(tunings, key=lambda t: (t["case"] == lead["case_name"], t["promoted"]))))
    return "; ".join(filter(None, clauses)) + "."


def _tuning(tuning: dict) -> str:
    if not tuning["trials"]:
        return "tuning has not been able to start yet"
    if not tuning["promoted"]:
        return "tuning found nothing faster"
    return _TUNING.get(tuning["recovery"], "tuning gains {gain} throughput").format(gain=percent(tuning["gain"]))


def next_steps(incident: Row) -> list[str]:
    reproduce = (incident["explanation"] or {}).get("reproduce")
    return [
        *([f"Reproduce: {reproduce}"] if reproduce else []),
        f"Acknowledge: nightbench incidents acknowledge {incident['id']}",
        f"Accept: nightbench incidents accept {incident['id']} --why REASON",
    ]


def alert(incident: Row, event: str) -> tuple[str, str]:
    """The title and body of a message."""
    lines = [incident["summary"], f"Cases: {', '.join(incident['cases'])}", *next_steps(incident)]
    return f"nightbench: incident {incident['id']} {event}", "\n".join(lines)


def recovery(incident: Row) -> tuple[str, str]:
    return (
        f"nightbench: incident {incident['id']} recovered",
        f"It is back to its reference. It had been this: {incident['summary']}",
    )
