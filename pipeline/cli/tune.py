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
    from pipeline.tune import Prediction, Tuning

app = typer.Typer()

_BY_HAND = "manual-"  # how the id of a tuning that this command started begins


class Mode(StrEnum):
    """The values of `pipeline.tune.Mode`, which is too slow to import for `--help`."""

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

    from pipeline.executors import dispatch
    from pipeline.results import new_id
    from pipeline.suite import load_suite
    from pipeline.tune import earlier_trials, folder, session
    from pipeline.tune.journal import interrupted

    loaded = load_suite(suite)
    case = loaded.case(name, executor)
    if rollback:
        _roll_back(case, out, as_json)
        return
    if not session.tunable(case):
        fix = "it has `tune = false`" if case.tune is False else "list its knobs, like `tune = { workers = [1, 2, 4] }`"
        raise InputError(f"{case.name} has nothing to tune: {fix}")

    options: dict[str, Any] = {"id": _BY_HAND + new_id()[:12], "mode": mode.value, "budget": seconds}
    options |= {key: value for key, value in {"max_trials": trials, "patience": patience}.items() if value}
    if out:
        earlier = folder.read_tunings(out, case)
        history, current = earlier_trials(earlier, case.params), folder.present_setting(earlier, case)
        request = session.TuneRequest(case=case, history=history, current=current, **options)
    else:
        from pipeline.incidents import variants

        request = variants.request(loaded, case, **options)
    if mode is Mode.profile and (resumed := interrupted(request, _BY_HAND)):
        common.console(stderr=True).print(f"resuming {resumed}")
        request = request.but(id=resumed)

    tuning = dispatch.tune(request)
    if out:
        folder.write_tuning(out, tuning)
    else:
        variants.record(tuning)
    if as_json:
        common.print_json(tuning)
    else:
        _print_tuning(tuning)
    if not tuning.has_answer:
        raise typer.Exit(NO_ANSWER)


def _roll_back(case: "Case", out: Path | None, as_json: bool) -> None:
    from pipeline.incidents import variants
    from pipeline.masking import mask_text

    if out:
        raise InputError("--rollback changes the database, so it cannot go with --out")
    message = mask_text(variants.roll_back(case))
    if as_json:
        common.print_json({"case": case.name, "message": message})
    else:
        common.console().print(message)


def _print_tuning(tuning: "Tuning") -> None:
    if tuning.predictions:
        _print_predictions(tuning.predictions)
    if tuning.trials:
        _print_trials(tuning)
    common.console().print(tuning.reason)
    if tuning.promoted:
        before, after = quantity(tuning.default_step_time, "s"), quantity(tuning.best_step_time, "s")
        common.console().print(f"A step goes from {before} to {after}. Best setting: {json.dumps(tuning.best)}")
        print(tuning.adoption)  # It is there to be copied, so it must not be wrapped.


def _print_predictions(predictions: "list[Prediction]") -> None:
    from pipeline.tune.knobs import describe_setting

    rows = [
        [
            describe_setting(prediction.params),
            quantity(prediction.step_time, "s"),
            f"{quantity(prediction.low, 's')} to {quantity(prediction.high, 's')}",
            quantity(prediction.peak_memory, "B"),
        ]
        for prediction in predictions
    ]
    common.print_table(["setting", ">step time", ">95% interval", ">peak memory"], rows)


def _print_trials(tuning: "Tuning") -> None:
    from pipeline.tune.knobs import changes, describe_setting

    rows = [
        [
            describe_setting(changes(trial.params, tuning.default)),
            trial.state.replace("_", " "),
            quantity(trial.step_time, "s"),
            quantity(trial.peak_memory, "B"),
            quantity(trial.gpu_seconds, "s"),
            trial.reason,
        ]
        for trial in sorted(tuning.trials, key=lambda trial: -(trial.throughput or 0))
    ]
    common.print_table(["setting", "state", ">step time", ">peak memory", ">GPU time", "note"], rows)
    states = Counter(trial.state.replace("_", " ") for trial in tuning.trials)
    tally = ", ".join(f"{number} {state}" for state, number in states.most_common())
    gpu_time = quantity(tuning.gpu_seconds, "s")
    common.console().print(f"{count(len(tuning.trials), 'trial')} ({tally}) in {gpu_time} of GPU time.")
