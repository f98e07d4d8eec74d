"""Checks a set-up without measuring anything, and says how to mend each fault."""

import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pipeline import image_check, paths
from pipeline.environments import builder
from pipeline.errors import InputError, SetupError
from pipeline.executors import jobs, probe, slurm
from pipeline.faults import Fault, FaultKind
from pipeline.formatting import count, quantity
from pipeline.globs import table_of
from pipeline.gpus import discovery, telemetry
from pipeline.results import now
from pipeline.stages import notifying, waiting
from pipeline.store import connect, runs
from pipeline.suite import Case, Executor, Suite, load_suite

LEAST_FREE_BYTES = 2**30
VLLM_DRIVER = 580  # the oldest on which the wheel that we pin runs
_VLLM = re.compile(r"vllm(?![\w-])")


@dataclass(frozen=True)
class Check:
    subject: str
    state: Literal["ok", "warning", "fault"]
    found: str
    mend: str = ""


def examine(file: Path | None, *more: Callable[[Suite], Iterator[Check]]) -> list[Check]:
    """Run every check, and `more` of the caller's. A finding that several cases share is listed once."""
    try:
        suite = load_suite(file)
    except InputError as error:
        return [Check("suite", "fault", str(error), "edit that file, or start from `nightbench init`"), *_disk()]
    checks = [Check("suite", "ok", f"{suite.path or 'the built-in suite'} has {count(len(suite.cases), 'case')}")]
    own = (_checkout, _workloads, _environments, _gpus, _slurm, _database, _damaged_files, _notifications)
    for look in (*own, *more):
        checks += look(suite)
    return list(dict.fromkeys([*checks, *_disk()]))


def _checkout(suite: Suite) -> Iterator[Check]:
    """Fetch the branch that nights run, and read its suite file, as a night would."""
    if not suite.checkout:
        return
    from pipeline.stages import checking_out  # which is slow to import, and most suites have no `[checkout]`

    try:
        if tip := checking_out.fetch_tip(suite):
            checking_out.suite_at(suite, tip)
            yield Check("checkout", "ok", f'{suite.checkout.branch} is at {tip.commit[:10]} ("{tip.subject}")')
    except (SetupError, InputError) as error:
        yield Check("checkout", "fault", str(error), "push the suite file to the branch that `[checkout]` names")


def _workloads(suite: Suite) -> Iterator[Check]:
    for case in suite.cases:
        is_in_an_image = case.command and case.executor.kubernetes
        if not is_in_an_image and (problem := case.target.problem()):
            yield Check(f"case {table_of(case.name)}", "fault", problem.what, problem.fix)


def _environments(suite: Suite) -> Iterator[Check]:
    for name, case in {case.environment.name: case for case in suite.cases if not case.executor.kubernetes}.items():
        environment = builder.for_machine(case.environment, gpu=discovery.gpu_count() > 0)
        if environment.image or (case.executor.on_slurm and case.environment.gpu and case.environment.gpu.image):
            yield _image(case)
        elif environment.source and not shutil.which("git"):
            yield Check(f"environment {name}", "fault", "its `source` needs git", "install git")
        elif environment.requirements or environment.source or environment.python_version:
            yield Check(f"environment {name}", "ok", "uv builds it when a night needs it")
        else:
            try:
                python = builder.prepare(environment, gpu=False, root=case.root).python
                yield Check(f"environment {name}", "ok", f"{python} runs")
            except SetupError as error:
                yield Check(f"environment {name}", "fault", str(error), "point `python` at an interpreter")


def _image(case: Case) -> Check:
    subject = f"environment {case.environment.name}"
    try:
        # The machine that submits jobs often has no container runtime.
        report = probe.on_a_node(image_check.examine, case) if case.executor.on_slurm else image_check.examine(case)
    except SetupError as error:
        return Check(subject, "fault", str(error), "see its `image`, `runtime`, `python` and `mounts`")
    except Fault as fault:
        return Check(subject, "warning", f"no node was checked; {fault.reason}", "try again when the queue is short")
    if report.has_run:
        return Check(subject, "ok", report.sentence)
    return Check(subject, "warning", report.sentence, "to have it tried before a night, pull it and ask again")


def _gpus(suite: Suite) -> Iterator[Check]:
    cases_here = [case for case in suite.cases if not case.executor.on_cluster]
    if not cases_here:
        return
    try:
        cards = discovery.visible()
    except Fault as fault:
        yield Check("GPUs", "fault", fault.reason, "see what `nvidia-smi` says; a new driver needs a reboot")
        return
    yield Check("GPUs", "ok", discovery.hardware(cards).model if cards else "there are none, so cases run on the CPU")
    if cards:
        yield from _driver_for_vllm(cases_here, discovery.hardware(cards).driver)
    if busy := telemetry.neighbour(cards):
        yield Check("GPUs", "warning", busy, "end it before the night, or hide that card with CUDA_VISIBLE_DEVICES")
    for executor in suite.executors.values():
        if not executor.on_cluster and (executor.gpus or 0) > len(cards):
            found = f"it has `gpus = {executor.gpus}`, and this machine shows {len(cards)}"
            yield Check(f"executor {executor.name}", "warning", found, "run its cases on a host that has them")


