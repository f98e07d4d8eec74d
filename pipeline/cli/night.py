"""`nightbench run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pipeline.cli.common import (
    CasesOption,
    ExecutorOption,
    JsonOption,
    SuiteOption,
    console,
    on_one_executor,
    print_json,
    print_table,
)
from pipeline.cli.incidents import print_incident
from pipeline.errors import InputError
from pipeline.formatting import count, percent, quantity
from pipeline.states import CaseState

if TYPE_CHECKING:
    from pipeline.incidents.verdicts import Verdict, Verdicts
    from pipeline.suite import Case, Suite

app = typer.Typer()

_COLOURS = {
    CaseState.PASS: "green",
    CaseState.IMPROVED: "green",
    CaseState.LEARNING: "cyan",
    CaseState.REGRESSED: "bold red",
    CaseState.UNSUPPORTED: "dim",
}


@app.command()
def run(
    suite_file: SuiteOption = None,
    patterns: CasesOption = None,
    tags: Annotated[list[str] | None, typer.Option("--tag", metavar="TAG", help="Only cases with this tag.")] = None,
    executor: ExecutorOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan and its expected GPU time.")] = False,
    trial: Annotated[bool, typer.Option("--trial", help="Give verdicts, but stay out of the history.")] = False,
    profile: Annotated[bool, typer.Option("--profile", help="Keep a profiler trace of each case.")] = False,
    tune: Annotated[bool, typer.Option(help="Tune the cases whose throughput dropped.")] = True,
    as_json: JsonOption = False,
) -> None:
    """Run one night on this machine, with no scheduler."""
    from pipeline.stages import checking_out
    from pipeline.suite import load_suite

    suite = load_suite(suite_file)
    tip = checking_out.fetch_tip(suite)
    suite = checking_out.suite_at(suite, tip)
    cases = suite.select(patterns, tags)
    if executor or not dry_run:
        cases = on_one_executor(cases, executor)
    if dry_run:
        return _print_plan(suite, cases, as_json)

    from pipeline.stages.documents import NightOptions
    from pipeline.stages.night import run_night

    verdicts = run_night(suite, cases, NightOptions(trial=trial, profile=profile, tune=tune), tip)
    report = _report()
    if as_json:
        print_json(dict(verdicts) | {"report": report})
    else:
        _print_verdicts(verdicts)
        console().print(f"Report: {report or 'not written'}")
    raise typer.Exit(verdicts.status)


def _report() -> Path | None:
    """Write the report. The verdicts stand whether or not there is room for their pages."""
    from pipeline.web.report import write_report

    try:
        return write_report()
    except (OSError, InputError) as error:
        console(stderr=True).print(f"The report could not be written: {error}")
        return None


def _print_plan(suite: "Suite", cases: list["Case"], as_json: bool) -> None:
    from pipeline.stages.planning import preview

    jobs = preview(cases)
    executors: list[dict[str, Any]] = [
        {
            "executor": name,
            "window": executor.window,
            "expected_seconds": sum(job.expected_seconds or 0 for job in here),
            "unknown": sum(job.expected_seconds is None for job in here),
        }
        for name, executor in suite.executors.items()
        if (here := [job for job in jobs if job.executor == name])
    ]
    if as_json:
        return print_json({"cases": [dict(job) | {"variant": job.variant} for job in jobs], "executors": executors})
    print_table(
        ["case", "variant", "executor", ">expected GPU time"],
        [(job.case, job.variant, job.executor, quantity(job.expected_seconds, "s") or "not known") for job in jobs],
    )
    for row in executors:
        unknown = f", and {count(row['unknown'], 'case')} not measured before" if row["unknown"] else ""
        expected, window = quantity(row["expected_seconds"], "s"), quantity(row["window"], "s")
        console().print(f"{row['executor']}: {expected} of GPU time{unknown}, in a window of {window}.")
    return None


def _print_verdicts(verdicts: "Verdicts") -> None:
    from collections import Counter

    from rich.text import Text

    from pipeline.results import MEAN_STEP, SPEED

    print_table(
        ["case", "state", ">throughput", ">step", ">steps in a row", ">vs baseline", "note"],
        [
            (
                case.case + (" (tuned)" if case.tuned else ""),
                Text(case.state, _COLOURS.get(case.state, "bold yellow")),
                quantity(case.metrics.get(SPEED), case.units.get(SPEED, "")),
                quantity(case.metrics.get(MEAN_STEP) or case.metrics.get("step_time"), "s"),
                quantity(case.steps_in_a_row, "count"),
                _against_baseline(case),
                _note(case),
            )
            for case in verdicts.cases
        ],
    )
    for incident in verdicts.incidents:
        print_incident(incident)
    for tuning in verdicts.tunings:
        console().print(f"Tuning of {tuning.case}: {tuning.reason}")
        print(f"{tuning.adoption}\n" if tuning.adoption else "")  # It is there to be copied, so it is not wrapped.
    states = Counter(case.state for case in verdicts.cases)
    tally = ", ".join(f"{number} {state}" for state, number in states.most_common())
    console().print(f"Run {verdicts.run}{_at_commit(verdicts)}: {tally}.", style="bold")
    if states[CaseState.LEARNING]:
        console().print(
            "A learning case has too few nights to show a small change in the machine. "
            "A change in its software is judged from its second night."
        )


def _at_commit(verdicts: "Verdicts") -> str:
    ran = next((case for case in verdicts.cases if case.commit), None)
    if ran is None or ran.commit is None:
        return ""
    return f" at commit {ran.commit[:10]}{' with uncommitted changes' if ran.dirty else ''}"


def _against_baseline(case: "Verdict") -> str:
    return percent(case.speed_ratio - 1) if case.speed_ratio else ""


def _note(case: "Verdict") -> str:
    from pipeline.incidents.sentences import LEARNING

    notes = []
    if case.muted:
        notes.append(f"muted: {case.muted}")
    # What learning means is said once, below the table.
    if reason := case.reason.removeprefix(LEARNING).removeprefix("; "):
        notes.append(reason)
    if case.cause and not case.incidents:  # An incident says its cause itself, but a trial opens none.
        notes.append(case.cause)
    if case.speedup:
        notes.append(f"{case.speedup:.2f}x speed-up")
    if case.bound:
        notes.append(f"{case.bound}-bound")
    notes += [f"incident {number}" for number in case.incidents]
    return "; ".join(notes)
