"""`nightbench incidents` and `nightbench exclude`: what people do in the morning."""

import getpass
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.common import JsonOption, SuiteOption, console, print_json
from pipeline.errors import InputError
from pipeline.states import UNRESOLVED, IncidentState

if TYPE_CHECKING:
    from pipeline.store.incidents import Incident

app = typer.Typer()
incidents = typer.Typer()
app.add_typer(incidents, name="incidents")

Number = Annotated[int, typer.Argument(metavar="ID", min=1, max=2**31 - 1)]
Who = Annotated[str | None, typer.Option("--by", help="Who decides.", show_default="your user name")]
All = Annotated[bool, typer.Option("--all", help="Also those that are over.")]


@incidents.callback(invoke_without_command=True)
def main(context: typer.Context, everything: All = False, as_json: JsonOption = False, _: SuiteOption = None) -> None:
    """List the unresolved incidents, largest first, or change one."""
    if context.invoked_subcommand is None:
        _print(as_json, states=None if everything else UNRESOLVED)


@incidents.command()
def acknowledge(
    number: Number,
    why: Annotated[str | None, typer.Option(help="A note for the others.")] = None,
    who: Who = None,
    as_json: JsonOption = False,
) -> None:
    """Say that someone is on it. It stays unresolved."""
    from pipeline.incidents import lifecycle

    lifecycle.acknowledge(number, who or getpass.getuser(), why)
    _print(as_json, numbers=[number])


@incidents.command()
def accept(
    numbers: Annotated[list[int], typer.Argument(metavar="ID...", min=1, max=2**31 - 1)],
    why: Annotated[str, typer.Option(help="Why the loss is worth it.")],
    patterns: Annotated[list[str] | None, typer.Option("--case", metavar="GLOB", help="Only these cases.")] = None,
    who: Who = None,
    as_json: JsonOption = False,
) -> None:
    """Make the slower software the baseline, and its level the reference."""
    from pipeline.incidents import lifecycle

    numbers = list(dict.fromkeys(numbers))
    lifecycle.accept_all(numbers, who or getpass.getuser(), _reason(why), patterns)
    _print(as_json, numbers=numbers)


@incidents.command()
def accept_missing(
    patterns: Annotated[list[str], typer.Argument(metavar="CASE...", help="Names or globs.")],
    why: Annotated[str, typer.Option(help="Why they are gone.")],
    who: Who = None,
    as_json: JsonOption = False,
) -> None:
    """Accept that cases no longer report some metrics, so that they are not invalid."""
    from pipeline.history import revising

    given_up = revising.give_up_metrics(patterns, who or getpass.getuser(), _reason(why))
    if as_json:
        return print_json({"cases": given_up})
    for case, metrics in given_up.items():
        console().print(f"{case} is no longer expected to report {', '.join(metrics)}.")
    return None


def _reason(why: str) -> str:
    if not why.strip():
        raise InputError("--why: give a reason; it is kept with the decision")
    return why


@app.command()
def exclude(
    run: Annotated[str, typer.Argument(metavar="RUN", help="Its id, as `run` and `incidents` print it.")],
    why: Annotated[str | None, typer.Option(help="What was wrong with it.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Take it back in.")] = False,
    who: Who = None,
    as_json: JsonOption = False,
) -> None:
    """Take a bad run out of the history, and recompute the verdicts. Nothing is deleted."""
    from pipeline.history import revising

    revising.exclude(run, None if undo else who or getpass.getuser(), why)
    if not as_json:
        console().print(f"Run {run} is {'back in' if undo else 'out of'} the history.\n")
    _print(as_json, states=UNRESOLVED)


def _print(as_json: bool, states: list[IncidentState] | None = None, numbers: list[int] | None = None) -> None:
    from pipeline.store import connect, incidents

    with connect() as db:
        found = [one for one in incidents.listed(db, states) if numbers is None or one.id in numbers]
    if as_json:
        print_json({"incidents": found})
    elif not found:
        console().print("No unresolved incidents." if states else "No incidents.")
    else:
        for each in found:
            print_incident(each)


def print_incident(incident: "Incident") -> None:
    from pipeline.incidents.sentences import next_steps

    decision = ": ".join(filter(None, [incident.changed_by, incident.changed_why]))
    state = f"{incident.state} by {decision}" if decision else incident.state
    console().print(f"Incident {incident.id} ({state})", style="bold red" if incident.unresolved else "bold")
    lines = [
        incident.summary,
        f"Cases: {', '.join(incident.cases)}",
        f"Last good run: {incident.last_good_run or 'none'}; first bad run: {incident.first_bad_run}",
    ]
    if incident.unresolved:
        lines += map(str, next_steps(incident.id, incident.explanation))
    console().print("".join(f"  {line}\n" for line in lines))
