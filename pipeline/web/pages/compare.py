"""Two nights, commits or models of hardware side by side."""

import itertools
from dataclasses import dataclass

from pipeline.errors import InputError
from pipeline.store import Database, comparisons
from pipeline.store.pages import runs, versus
from pipeline.store.pages.runs import Run
from pipeline.store.pages.versus import Axis, ComparedCase
from pipeline.web import commands, wording
from pipeline.web.site import Site, Versus

_RUNS_OFFERED = 60  # in the menus; the URL may name any other
_MODELS_SUGGESTED = 4
_MOST_COMPARISONS = 10
_A_WEEK = 7  # nights
_SHORT_COMMIT = 7
# Plain readings of two nights differ by this much with no cause, so a smaller change is not coloured.
NOTEWORTHY = 0.02

Choices = dict[Axis, dict[str, str]]  # the label of each thing that can be a side, newest or most used first


@dataclass(frozen=True)
class Table:
    """The outcome of a `Versus`."""

    shared: list[ComparedCase]
    unshared: list[ComparedCase]

    @property
    def overall(self) -> float | None:
        return self.shared[0].overall if self.shared else None

    @property
    def worse(self) -> int:
        return sum(tone(case.speedup) == "bad" for case in self.shared)

    @property
    def better(self) -> int:
        return sum(tone(case.speedup) == "good" for case in self.shared)


def tone(speedup: float | None) -> str:
    if speedup and 1 / speedup > 1 + NOTEWORTHY:
        return "bad"
    return "good" if speedup and speedup > 1 + NOTEWORTHY else "quiet"


def render(site: Site) -> str:
    """The page as its URL asks for it. A side that is not named is the latest, or the one before the latest."""
    choices = _choices(site.db)
    asked = site.query.get("by")
    axis = Axis(asked) if asked in list(Axis) else Axis.NIGHT
    usual = next((one for one in suggestions(site.db, choices) if one.axis is axis), Versus(axis, "", ""))
    return _page(site, Versus(axis, site.query.get("a") or usual.a, site.query.get("b") or usual.b), choices)


def render_versus(site: Site, versus: Versus) -> str:
    return _page(site, versus, _choices(site.db))


def for_a_report(db: Database, recent: list[Run]) -> list[Versus]:
    """A report cannot compute, so it holds the suggestions, and each of its runs against the one before."""
    steps = [Versus(Axis.NIGHT, earlier.run, later.run) for later, earlier in itertools.pairwise(recent)]
    return suggestions(db, _choices(db)) + steps


def suggestions(db: Database, choices: Choices) -> list[Versus]:
    """What people ask most: the latest against what came before it, and each model against the others."""
    nights = [run.run for run in runs.latest(db, _RUNS_OFFERED) if run.in_baseline]
    commits = list(choices[Axis.COMMIT])
    models = list(choices[Axis.HARDWARE])[:_MODELS_SUGGESTED]
    suggested = [Versus(Axis.NIGHT, nights[age], nights[0]) for age in (1, _A_WEEK, 4 * _A_WEEK) if age < len(nights)]
    suggested += [Versus(Axis.COMMIT, earlier, commits[0]) for earlier in commits[1:2]]
    return suggested + [Versus(Axis.HARDWARE, *pair) for pair in itertools.combinations(models, 2)]


def _choices(db: Database) -> Choices:
    recent = runs.latest(db, _RUNS_OFFERED)
    commits = versus.commits(db, [run.run for run in recent])
    return {
        Axis.NIGHT: {run.run: _night_label(run) for run in recent},
        Axis.COMMIT: {one.commit: f"{one.commit[:_SHORT_COMMIT]} {one.subject or ''}".strip() for one in commits},
        Axis.HARDWARE: {model: model for model in versus.hardware(db)},
    }


def _night_label(run: Run) -> str:
    label = wording.when(run.started_at)
    if run.in_baseline:
        return label
    if run.excluded_by:
        return f"{label} (excluded)"
    return f"{label} ({run.kind if run.finished_at else 'unfinished'})"


def _page(site: Site, sides: Versus, choices: Choices) -> str:
    metrics = versus.metrics(site.db)
    metric = site.query.get("metric") or next(iter(metrics), "throughput")
    table, problem = None, ""
    if sides.a and sides.b:
        try:
            found = versus.compare(site.db, *sides, metric)
            table = Table([case for case in found if case.speedup], [case for case in found if not case.speedup])
        except InputError as error:
            problem = str(error)

    labels = choices[sides.axis]
    for side in filter(None, (sides.a, sides.b)):
        older_run = runs.find(site.db, side) if sides.axis is Axis.NIGHT else None
        labels.setdefault(side, _night_label(older_run) if older_run else side)
    return site.render(
        "compare",
        sides=sides,
        choices=choices,
        metric=metric,
        metrics={name: wording.words(name) for name in [*metrics, metric]},
        table=table,
        problem=problem,
        tone=tone,
        noteworthy=NOTEWORTHY,
        command=commands.in_sql(versus.FUNCTIONS[sides.axis], sides.a, sides.b, metric),
        suggestions=suggestions(site.db, choices),
        comparisons=comparisons.latest(site.db, _MOST_COMPARISONS),
    )
