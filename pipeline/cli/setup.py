"""`nightbench init` and `nightbench doctor`."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.common import JsonOption, SuiteOption, console, print_json, writable
from pipeline.errors import FINE, NO_ANSWER, WRONG_INPUT, InputError, SetupError
from pipeline.paths import shipped

if TYPE_CHECKING:
    from pipeline.doctor import Check
    from pipeline.suite import Suite

app = typer.Typer()

_STYLES = {"ok": "green", "warning": "yellow", "fault": "bold red"}


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", file_okay=False, help="Where to write it.")] = Path(),
    as_json: JsonOption = False,
) -> None:
    """Write a starter suite with a working example."""
    files = [folder / "nightbench.toml", folder / "bench.py"]
    for file in files:
        if file.exists():
            raise InputError(f"{file} exists already, so nothing was written; name another folder")
    writable(folder)
    for file in files:
        shutil.copyfile(shipped("examples") / "workload" / file.name, file)
    if as_json:
        print_json({"files": files})
    else:
        console().print(f"Wrote {files[0]} and {files[1]}. Try `nightbench run` beside them, then put your model in.")


@app.command()
def doctor(suite_file: SuiteOption = None, as_json: JsonOption = False) -> None:
    """Check the suite, environments, GPUs, clusters, database and Airflow, and say how to mend each fault."""
    from pipeline.doctor import examine

    checks = examine(suite_file, _pools, _kubernetes)
    if as_json:
        print_json({"checks": checks})
    else:
        for check in checks:
            _print_check(check)
    faulty = [check.subject for check in checks if check.state == "fault"]
    if "suite" in faulty:
        raise typer.Exit(WRONG_INPUT)
    raise typer.Exit(NO_ANSWER if faulty else FINE)


def _print_check(check: "Check") -> None:
    console().print(f"{check.state:8}", style=_STYLES[check.state], end="")
    console().print(f"{check.subject}: {check.found}")
    if check.mend:
        console().print(f"{'':8}To mend: {check.mend}")


def _pools(suite: "Suite") -> Iterator["Check"]:
    from pipeline.doctor import Check
    from pipeline.scheduler import missing_pools

    try:
        missing = missing_pools(suite)
    except SetupError as error:
        yield Check("Airflow", "fault", str(error), "see that `airflow pools list` works here")
        return
    for pool in missing or []:
        found = f"the pool {pool} does not exist, so its tasks would wait for ever"
        yield Check("Airflow", "fault", found, f"airflow pools set {pool} GPUS nightbench, or restart `nightbench up`")
    if missing == []:
        yield Check("Airflow", "ok", "it has every pool")


def _kubernetes(suite: "Suite") -> Iterator["Check"]:
    from pipeline.doctor import Check
    from pipeline.scheduler import kubernetes, pools

    if not any(case.executor.kubernetes for case in suite.cases):
        return
    if not kubernetes.is_installed():
        yield Check("Kubernetes", "fault", "Airflow's provider for it is not installed", kubernetes.INSTALL)
        return
    try:
        executors = pools.airflow_executors()
    except SetupError as error:
        yield Check("Kubernetes", "fault", str(error), "see that `airflow config list` works here")
        return
    if executors is None:
        found = "this shell is set up for no Airflow, and the one that `nightbench up` runs starts no pods"
        yield Check("Kubernetes", "warning", found, "run `nightbench doctor` beside your Airflow's scheduler")
    elif kubernetes.AIRFLOW_EXECUTOR in executors:
        yield Check("Kubernetes", "ok", f"Airflow has {kubernetes.AIRFLOW_EXECUTOR}")
    else:
        yield Check("Kubernetes", "fault", f"Airflow has only {executors}", kubernetes.ENABLE)
