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
    from pipeline.explain import Explanation, KernelDiff
    from pipeline.results import Result

app = typer.Typer()

MOST_CAUSES = 15


@app.command()
def diff(
    before: Annotated[Path, typer.Argument(help="A Chrome trace from PyTorch or Paddle, gzipped or not.")],
    after: Annotated[Path, typer.Argument(help="The trace to hold against it.")],
    as_json: JsonOption = False,
) -> None:
    """Say what got slower between two profiler traces."""
    from pipeline.explain import diff_profiles
    from pipeline.formats.traces import read_trace

    found = diff_profiles(read_trace(before), read_trace(after))
    if as_json:
        print_json(found)
    else:
        print_diff(found)


@app.command()
def bisect(
    case: Annotated[str, typer.Argument(metavar="CASE", show_default=False)],
    good: Annotated[str, typer.Argument(metavar="GOOD", help="A git revision, or a result's .json file.")],
    bad: Annotated[str, typer.Argument(metavar="BAD", help="A later one of the same sort.")],
    metric: Annotated[str, typer.Option(help="What got worse.")] = "step_time",
    budget: Annotated[str, typer.Option(help="The most time to spend on the GPU. Builds do not count.")] = "30m",
    suite: SuiteOption = None,
    executor: ExecutorOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the commit, package, file or variable that made a case slower."""
    from pipeline.explain import explaining
    from pipeline.results import METRICS, OUTPUTS
    from pipeline.suite import load_suite

    chosen, seconds = load_suite(suite).case(case, executor), duration("--budget", budget)
    if good.endswith(".json") != bad.endswith(".json"):
        raise InputError("give two revisions or two result files, not one of each")
    if good.endswith(".json"):
        old, new = (_result(Path(file), [chosen.name, *chosen.previous_names]) for file in (good, bad))
        if metric not in (known := [*new.metrics, OUTPUTS]):
            raise InputError(f"--metric: {bad} has no {metric!r}; {nearest(metric, known)}")
        found = explaining.explain(chosen, old, new, None, budget=seconds, metric=metric)
    else:
        if not chosen.builtin and metric not in (known := [*METRICS, OUTPUTS]):
            raise InputError(f"--metric: {metric!r} is unknown; {nearest(metric, known)}")
        found = explaining.explain_revisions(chosen, good, bad, budget=seconds, metric=metric)
    if as_json:
        print_json(found)
    else:
        print_explanation(found)
    if found.conclusion != "machine" and not (found.culprit and found.culprit.checked):
        raise typer.Exit(NO_ANSWER)


def _result(path: Path, names: list[str]) -> "Result":
    from pydantic import ValidationError

    from pipeline.results import Result

    try:
        result = Result.model_validate_json(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValidationError, UnicodeDecodeError):
        raise InputError(f"{path}: this is not a result; `nightbench measure --out DIR` writes them") from None
    if result.case not in names:
        raise InputError(f"{path}: this is a result of {result.case}, not of {names[0]}")
    if result.state != "ok":
        raise InputError(f"{path}: this result is {result.state}: {result.reason}")
    return result


def print_explanation(found: "Explanation") -> None:
    console().print(found.reason)
    if found.what_changed and not (found.culprit and found.culprit.checked):
        console().print(f"What changed: {found.what_changed}.")
    if found.changes:
        rows = [(each.kind, each.name, each.before[:40], each.after[:40]) for each in found.changes]
        print_table(["changed", "name", "before", "after"], rows)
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
    def signed(ms: float) -> str:
        return f"{ms:+,.2f} ms" if abs(ms) >= 0.1 else f"{ms * 1e3:+.0f} µs"

    times = " to ".join(quantity(ms / 1e3, "s") for ms in (found.before_ms, found.after_ms))
    share = f" ({percent(found.after_ms / found.before_ms - 1)})" if found.before_ms else ""
    for warning in found.warnings:
        console().print(warning, style="yellow")
    console().print(f"A step went from {times}{share}: {found.summary or 'nothing changed beyond noise'}.")
    console().print("By kind: " + ", ".join(f"{kind} {signed(ms)}" for kind, ms in found.split.items()), style="dim")
    rows = [
        (
            cause.name[:60],
            cause.kind,
            cause.change,
            signed(cause.delta_ms),
            f"{cause.calls_before:,.0f} → {cause.calls_after:,.0f}",
            cause.phase if cause.kind != "idle" else "",
            " → ".join(name[:44] for name in (cause.kernel_before, cause.kernel_after) if name and name != cause.name),
        )
        for cause in found.causes[:MOST_CAUSES]
    ]
    if rows:
        print_table(["cause", "kind", "change", ">a step", ">calls", "phase", "kernels"], rows)
    if len(found.causes) > MOST_CAUSES:
        console().print(f"--json lists {len(found.causes) - MOST_CAUSES} more.", style="dim")
