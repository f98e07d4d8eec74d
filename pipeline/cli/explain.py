"""`diff` and `bisect`: where the time went, and which change took it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.common import (
    ExecutorOption,
    JsonOption,
    SuiteOption,
    console,
    duration,
    print_json,
    print_table,
)
from pipeline.errors import NO_ANSWER, InputError, nearest
from pipeline.formatting import percent, quantity

if TYPE_CHECKING:
    from pipeline.explain import Cause, Explanation, KernelDiff
    from pipeline.explain.documents import Change
    from pipeline.results import Result

app = typer.Typer()

MOST_CAUSES = 15
# The most characters that a table shows of each of these.
OPERATOR_WIDTH, KERNEL_WIDTH, VERSION_WIDTH = 60, 44, 40


@app.command()
def diff(
    before: Annotated[Path, typer.Argument(help="A Chrome trace from PyTorch or Paddle, gzipped or not.")],
    after: Annotated[Path, typer.Argument(help="The trace to hold against it.")],
    as_json: JsonOption = False,
) -> None:
    """Say what got slower between two profiler traces."""
    from pipeline.explain import diff_profiles
    from pipeline.formats.traces import read_trace

    found = diff_profiles(read_trace(before), read_trace(after)).without_secrets()  # An annotation may quote anything.
    if as_json:
        print_json(found)
    else:
        print_diff(found)


@app.command()
def bisect(
    case: Annotated[str, typer.Argument(metavar="CASE", show_default=False)],
    good: Annotated[str, typer.Argument(metavar="GOOD", help="A git revision, result:ID, or a result's file.")],
    bad: Annotated[str, typer.Argument(metavar="BAD", help="A later one of the same sort.")],
    metric: Annotated[str, typer.Option(help="What got worse.")] = "step_time",
    budget: Annotated[str, typer.Option(help="The most time to spend on the GPU. Builds do not count.")] = "30m",
    suite: SuiteOption = None,
    executor: ExecutorOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the commit, file, package or line of the suite that made a case slower."""
    from pipeline.executors import dispatch
    from pipeline.explain import Blame, reproducing
    from pipeline.results import METRICS, OUTPUTS
    from pipeline.stages import artifacts
    from pipeline.suite import load_suite

    loaded = load_suite(suite)
    chosen, seconds = loaded.case(case, executor), duration("--budget", budget)
    is_result = [word.endswith(".json") or word.startswith(reproducing.STORED) for word in (good, bad)]
    if any(is_result) != all(is_result):
        raise InputError("give two revisions or two results, not one of each")
    if all(is_result):
        old, new = (_read_result(word, [chosen.name, *chosen.previous_names]) for word in (good, bad))
        artifacts.fetch_snapshots(loaded, [old.software, new.software])  # Another machine may have measured them.
        if metric not in (known := [*new.metrics, OUTPUTS]):
            raise InputError(f"--metric: {bad} has no {metric!r}; {nearest(metric, known)}")
        found = dispatch.explain(chosen, old, new, None, budget=seconds, metric=metric)
        if found.reproduce == reproducing.bisect_results(chosen, old, new, metric):  # they may be in no store
            found = found.but(reproduce=reproducing.bisect(chosen, new.software, good, bad, metric))
    else:
        if chosen.target.runs_user_code and metric not in (known := [*METRICS, OUTPUTS]):
            raise InputError(f"--metric: {metric!r} is unknown; {nearest(metric, known)}")
        found = dispatch.explain_revisions(chosen, good, bad, budget=seconds, metric=metric)
    if as_json:
        print_json(found)
    else:
        print_explanation(found)
    if found.conclusion != Blame.MACHINE and not (found.culprit and found.culprit.checked):
        raise typer.Exit(NO_ANSWER)


