"""Checks a set-up without measuring anything, and says how to mend each fault."""

import ast
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pipeline import paths
from pipeline.environments import builder
from pipeline.errors import InputError, SetupError, nearest
from pipeline.faults import Fault
from pipeline.formatting import count, quantity
from pipeline.gpus import discovery, telemetry
from pipeline.results import now
from pipeline.stages import notifying
from pipeline.store import connect, runs
from pipeline.suite import Case, Suite, load_suite

LEAST_FREE_BYTES = 2**30


@dataclass(frozen=True)
class Check:
    subject: str
    state: Literal["ok", "warning", "fault"]
    found: str
    mend: str = ""


def examine(file: Path | None, *more: Callable[[Suite], Iterator[Check]]) -> list[Check]:
    try:
        suite = load_suite(file)
    except InputError as error:
        return [Check("suite", "fault", str(error), "edit that file, or start from `nightbench init`"), *_disk()]
    checks = [Check("suite", "ok", f"{suite.path or 'the built-in suite'} has {count(len(suite.cases), 'case')}")]
    for look in (_workloads, _environments, _gpus, _database, _notifications, *more):
        checks += look(suite)
    return list(dict.fromkeys([*checks, *_disk()]))


def _workloads(suite: Suite) -> Iterator[Check]:
    for case in suite.cases:
        if not case.builtin and (problem := _command_problem(case) if case.command else _function_problem(case)):
            yield Check(f"case {case.name.partition('[')[0]}", "fault", *problem)


def _command_problem(case: Case) -> tuple[str, str] | None:
    program = case.command[0]
    if case.environment.python or case.environment.requirements or program.startswith("python") or "{" in program:
        return None  # its environment may bring the program
    if shutil.which(case.root / program if os.sep in program else program):
        return None
    return f"there is no program {program}", "install it, or give its whole path in `command`"


def _function_problem(case: Case) -> tuple[str, str] | None:
    """The file is read, not run: its framework is in another environment."""
    file, _, name = str(case.workload).rpartition(":")
    path = case.root / Path(file).expanduser()
    try:
        module = ast.parse(path.read_bytes(), path)
    except OSError as error:
        return f"{path}: {error.strerror}", "`workload` is relative to the suite file"
    except SyntaxError as error:
        return f"{path}, line {error.lineno}: {error.msg}", "mend that line"
    functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
    if (function := functions.get(name)) is None:
        made_otherwise = any(
            name in (getattr(node, key, None) for key in ("id", "name", "asname")) for node in ast.walk(module)
        )
        return None if made_otherwise else (f"{path} has no function {name}", nearest(name, list(functions)))
    taken = [argument.arg for argument in function.args.args + function.args.kwonlyargs]
    unknown = [key for key in [*case.params, *(case.tune or {})] if key not in taken]
    if unknown and not function.args.kwarg and not function.decorator_list:
        return f"{name}() takes no parameter {unknown[0]}", nearest(unknown[0], taken)
    return None


def _environments(suite: Suite) -> Iterator[Check]:
    for name, case in {case.environment.name: case for case in suite.cases}.items():
        environment = builder.for_machine(case.environment, gpu=discovery.gpu_count() > 0)
        if environment.source and not shutil.which("git"):
            yield Check(f"environment {name}", "fault", "its `source` needs git", "install git")
        elif environment.requirements or environment.source or environment.python_version:
            yield Check(f"environment {name}", "ok", "uv builds it when a night needs it")
        else:
            try:
                python = builder.prepare(environment, gpu=False, root=case.root).python
                yield Check(f"environment {name}", "ok", f"{python} runs")
            except SetupError as error:
                yield Check(f"environment {name}", "fault", str(error), "point `python` at an interpreter")


def _gpus(suite: Suite) -> Iterator[Check]:
    try:
        cards = discovery.visible()
    except Fault as fault:
        yield Check("GPUs", "fault", fault.reason, "see what `nvidia-smi` says; a new driver needs a reboot")
        return
    yield Check("GPUs", "ok", discovery.hardware(cards).model if cards else "there are none, so cases run on the CPU")
    if busy := telemetry.neighbour(cards):
        yield Check("GPUs", "warning", busy, "end it before the night, or hide that card with CUDA_VISIBLE_DEVICES")
    for executor in suite.executors.values():
        if (executor.gpus or 0) > len(cards):
            found = f"it has `gpus = {executor.gpus}`, and this machine shows {len(cards)}"
            yield Check(f"executor {executor.name}", "warning", found, "run its cases on a host that has them")


def _database(suite: Suite) -> Iterator[Check]:
    try:
        with connect() as db:
            last, server = runs.last_night(db, before=now()), db.connection.info
            yield Check("database", "ok", f"Postgres {server.server_version // 10000} at {server.host}:{server.port}")
    except SetupError as error:
        yield Check("database", "fault", str(error), "check NIGHTBENCH_DATABASE_URL, or unset it for a private store")
        return
    if last and (age := (now() - last["started_at"]).total_seconds()) > suite.stale_after:
        yield Check(
            "nights", "fault", f"the last one ran {quantity(age, 's')} ago", "start `nightbench up`, or run one"
        )


def _notifications(suite: Suite) -> Iterator[Check]:
    for place, url in enumerate(suite.notify, 1):
        try:
            notifying.sender(url)
        except InputError as error:
            yield Check(f"notification target {place}", "fault", str(error), "see `notify` in the suite file")


def _disk() -> Iterator[Check]:
    for folder, setting in ((paths.home(), "NIGHTBENCH_HOME"), (paths.cache(), "NIGHTBENCH_CACHE")):
        free = shutil.disk_usage(folder).free
        found = f"{folder} has {quantity(free, 'B')} free"
        yield (
            Check("disk", "ok", found)
            if free >= LEAST_FREE_BYTES
            else Check("disk", "fault", found, f"make room, or move {setting}")
        )
