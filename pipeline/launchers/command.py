"""One launch of a command case: start its service, run the command once, and read what it wrote."""

import contextlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from pipeline.errors import nearest
from pipeline.faults import Fault, FaultKind
from pipeline.gpus import telemetry
from pipeline.launchers import metrics, service
from pipeline.launchers.command_output import Measured, Output, reported, with_speed
from pipeline.launchers.launch import ActiveLaunch, free_port
from pipeline.launchers.servers import Recipe, Servers
from pipeline.processes.process import LOG_BYTES, Process
from pipeline.results import METRICS, Launch, Metric, Result
from pipeline.time_limit import TimeLimit

_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
_SCRIPT, _LARGEST_SCRIPT = re.compile(r".{1,250}\.(py|sh)"), 2**20
_LOOK_EVERY = 0.2


class Invocation(ActiveLaunch):
    """A command cannot be driven step by step, so it runs once, and its mean step answers for all that are asked."""

    _logs = ""

    def start(self, servers: Servers, checking: bool = False) -> None:
        case, python = self.plan.side.case, self.plan.built.python
        scene = tuple(sorted(self.plan.variables.items()))
        about = servers.get(Recipe(python, scene, case.root, self._lease.cores), self.limit).about
        self.result = self.result.but(software=self.plan.software(python=about["python"], packages=about["packages"]))
        self._cancelled, self._port = servers.closed, free_port()
        self._items = metrics.declared_items(case, self.params) or 1
        self._values = {name: v if isinstance(v, str) else json.dumps(v) for name, v in self.params.items()}
        self._check_placeholders()
        ours = {"port": str(self._port), "scratch": self._scratch.name, "python": str(python)}
        self._values = ours | {"gpus": self._lease.variables["CUDA_VISIBLE_DEVICES"]} | self._values
        self._variables = self.plan.variables | self._lease.variables
        self._variables |= {name: self._fill(self._variables[name]) for name in case.env if name in self._variables}
        self._variables["PATH"] = f"{python.parent}{os.pathsep}{self._variables.get('PATH', os.defpath)}"
        self._memory_before = self._most_memory = telemetry.memory_used(self._lease.cards)[0]
        self._measured: Measured = {}
        self._slowed: list[bool] = []

    def steps(self, count: int = 1) -> list[float]:
        self._measured = self._measured or self._run()
        self.samples += self.steady * count
        return self.steady * count

    def run_for(self, seconds: float) -> None:
        self.steps()

    @property
    def steady(self) -> list[float]:
        return [self._items / self._measured["throughput"][0]]

    def finish(self) -> Result:
        self.result = self.result.but(telemetry=self._watch.summary())
        if self._watch.intruders:
            raise Fault(telemetry.describe(self._watch.intruders), FaultKind.CONTAMINATED)
        if self.result.telemetry and 2 * sum(self._slowed) > len(self._slowed):
            reasons = ", ".join(self.result.telemetry.throttled)
            raise Fault(f"the GPU was throttled for most of the run ({reasons})", FaultKind.THROTTLED)
        seen: Measured = {}
        if self.setup_time:
            seen["setup_time"] = self.setup_time, METRICS["setup_time"]
        if self._lease.cards:  # from a few looks a second, which is too rough to judge
            seen["peak_memory"] = self._most_memory - self._memory_before, Metric(unit="B")
        seen |= self._measured
        return self.result.but(
            metrics={name: metric for name, (_, metric) in seen.items()},
            launches=[Launch(metrics={name: value for name, (value, _) in seen.items()}, samples=self.steady)],
        )

    def trace(self, steps: int, path: Path) -> None:
        raise Fault("a command cannot be traced")

    @property
    def log(self) -> str:
        return self._logs

    def _run(self) -> Measured:
        case, printed = self.plan.side.case, Path(self._scratch.name, ".stdout")
        output = None
        if case.output:
            output = Output(case.root / Path(self._fill(case.output)).expanduser(), case.output)
        elif case.format or case.pattern:
            output = Output(printed, "its output")
        with contextlib.ExitStack() as stack:
            server = self._serve(stack) if case.service else None
            command = self._spawn(stack, "command", case.command, printed if output and not case.output else None)
            started = time.perf_counter()
            self._wait(lambda: command.ends_within(_LOOK_EVERY) or bool(server and server.ends_within(0)), self.limit)
            wall = time.perf_counter() - started
            if server:
                service.require_alive(server, "while it was measured")
            if command.wait(self.limit) != 0:
                raise Fault.death(command.status, command.log or self._end_of(printed))
        if output is None:
            return with_speed({}, None, self._items, wall)
        try:
            readings = output.read(case)
            return with_speed(reported(readings), readings.format, self._items, wall)
        except Fault as fault:
            raise Fault(self._mask(fault.reason), fault.kind) from None

    def _serve(self, stack: contextlib.ExitStack) -> Process:
        """Every launch has a server of its own, so that none inherits a warm cache."""
        wanted, started = self.plan.side.case.service, time.perf_counter()
        assert wanted
        server = self._spawn(stack, "service", wanted.command)
        try:
            self._wait(lambda: service.is_ready(server, self._port, wanted.ready), self.limit.within(wanted.timeout))
        except Fault as fault:
            why = f"the service was not ready on port {self._port}; " * (fault.failure == "timed_out")
            raise Fault(why + fault.reason, fault.kind) from None
        self.setup_time = time.perf_counter() - started
        return server

    def _spawn(self, stack: contextlib.ExitStack, role: str, argv: list[str], stdout: Path | None = None) -> Process:
        process = Process.spawn(
            [self._script(self._fill(argument)) for argument in argv],
            variables=self._variables,
            cwd=self.plan.side.case.root,
            cores=self._lease.cores,
            leases=self._lease.locks,
            stdout=stack.enter_context(stdout.open("wb")) if stdout else None,
        )

        def keep_log() -> None:
            if text := process.log + (self._end_of(stdout) if stdout else ""):
                self._logs += f"--- {role}\n{text}"

        stack.callback(keep_log)
        return stack.enter_context(process)

    def _wait(self, done: Callable[[], bool], limit: TimeLimit) -> None:
        while not done():
            limit.check()
            if self._cancelled.is_set():
                raise Fault("cancelled", FaultKind.CANCELLED)
            if self._lease.cards:
                self._watch.look()
                self._slowed.append(self.throttled)
                self._most_memory = max(self._most_memory, telemetry.memory_used(self._lease.cards)[0])

    def _end_of(self, path: Path) -> str:
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            if file.seek(max(path.stat().st_size - LOG_BYTES, 0)):
                file.readline()  # the cut may have halved a secret
            return self._mask(file.read().decode(errors="replace"))
        return ""

    def _fill(self, text: str) -> str:
        """Other braces stay, as in JSON or a shell's ${NAME}."""
        return _PLACEHOLDER.sub(lambda found: self._values.get(found[1], found[0]), text)

    def _check_placeholders(self) -> None:
        """A parameter that reaches no argument would label one measurement as several."""
        case = self.plan.side.case
        texts = [*case.command, *(case.service.command if case.service else []), *case.env.values()]
        used = [name for text in texts for name in _PLACEHOLDER.findall(text)]
        for name in [*self.params, *(case.tune or {})]:
            if name not in used and name != case.items:
                hint = f"; {nearest(name, used)}" if used else ""
                raise Fault(f"the parameter {name} has no effect, as no argument holds {{{name}}}{hint}")
            if name not in self.params:
                raise Fault(f"tune: {name} needs a value in `params` to start from")

    def _script(self, argument: str) -> str:
        """A script that an argument names is recorded, and an earlier night's text can be run in its place."""
        root = self.plan.side.case.root
        file = root / argument
        if not _SCRIPT.fullmatch(argument) or not file.is_file() or file.stat().st_size > _LARGEST_SCRIPT:
            return argument
        key, today = os.path.relpath(file, root), file.read_text("utf-8", "replace")
        text = self.plan.old.get(key, today)
        self._note_sources(self.result.software.sources | {key: text})
        if text == today:
            return argument
        # Among links to today's files, so that it finds its neighbours and the user's folder is not touched.
        mirror = Path(tempfile.mkdtemp(dir=self._scratch.name))
        for neighbour in set(file.parent.iterdir()) - {file}:
            (mirror / neighbour.name).symlink_to(neighbour)
        (mirror / file.name).write_text(text, "utf-8")
        shutil.copymode(file, mirror / file.name)
        return str(mirror / file.name)
