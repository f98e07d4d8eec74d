"""Each page, from the views to HTML."""

import importlib.util
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from pipeline import formatting
from pipeline.incidents.sentences import next_steps
from pipeline.masking import mask_text
from pipeline.results import STALE_AFTER, now
from pipeline.store import Database, Row
from pipeline.store import pages as stored
from pipeline.web import links

MOST_ROWS = 50  # on a served page, where search finds the rest


@cache
def assets() -> dict[str, Path]:
    plotly = importlib.util.find_spec("plotly")
    assert plotly and plotly.origin
    ours = {path.name: path for path in Path(__file__).with_name("static").iterdir()}
    return ours | {"plotly.min.js": Path(plotly.origin).parent / "package_data" / "plotly.min.js"}


@dataclass(frozen=True)
class Pages:
    db: Database
    written: set[str] | None = None  # the pages of a report on disk; None when they are served
    notice: str = ""

    def overview(self, search: str = "", state: str = "") -> str:
        tally, incidents = stored.tally(self.db), stored.incidents(self.db)
        unresolved = [row for row in incidents if row["unresolved"]]
        return self._render(
            "overview",
            headline=_headline(tally, unresolved),
            tally=tally,
            unresolved=unresolved,
            resolved=incidents[len(unresolved) :],
            cases=stored.cases(self.db, search, state, self._limit),
            search=search,
            chosen=state,
        )

    def case(self, name: str, run: str = "") -> str:
        series, standing = stored.series(self.db, name), stored.last_night_of(self.db, name)
        run = run or (max(standing, key=lambda row: row["time"])["run"] if standing else "")
        return self._render(
            "case",
            name=name,
            standing=standing,
            charts=_charts([row for row in series if row["better"]]),
            shown_only=[row for row in series if not row["better"]],
            changes=stored.environment_changes(self.db, name),
            nights=stored.verdicts_of_case(self.db, name),
            incidents=stored.incidents(self.db, name),
            tunings=stored.tunings(self.db, case_name=name),
            run=run,
            launches=stored.launches(self.db, name, run),
        )

    def incident(self, name: str) -> str:
        incident, metrics = stored.incident(self.db, int(name)), stored.incident_metrics(self.db, int(name))
        series = stored.series(self.db, metrics[0]["case_name"])
        lead = [chart for chart in _charts(series) if any(row["series"] == metrics[0]["series"] for row in chart)]
        return self._render(
            "incident",
            incident=incident,
            cause=incident["explanation"],
            metrics=metrics,
            charts=lead,
            changes=stored.environment_changes(self.db, metrics[0]["case_name"]),
            tunings=stored.tunings(self.db, incident=int(name)),
            commands=next_steps(int(name), incident["explanation"]),
        )

    def run(self, name: str) -> str:
        return self._render(
            "run", run=stored.run(self.db, name), cases=stored.verdicts_of_run(self.db, name, self._limit)
        )

    def tuning(self, name: str) -> str:
        return self._render(
            "tuning", tuning=stored.tunings(self.db, tuning=name)[0], trials=stored.trials(self.db, name)
        )

    def of_kind(self, kind: str) -> Callable[[str], str]:
        return {"case": self.case, "incident": self.incident, "run": self.run, "tuning": self.tuning}[kind]

    @property
    def _limit(self) -> int | None:
        return MOST_ROWS if self.written is None else None

    def _render(self, template: str, **values: Any) -> str:
        def link(kind: str, name: object) -> str | None:
            page = links.page(kind, name)
            return page if self.written is None or page in self.written else None

        shared = {"link": link, "served": self.written is None, "limit": self._limit, "notice": self.notice}
        return _templates().get_template(f"{template}.html").render(values | shared | {"now": now()})


def problem(title: str, detail: str) -> str:
    return _templates().get_template("problem.html").render(title=title, detail=mask_text(detail), served=True)


def _headline(tally: list[Row], unresolved: list[Row]) -> Row:
    """Fine only when something was measured, lately, and all of it has an answer."""
    if not tally:
        return {"tone": "bad" if unresolved else "quiet", "text": "No night has run yet"}
    newest = max(tally, key=lambda row: row["time"])
    stale_at = min(filter(None, (row["stale_at"] for row in tally)), default=None)
    stale_at = stale_at or newest["time"] + timedelta(seconds=STALE_AFTER)
    unanswered = sum(row["unanswered"] for row in tally)
    faults = [
        unresolved and formatting.count(len(unresolved), "unresolved incident"),
        unanswered and f"{formatting.count(unanswered, 'case')} with no answer",
        all(row["state"] == "unsupported" for row in tally) and "nothing was measured",
        not unanswered and stale_at < now() and "the results are stale",
    ]
    text = ", and ".join(fault for fault in faults if isinstance(fault, str))
    return {
        "tone": "bad" if unresolved else "warn" if text else "good",
        "text": text[:1].upper() + text[1:] or "Last night is fine",
        "run": newest["run"],
        "time": newest["time"],
        "stale_at": stale_at if stale_at > now() else None,
    }


def _charts(series: list[Row]) -> list[list[Row]]:
    """One for each metric and executor, with the tuned variant and any earlier series beside the default."""
    return [
        list(rows) for _, rows in itertools.groupby(series, lambda row: (row["metric"], row["executor"], row["unit"]))
    ]


def _sparkline(newest_first: list[float]) -> str:
    """Points in a box of 120 by 28. It spans at least 10%, so that noise does not look like drama."""
    low, high = min(newest_first), max(newest_first)
    span = max(high - low, abs(high) * 0.1) or 1
    return " ".join(
        f"{118 - 4 * age},{14 - 24 * (value - (low + high) / 2) / span:.1f}" for age, value in enumerate(newest_first)
    )


def _when(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline.web"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "quantity": formatting.quantity,
        "percent": formatting.percent,
        "count": formatting.count,
        "sparkline": _sparkline,
        "when": _when,
    }
    environment.policies["json.dumps_kwargs"] = {"default": str, "separators": (",", ":")}
    return environment
