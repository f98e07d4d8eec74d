"""`compare`: the check of a pull request, and any other A/B."""

from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli import common
from pipeline.cli.common import ExecutorOption, JsonOption, SuiteOption
from pipeline.cli.measure import summary

if TYPE_CHECKING:
    from pipeline.measure.pull_request import CaseCheck

app = typer.Typer()

_SIDE = "environment=NAME, revision=REF or PARAM=VALUE. Repeatable; without it, what is checked out."


@app.command()
def compare(
    cases: Annotated[
        list[str] | None, typer.Argument(metavar="[CASE]...", help="Names or globs.", show_default="the whole suite")
    ] = None,
    a: Annotated[list[str] | None, typer.Option("-a", metavar="SIDE", help=_SIDE)] = None,
    b: Annotated[list[str] | None, typer.Option("-b", metavar="SIDE", help=_SIDE)] = None,
    budget: Annotated[str, typer.Option(help="The most time to spend on the GPU, for all cases together.")] = "5m",
    fail_above: Annotated[
        str | None, typer.Option(help="The change that counts, such as 5%.", show_default="the case's min_change")
    ] = None,
    suite: SuiteOption = None,
    executor: ExecutorOption = None,
    as_json: JsonOption = False,
) -> None:
    """Is B worse than A in speed, memory, limits or outputs? Prints Markdown for a pull request."""
    from pipeline.executors import dispatch
    from pipeline.measure import pull_request
    from pipeline.measure.comparison_text import read_sides
    from pipeline.measure.pull_request_report import report
    from pipeline.suite import load_suite

    loaded, patterns = load_suite(suite), cases or []
    selected = loaded.select(patterns)
    named_exactly = [case for case in selected if [case.name] == patterns]
    chosen = common.on_one_executor(named_exactly or selected, executor)
    threshold = common.share("--fail-above", fail_above) if fail_above else None
    pairs = [read_sides(loaded, case, a or [], b or []) for case in chosen]

    checks = pull_request.check_all(loaded, pairs, dispatch.compare, common.duration("--budget", budget), threshold)
    if not as_json:
        print(report(checks, a or [], b or []))
    elif len(patterns) == len(checks) == 1:
        common.print_json(_as_json(checks[0]))
    else:
        common.print_json({"cases": [_as_json(check) for check in checks]})
    raise typer.Exit(pull_request.exit_status(checks))


def _as_json(check: "CaseCheck") -> dict[str, object]:
    fields: dict[str, object] = {key: getattr(check, key) for key in ("case", "status", "failures", "notes", "muted")}
    if not (found := check.comparison):
        return fields | {"verdict": "undecided", "reason": " ".join(check.notes)}
    speed = found.model_dump(include={"verdict", "reason", "ratio", "low", "high", "gpu_seconds", "outputs"})
    return speed | fields | {"a": summary(found.a), "b": summary(found.b)}