def _read_result(word: str, names: list[str]) -> "Result":
    from pipeline.explain.reproducing import STORED
    from pipeline.results import State

    result = _stored_result(word.removeprefix(STORED)) if word.startswith(STORED) else _result_file(Path(word))
    if result.case not in names:
        raise InputError(f"{word}: this is a result of {result.case}, not of {names[0]}")
    if result.state != State.OK:
        raise InputError(f"{word}: this result is {result.state}: {result.reason}")
    return result


def _stored_result(id: str) -> "Result":
    from pipeline.store import connect, results

    with connect() as db:
        found = results.fetch(db, [id])
    if id not in found:
        raise InputError(f"the store has no result {id}; set NIGHTBENCH_DATABASE_URL to the store of that night")
    return found[id]


def _result_file(path: Path) -> "Result":
    from pydantic import ValidationError

    from pipeline.results import Result

    try:
        return Result.model_validate_json(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValidationError, UnicodeDecodeError):
        raise InputError(f"{path}: this is not a result; `nightbench measure --out DIR` writes them") from None


def _row_of(change: "Change") -> tuple[str, ...]:
    from pipeline.explain.wording import short_image

    if change.kind == "image":  # Two digests of one repository differ only at the end.
        return change.kind, change.name, short_image(change.before), short_image(change.after)
    return change.kind, change.name, change.before[:VERSION_WIDTH], change.after[:VERSION_WIDTH]


def print_explanation(found: "Explanation") -> None:
    console().print(found.reason)
    if found.what_changed and not (found.culprit and found.culprit.checked):
        console().print(f"What changed: {found.what_changed}.")
    if found.changes:
        print_table(["changed", "name", "before", "after"], [_row_of(change) for change in found.changes])
    if found.probes:
        probes = [
            (each.a, each.b, each.outcome, each.ratio and percent(each.ratio - 1), each.reason.partition("\n")[0])
            for each in found.probes
        ]
        print_table(["A", "B", "B is", ">worse by", "why"], probes)
    if found.kernels:
        print_diff(found.kernels)
    if found.reproduce:
        console().print(f"Reproduce: {found.reproduce}")


def print_diff(found: "KernelDiff") -> None:
    from pipeline.explain.kernel_summary import describe_replacement

    for warning in found.warnings:
        console().print(warning, style="yellow")
    before, after = quantity(found.before_ms / 1e3, "s"), quantity(found.after_ms / 1e3, "s")
    share = f" ({percent(found.after_ms / found.before_ms - 1)})" if found.before_ms else ""
    console().print(f"A step went from {before} to {after}{share}: {found.summary or 'nothing changed beyond noise'}.")
    for clause in map(describe_replacement, found.replacements):
        if clause != found.summary:
            console().print(f"Also, {clause}.")
    by_kind = ", ".join(f"{kind} {_signed(ms)}" for kind, ms in found.split.items())
    console().print(f"By kind: {by_kind}", style="dim")

    if found.causes:
        headings = ["cause", "kind", "change", ">a step", ">calls", "where", "kernels"]
        print_table(headings, [_cause_row(cause) for cause in found.causes[:MOST_CAUSES]])
    if len(found.causes) > MOST_CAUSES:
        console().print(f"--json lists {len(found.causes) - MOST_CAUSES} more.", style="dim")


def _cause_row(cause: "Cause") -> list[str]:
    from pipeline.explain.documents import CauseKind

    phase = "" if cause.kind == CauseKind.IDLE else cause.phase  # The name of idle time already holds its phase.
    kernels = [name[:KERNEL_WIDTH] for name in (cause.kernel_before, cause.kernel_after) if name and name != cause.name]
    return [
        cause.name[:OPERATOR_WIDTH],
        cause.kind,
        cause.change,
        _signed(cause.delta_ms),
        f"{cause.calls_before:,.0f} → {cause.calls_after:,.0f}",
        cause.where or phase,
        " → ".join(kernels),
    ]


def _signed(ms: float) -> str:
    return f"{ms:+,.2f} ms" if abs(ms) >= 0.1 else f"{ms * 1e3:+.0f} µs"
