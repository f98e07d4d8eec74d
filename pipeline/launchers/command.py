"""A launch of a command: start its service, run the command once, and read what it wrote."""

import contextlib
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from pipeline.faults import Fault, FaultKind
from pipeline.gpus import telemetry
from pipeline.gpus.leases import Lease
from pipeline.launchers import container, metrics, nodes, service
from pipeline.launchers.command_output import MOST_ERROR_BYTES, Output, Run, reported, summarize
from pipeline.launchers.launch import TELEMETRY_EVERY, ActiveLaunch, free_port
from pipeline.launchers.metrics import Measured
from pipeline.launchers.servers import Servers
from pipeline.launchers.side import PreparedSide
from pipeline.processes.process import LOG_BYTES, Process
from pipeline.processes.spool import Spool
from pipeline.results import METRICS, Launch, Metric, Params, Result
from pipeline.suite.model import Service
from pipeline.suite.targets import fill_placeholders
from pipeline.time_limit import TimeLimit
from pipeline.worker.clock import host_loop

_TIME_MARGIN = 1.2  # a service gets another run only if this many times the last run's seconds are left
_HOST_PROBES = 15  # before a command and after it; each takes about a millisecond


class CommandLaunch(ActiveLaunch):
    """A command cannot be driven step by step. It runs once, and its one sample is the mean step of that run."""

    def __init__(self, plan: PreparedSide, lease: Lease, limit: TimeLimit) -> None:
        super().__init__(plan, lease, limit)
        self._case = plan.side.case
        self._port = free_port()
        self._stdout = Path(self._scratch.name, ".stdout")
        self._log = ""
        self._last_run: Run | None = None
        self._service: Process | None = None
        self._service_stack = contextlib.ExitStack()
        self._earlier_runs: list[float] = []  # the mean step of each run that its service has served
        self._run_seconds = 0.0
        self._throttled_polls: list[bool] = []
        self._host_loops: list[float] = []

    def start(self, servers: Servers, checking: bool = False) -> None:
        self._cancelled = servers.closed
        self.items = metrics.declared_items(self._case, self.params) or 1
        try:
            self._case.target.check_params(self.params)
        except ValueError as error:
            raise Fault(str(error)) from None
        self._memory_before = self._most_memory = telemetry.memory_used(self._lease.cards).used

    def steps(self, count: int = 1) -> list[float]:
        """Run the command, unless it has run, and return its one sample."""
        if self._last_run is None:
            self._last_run = self._run()
            self.timing.samples = [self._last_run.mean_step]
            if self._earlier_runs:
                service.require_cold_cache(self._earlier_runs[0], self._last_run.mean_step)
        return self.samples

    def run_again(self) -> bool:
        if not self._service or not self._case.service or _TIME_MARGIN * self._run_seconds > self.limit.left:
            return False
        if self._case.service.reset:
            service.reset(self._service, self._port, self._case.service.reset, self.limit)
        self._earlier_runs += self.samples
        self._last_run, self._throttled_polls, self.setup_time = None, [], 0
        return True

    def close(self) -> None:
        self._service_stack.close()
        super().close()

    def run_for(self, seconds: float) -> None:
        self.steps()

    @property
    def peak_memory(self) -> float:
        return self._most_memory - self._memory_before

    @property
    def log(self) -> str:
        return self._log

    def pause(self, paused: bool = True) -> None:
        """There is nothing to freeze: its processes end within `steps`."""

    def finish(self) -> Result:
        self.result = self.result.but(telemetry=self._watch.summary())
        self._require_no_intruders()
        self._require_own_files()
        if sum(self._throttled_polls) > len(self._throttled_polls) / 2:
            raise Fault(f"the GPU was throttled for most of the run ({self._throttle_reasons()})", FaultKind.THROTTLED)
        measured: Measured = {"host_loop": (statistics.median(self._host_loops), METRICS["host_loop"])}
        if self.setup_time:
            measured["setup_time"] = self.setup_time, METRICS["setup_time"]
        if self._lease.cards:  # from a few readings a second, which is too rough to judge
            measured["peak_memory"] = self.peak_memory, Metric(unit="B")
        assert self._last_run, "a command is run before it is finished"
        measured |= self._last_run.measured
        values = {name: value for name, (value, _) in measured.items()}
        meanings = {name: metric for name, (_, metric) in measured.items()}
        launch = Launch(metrics=values, samples=self.samples)
        return self.result.but(metrics=meanings, launches=[launch], steps_in_a_row=self._last_run.steps)

    def _run(self) -> Run:
        case = self._case
        reads_stdout = not case.output and bool(case.format or case.pattern)
        output = Output(self._stdout, "its output") if reads_stdout else None
        if case.output:
            output = Output(case.root / Path(self._fill(case.output)).expanduser(), case.output)
        self._probe_host()
        if case.service and not self._service:
            self._service = self._start_service(self._service_stack, case.service)
        self._run_seconds, errors = self._run_command(reads_stdout)
        if case.service and len(self._earlier_runs) + 1 >= case.service.runs:
            self._service_stack.close()
            self._service = None
        self._probe_host()
        if output is None:
            return summarize({}, False, self.items, self._run_seconds)
        readings = output.read(case, errors if reads_stdout else b"")
        return summarize(reported(readings), readings.many_benchmarks, self.items, self._run_seconds)

    def _probe_host(self) -> None:
        """Time the host's loop, but only while nothing of the case runs: its own load must not excuse its loss."""
        if not self._service:
            self._host_loops += [host_loop() for _ in range(_HOST_PROBES)]

    def _run_command(self, keep_stdout: bool) -> tuple[float, bytes | None]:
        """Run the command to its end, beside any service, and return its seconds and its whole log."""
        server = self._service
        with contextlib.ExitStack() as stack:
            stack.callback(lambda: self._add_to_log("standard output", self._end_of_stdout()))
            spool = stack.enter_context(Spool(self._stdout)) if keep_stdout else None
            command = self._spawn(stack, "command", self._case.command, spool)
            if keep_stdout:
                command.keep_whole_log(MOST_ERROR_BYTES)
            on_other_nodes = [
                self._spawn(stack, f"command on node {node}", self._case.command, node=node)
                for node in range(1, self._case.nodes)
            ]

            def is_over() -> bool:
                _require_whole(spool)
                if on_other_nodes:
                    return nodes.have_ended([command, *on_other_nodes], TELEMETRY_EVERY)
                return command.ends_within(TELEMETRY_EVERY) or (server is not None and server.ends_within(0))

            started = time.perf_counter()
            self._wait(is_over, self.limit)
            wall_seconds = time.perf_counter() - started
            if server:
                service.require_alive(server, "while it was measured")
            status = command.wait(self.limit)
        if status != 0:
            raise Fault.death(status, command.log or self._end_of_stdout())
        _require_whole(spool)
        return wall_seconds, command.whole_log

    def _start_service(self, stack: contextlib.ExitStack, wanted: Service) -> Process:
        """Start a server and wait for it. By default it serves one run, so that none inherits a warm cache."""
        server = self._spawn(stack, "service", wanted.command)
        started = time.perf_counter()
        try:
            self._wait(lambda: service.is_ready(server, self._port, wanted.ready), self.limit.within(wanted.timeout))
        except Fault as fault:
            if fault.kind is FaultKind.TIMED_OUT:
                raise Fault(f"the service was not ready on port {self._port}; {fault.reason}", fault.kind) from None
            raise
        self.setup_time = time.perf_counter() - started
        return server

    def _spawn(
        self, stack: contextlib.ExitStack, role: str, argv: list[str], spool: Spool | None = None, node: int = 0
    ) -> Process:
        """Start a program. When the stack closes, it is stopped and its log is kept."""
        reads = stack.enter_context(nodes.own_copy(self._reads, node)) if node else self._reads
        filled = [self._fill(argument, node) for argument in argv]
        variables = self.plan.variables | self._lease.variables | self.plan.watching(reads)
        variables |= nodes.variables_of(node, self._port)
        for name in self._case.env.keys() & variables.keys():
            variables[name] = self._fill(variables[name], node)
        if node:
            process = nodes.start_command(node, filled, variables, self._case.root)
        else:
            process = container.spawn(
                self.plan.container,
                filled,
                variables=variables,
                limit=self.limit,
                cwd=self._case.root,
                cores=self._lease.cores,
                leases=self._lease.locks,
                stdout=spool.pipe if spool else None,
            )
        stack.callback(lambda: self._add_to_log(role, process.log))
        return stack.enter_context(process)

    def _wait(self, is_done: Callable[[], bool], limit: TimeLimit) -> None:
        """Watch the cards until `is_done`, which must itself wait a moment."""
        while not is_done():
            limit.check()
            if self._cancelled.is_set():
                raise Fault("cancelled", FaultKind.CANCELLED)
            if self._lease.cards:
                self._watch.poll()
                self._throttled_polls.append(self.throttled)
                self._most_memory = max(self._most_memory, telemetry.memory_used(self._lease.cards).used)

    def _add_to_log(self, heading: str, text: str) -> None:
        if text:
            self._log += f"--- {heading}\n{text}"

    def _end_of_stdout(self) -> str:
        if not self._stdout.exists():
            return ""
        with self._stdout.open("rb") as file:
            if file.seek(max(self._stdout.stat().st_size - LOG_BYTES, 0)):
                file.readline()  # the cut may have halved a secret
            return self._mask(file.read().decode(errors="replace"))

    def _placeholder_values(self, node: int) -> Params:
        own = {
            "nodes": str(self._case.nodes),
            "node_rank": str(node),
            "master_addr": nodes.first_address(),
            "port": str(self._port),
            "scratch": self._scratch.name,
            "python": str(self.plan.python),
            "run": str(len(self._earlier_runs)),
            "gpus": container.gpus_inside(self.plan.container, self._lease.variables["CUDA_VISIBLE_DEVICES"]),
        }
        return own | self.plan.params

    def _fill(self, text: str, node: int = 0) -> str:
        return fill_placeholders(text, self._placeholder_values(node))


def _require_whole(spool: Spool | None) -> None:
    if spool and spool.problem:
        raise Fault(
            f"{spool.problem}; have it write its numbers to a file, and name that in `output`", FaultKind.BAD_OUTPUT
        )
