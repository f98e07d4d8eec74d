"""`nightbench tune`: search a case's knobs now."""

import json
from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pipeline.cli import common
from pipeline.cli.common import ExecutorOption, JsonOption, SuiteOption
from pipeline.errors import NO_ANSWER, InputError
from pipeline.formatting import count, quantity

if TYPE_CHECKING:
    from pipeline.suite import Case
    from pipeline.tune import Trial, Tuning

app = typer.Typer()

_BY_HAND = "manual-"


class Mode(StrEnum):
    profile = "profile"
    costmodel = "costmodel"


@app.command()
def tune(
    name: Annotated[str, typer.Argument(metavar="CASE", show_default=False)],
    out: Annotated[
        Path | None, typer.Option(help="Keep the tuning and the best setting here, with no database.")
    ] = None,
    budget: Annotated[str, typer.Option(metavar="TIME", help="GPU time, the final checks included.")] = "10m",
    mode: Annotated[Mode, typer.Option(help="Measure, or predict from earlier trials with no GPU.")] = Mode.profile,
    trials: Annotated[int | None, typer.Option(min=1, help="The most trials.", show_default="100")] = None,
    patience: Annotated[
        int | None, typer.Option(min=1, help="Stop after this many trials with no gain.", show_default="20")
    ] = None,
    rollback: Annotated[bool, typer.Option("--rollback", help="Go back to the setting before this one.")] = False,
    suite: SuiteOption = None,
    executor: ExecutorOption = None,
    as_json: JsonOption = False,
) -> None:
    """Search for the fastest setting that does the same work, and promote it if it wins."""
    seconds = common.duration("--budget", budget)

    from pipeline.results import new_id
    from pipeline.suite import load_suite
    from pipeline.tune import session as stage
    from pipeline.tune.journal import interrupted

    loaded = load_suite(suite)
    case = loaded.case(name, executor)
    if rollback:
        _roll_back(case, out, as_json)
        return
    if not stage.tunable(case):
        fix = "it has `tune = false`" if case.tune is False else "list its knobs, like `tune = { workers = [1, 2, 4] }`"
        raise InputError(f"{case.name} has nothing to tune: {fix}")
    resumed = interrupted(case, _BY_HAND) if mode == "profile" else None
    asked: dict[str, Any] = {"id": resumed or _BY_HAND + new_id()[:12], "mode": mode.value}
    asked |= {"budget": seconds, "max_trials": trials, "patience": patience}
    asked = {key: value for key, value in asked.items() if value is not None}
    if resumed:
        common.console(stderr=True).print(f"resuming {resumed}")
    if out:
        tuning = stage.tune(stage.TuneRequest(case=case, history=_history(out, case), **asked))
        _write(out, tuning)
    else:
        from pipeline.incidents import variants

        tuning = stage.tune(variants.request(loaded, case, **asked))
        variants.record(tuning)
    if as_json:
        common.print_json(tuning)
    else:
        _summarise(tuning)
    if not tuning.predictions and not any(trial.throughput for trial in tuning.trials):
        raise typer.Exit(NO_ANSWER)


def _roll_back(case: "Case", out: Path | None, as_json: bool) -> None:
    from pipeline.incidents import variants

    if out:
        raise InputError("--rollback changes the database, so it cannot go with --out")
    said = variants.roll_back(case)
    if as_json:
        common.print_json({"case": case.name, "message": said})
    else:
        common.console().print(said)


def _history(folder: Path, case: "Case") -> "list[Trial]":
    """The trials of this case that the folder holds."""
    from pipeline.tune import Tuning, earlier_trials

    found = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in folder.glob("tuning-*.json"):
            try:
                found.append(Tuning.model_validate_json(path.read_bytes()))
            except ValueError:
                raise InputError(f"--out: {path} is not a tuning; move it, or choose another folder") from None
    except OSError as error:
        raise InputError(f"--out: {error}") from None
    return earlier_trials((t for t in found if (t.case, t.executor) == (case.name, case.executor.name)), case.params)


def _write(folder: Path, tuning: "Tuning") -> None:
    import yaml

    (folder / f"tuning-{tuning.id}.json").write_text(tuning.model_dump_json(indent=2), "utf-8")
    if tuning.mode == "profile" and any(trial.throughput for trial in tuning.trials):
        (folder / "best.json").write_text(json.dumps(tuning.best, indent=2) + "\n", "utf-8")
        (folder / "best.yaml").write_text(yaml.safe_dump(tuning.best, sort_keys=False), "utf-8")


def _summarise(tuning: "Tuning") -> None:
    from pipeline.tune.knobs import changes
    from pipeline.tune.outcome import spelled

    say = common.console().print
    if tuning.predictions:
        common.print_table(
            ["setting", ">step time", ">95% interval", ">peak memory"],
            (
                [
                    spelled(p.params),
                    quantity(p.step_time, "s"),
                    f"{quantity(p.low, 's')} to {quantity(p.high, 's')}",
                    quantity(p.peak_memory, "B"),
                ]
                for p in tuning.predictions
            ),
        )
    if tuning.trials:
        common.print_table(
            ["setting", "state", ">step time", ">peak memory", ">GPU time", "note"],
            (
                [
                    spelled(changes(t.params, tuning.default)),
                    t.state.replace("_", " "),
                    quantity(t.step_time, "s"),
                    quantity(t.peak_memory, "B"),
                    quantity(t.gpu_seconds, "s"),
                    t.reason,
                ]
                for t in sorted(tuning.trials, key=lambda trial: -(trial.throughput or 0))
            ),
        )
        states = Counter(trial.state.replace("_", " ") for trial in tuning.trials)
        tally = ", ".join(f"{number} {state}" for state, number in states.most_common())
        say(f"{count(len(tuning.trials), 'trial')} ({tally}) in {quantity(tuning.gpu_seconds, 's')} of GPU time.")
    say(tuning.reason)
    if tuning.promoted:
        times = " to ".join(quantity(time, "s") for time in (tuning.default_step_time, tuning.best_step_time))
        say(f"A step goes from {times}. Best setting: {json.dumps(tuning.best)}")
