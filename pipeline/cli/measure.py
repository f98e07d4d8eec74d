"""Commands that measure and need no database: `measure` and `profile`."""

import shutil
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli import common
from pipeline.cli.common import CasesOption, ExecutorOption, JsonOption, SuiteOption
from pipeline.errors import NO_ANSWER
from pipeline.formatting import percent, quantity

if TYPE_CHECKING:
    from pipeline.results import ProfileRow, Result

app = typer.Typer()

CaseArgument = Annotated[str, typer.Argument(metavar="CASE", show_default=False)]
_LONGEST_NAME = 100  # the name of a C++ kernel can fill a screen


@app.command()
def measure(
    out: Annotated[Path, typer.Option("--out", help="The folder for the results, one JSON file each.")],
    suite: SuiteOption = None,
    cases: CasesOption = None,
    executor: ExecutorOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure cases on this machine and write the results as files."""
    from datetime import timedelta

    from pipeline.executors import dispatch
    from pipeline.measure import Job
    from pipeline.results import State, new_id, now
    from pipeline.suite import load_suite

    loaded = load_suite(suite)
    chosen = common.on_one_executor(loaded.select(cases), executor)
    common.writable(out)
    run, deadline = new_id(), now() + timedelta(seconds=chosen[0].executor.window)
    results = []
    for result in dispatch.measure_all([Job(case) for case in chosen], run=run, deadline=deadline):
        result.save(out)
        results.append(result)
    if as_json:
        summaries = [summary(result) | {"file": out / f"{result.id}.json"} for result in results]
        common.print_json({"run": run, "cases": summaries})
    else:
        _print_results(results)
    muted = {case.name for case in chosen if case.muted(loaded.today())}
    bad_states = {result.state for result in results if result.case not in muted} - {State.OK, State.UNSUPPORTED}
    if bad_states or all(result.state is not State.OK for result in results):
        raise typer.Exit(NO_ANSWER)


@app.command()
def profile(
    case: CaseArgument,
    out: Annotated[Path | None, typer.Option("--out", help="A folder to copy the Chrome trace to.")] = None,
    top: Annotated[int, typer.Option(min=1, help="Rows in each table.")] = 15,
    shapes: Annotated[bool, typer.Option("--shapes", help="Record the shapes of each operator's inputs.")] = False,
    memory: Annotated[bool, typer.Option("--memory", help="Record each allocation and release.")] = False,
    stacks: Annotated[bool, typer.Option("--stacks", help="Record Python's call stacks. Not on Paddle.")] = False,
    suite: SuiteOption = None,
    executor: ExecutorOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show where a step's time goes, by operator and by kernel, and write a Chrome trace."""
    from pipeline.errors import SetupError
    from pipeline.executors import dispatch
    from pipeline.measure import Job
    from pipeline.measure.comparison_text import format_metric
    from pipeline.results import State, new_id
    from pipeline.suite import load_suite
    from pipeline.worker.profiling import MEMORY, SHAPES, STACKS

    chosen = load_suite(suite).case(case, executor)
    if out:
        common.writable(out)
    details = tuple(name for name, asked in {SHAPES: shapes, MEMORY: memory, STACKS: stacks}.items() if asked)
    job = Job(chosen, trace_details=details)
    [result] = dispatch.measure_all([job], run=new_id(), launches=1, trace=True)
    if not result.profile:
        cause = "" if result.state is State.OK else f": {result.reason}"
        raise SetupError(f"{chosen.name} gave no profile{cause}")
    trace = shutil.copy(result.artifacts["trace"], out) if out else result.artifacts["trace"]
    if as_json:
        common.print_json(summary(result) | {"trace": trace, "profile": result.profile})
        return
    working = [row for row in result.profile.rows if row.kind != "idle"]
    total_ms = sum(row.ms for row in working) or 1
    _print_profile("operator", [(row.operator or row.name, row) for row in working], total_ms, top)
    _print_profile("kernel", [(row.name, row) for row in working if row.kind != "operator"], total_ms, top)
    busy = f", the device busy for {format_metric(result, 'device_time')}: {result.bound}-bound" if result.bound else ""
    common.console().print(f"{format_metric(result, 'step_time')} a step{busy}\nTrace: {trace}")


def _print_results(results: "list[Result]") -> None:
    from pipeline.measure.comparison_text import SHOWN, format_metric

    metrics = [metric for metric in SHOWN if any(metric in result.metrics for result in results)]
    headings = [f">{metric.replace('_', ' ')}" for metric in metrics]
    rows = []
    for result in results:
        values = [format_metric(result, metric) for metric in metrics]
        rows.append([result.case, result.state, *values, result.bound, result.reason])
    common.print_table(["case", "state", *headings, "bound", "note"], rows)


def _print_profile(heading: str, named_rows: "list[tuple[str, ProfileRow]]", total_ms: float, top: int) -> None:
    """Sum the rows by name and by their place in the model, and print the `top` that take the most time."""
    ms: dict[tuple[str, str], float] = defaultdict(float)
    calls: dict[tuple[str, str], float] = defaultdict(float)
    for name, row in named_rows:
        key = name, row.module or row.source
        ms[key] += row.ms
        calls[key] += row.calls
    slowest = sorted(ms, key=lambda key: (ms[key], calls[key]), reverse=True)[:top]
    rows = []
    for key in slowest:
        name, where = key
        time, share = quantity(ms[key] / 1000, "s"), percent(ms[key] / total_ms, signed=False)
        rows.append([name[:_LONGEST_NAME], where, f"{calls[key]:g}", time, share])
    if rows:
        common.print_table([heading, "where", ">calls", ">a step", ">share"], rows)


def summary(result: "Result") -> dict[str, object]:
    """What `--json` says of a result."""
    fields = {key: getattr(result, key) for key in ("case", "variant", "state", "reason", "bound")}
    return fields | {"metrics": {name: result.value(name) for name in result.metrics}}