def _slurm(suite: Suite) -> Iterator[Check]:
    for executor in suite.executors.values():
        cases = [case for case in suite.cases if case.executor == executor]
        if executor.on_slurm and cases:
            requests = list(_slurm_requests(executor, cases))
            yield from requests
            if all(check.state == "ok" for check in requests):
                yield from _slurm_node(executor, cases)


def _slurm_requests(executor: Executor, cases: list[Case]) -> Iterator[Check]:
    """Ask Slurm whether it would take each size of job that the cases need. Nothing is submitted."""
    subject = f"executor {executor.name}"
    by_timeout = sorted(cases, key=lambda case: case.timeout)
    longest_of_each_size = {(case.gpus, case.nodes, case.exclusive): case for case in by_timeout}
    for case in longest_of_each_size.values():
        seconds = min(jobs.time_limit(case, jobs.measuring_seconds(case)), executor.window)
        try:
            jobs.require_room(case)
            yield Check(subject, "ok", f"for {case.name}, {slurm.try_out(slurm.resources(case, seconds))}")
        except Fault as fault:
            yield Check(subject, "fault", f"{case.name}: {fault.reason}", "raise the executor's `gpus`")
        except SetupError as error:
            yield Check(subject, "fault", f"for {case.name}, {error}", "see its `slurm` table, and what `sinfo` says")


def _slurm_node(executor: Executor, cases: list[Case]) -> Iterator[Check]:
    subject = f"executor {executor.name}"
    mend = "the nodes need their GPUs, and the same nightbench, suite, NIGHTBENCH_HOME and NIGHTBENCH_CACHE"
    try:
        node = probe.visit(max(cases, key=lambda case: case.gpus))
    except SetupError as error:
        yield Check(subject, "fault", str(error), mend)
    except Fault as fault:
        if fault.kind is FaultKind.OUT_OF_TIME:
            yield Check(subject, "warning", f"no node was checked; {fault.reason}", "try again when the queue is short")
        else:
            yield Check(subject, "fault", fault.reason, mend)
    else:
        yield Check(subject, "ok", f"a job ran on {node.name}, with {node.hardware.model}")
        if node.hardware.driver and node.cores == 1:
            found = "a job gets one core for its GPU, so loaders and the host will hold it back"
            yield Check(subject, "warning", found, "set `cpus_per_gpu` in its `slurm` table")
        yield from _driver_for_vllm(cases, node.hardware.driver)


def _driver_for_vllm(cases: list[Case], driver: str) -> Iterator[Check]:
    major = driver.partition(".")[0]
    if not major.isdigit() or int(major) >= VLLM_DRIVER:
        return
    for case in filter(_uses_vllm, cases):
        # We know the build only in our own environment. A user's may be one for an older driver.
        is_ours = case.environment.name == "vllm"
        found = f"vLLM's wheel needs driver {VLLM_DRIVER} or newer, and its machine has {driver}"
        mend = "upgrade the driver, or give the case an environment with a vLLM that was built for this one"
        yield Check(f"environment {case.environment.name}", "fault" if is_ours else "warning", found, mend)


def _uses_vllm(case: Case) -> bool:
    service = case.service.command if case.service else []
    names = [case.workload or "", *case.environment.requirements, *case.command[:1], *service[:1]]
    return case.gpus > 0 and any(_VLLM.match(name) for name in names)


def _database(suite: Suite) -> Iterator[Check]:
    try:
        with connect() as db:
            stale = notifying.stale_nights(db, suite, now())
            server = db.connection.info
            yield Check("database", "ok", f"Postgres {server.server_version // 10000} at {server.host}:{server.port}")
    except SetupError as error:
        yield Check("database", "fault", str(error), "check NIGHTBENCH_DATABASE_URL, or unset it for a private store")
        return
    for night in stale:
        age = quantity((now() - night.started_at).total_seconds(), "s")
        mend = "start `nightbench up`, or run one"
        if night.suite in (None, runs.suite_name(suite)):
            yield Check("nights", "fault", f"the last one ran {age} ago", mend)
        else:
            yield Check("nights", "warning", f"the last one of {night.suite} ran {age} ago", mend)


def _damaged_files(suite: Suite) -> Iterator[Check]:
    for file in waiting.damaged_files():
        yield Check("results", "warning", f"{file} cannot be read, so its night lacks it", "look at it, and delete it")


def _notifications(suite: Suite) -> Iterator[Check]:
    targets = {f"notification target {place}": url for place, url in enumerate(suite.notify, 1)}
    for case in suite.cases:
        for place, url in enumerate(case.notify, 1):
            targets[f"notification target {place} of {table_of(case.name)}"] = url
    for subject, url in targets.items():
        try:
            notifying.sender(url)
        except InputError as error:
            yield Check(subject, "fault", str(error), "see `notify` in the suite file")


def _disk() -> Iterator[Check]:
    for folder, setting in ((paths.home(), "NIGHTBENCH_HOME"), (paths.cache(), "NIGHTBENCH_CACHE")):
        free = shutil.disk_usage(folder).free
        found = f"{folder} has {quantity(free, 'B')} free"
        if free >= LEAST_FREE_BYTES:
            yield Check("disk", "ok", found)
        else:
            yield Check("disk", "fault", found, f"make room, or move {setting}")
