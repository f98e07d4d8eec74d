"""One launch of a workload, seen from the host: a process for each rank, driven a few steps at a time."""

import math
import socket
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any, Self

import psutil

from pipeline.faults import Fault, FaultKind
from pipeline.gpus import discovery, telemetry
from pipeline.gpus.leases import Lease
from pipeline.launchers import metrics
from pipeline.launchers.compile_cache import CompileCache
from pipeline.launchers.servers import Server, Servers, Worker, ask
from pipeline.launchers.side import PreparedSide, ranks
from pipeline.launchers.warmup import MOST_STEPS, next_block, warmup_steps
from pipeline.masking import Mask, mask_params
from pipeline.results import METRICS, Launch, Metric, Params, Result
from pipeline.time_limit import TimeLimit

CHECKED_STEPS = 3  # the fingerprint is made of what these return
PIPELINE_STEPS = 8  # the fewest in a block where steps overlap, as the first has nothing to overlap with
_TOLERANCES = {"fp32": 1e-4, "tf32": 5e-3, "fp16": 1e-2, "bf16": 3e-2}
_LOOK_EVERY = 0.2


class ActiveLaunch:
    """Every method may raise Fault. Leaving the `with` block ends all its processes."""

    def __init__(self, plan: PreparedSide, lease: Lease, limit: TimeLimit) -> None:
        self.plan, self.limit = plan, limit
        self.result: Result = plan.side.blank(hardware=discovery.hardware(lease.cards))  # what is known so far
        self.params: Params = plan.side.params  # effective, with the defaults, once started
        self.samples: list[float] = []
        self.outputs: list[float] = []
        self.setup_time = 0.0
        self.overlaps = False  # a step leaves work running when it returns
        self.same_core = False  # each block starts on one core, as cores have moods of their own
        self.spare = 0.0  # seconds of the limit that slow steps should leave to later launches
        self.server: Server | None = None  # that it was forked from
        self._lease = lease
        self._workers: list[Worker] = []
        self._mask = Mask(plan.variables)
        self._scratch = tempfile.TemporaryDirectory(prefix="nightbench-", ignore_cleanup_errors=True)
        self._watch = telemetry.Watch(lease.cards)
        self._throttled: set[int] = set()  # indexes of samples
        self._next_look = 0.0
        self._joules_per_step: float | None = None
        self._answering = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self, servers: Servers, checking: bool = False) -> None:
        """Build the workload. It has taken no step yet."""
        side, cards = self.plan.side, self._lease.cards
        recipe, target = self.plan.how_to_start(self._lease.cores, self._lease.variables)
        self.server = server = servers.get(recipe, self.limit)
        software = self.plan.software(python=server.about["python"], packages=server.about["packages"])
        self.result = self.result.but(software=software)
        self._cache = CompileCache(self.plan, self.result)
        self._memory_before = telemetry.memory_used(cards)[0]
        count = ranks(side)
        for _ in range(count):
            self._workers.append(server.fork(self._lease.locks))
        context = {"scratch": self._scratch.name, "gpus": len(cards), "ranks": count, "checking": checking}
        context["port"] = free_port()
        load = {"do": "load", "variables": self._cache.variables, "params": side.params, "target": target}
        loaded = self._ask_each([load | {"context": context | {"rank": rank}} for rank in range(count)])[0]
        if side.case.builtin:
            self.params = metrics.builtin_defaults(side)
        else:
            defaults = loaded["defaults"]
            self.params = defaults | side.params
            self.result = self.result.but(defaults=mask_params(defaults))
            self._note_sources(loaded["sources"])
        items = metrics.declared_items(side.case, self.params)
        built = self._ask("build")
        self.setup_time = max(each["seconds"] for each in built)
        self._items, self._flops = items or built[0]["items"], built[0]["flops"]
        self._devices = built[0]["devices"] or count

    def steps(self, count: int = 1) -> list[float]:
        """The seconds of that many more steps. The first few go one by one, for their outputs."""
        before = len(self.samples)
        while len(self.samples) < min(before + count, CHECKED_STEPS):
            self._block(1, outputs=True)
        if rest := before + count - len(self.samples):
            self._block(rest)
        return self.samples[before:]

    def _block(self, count: int, outputs: bool = False) -> None:
        answers = self._ask("steps", count=count, outputs=outputs, same_core=self.same_core)
        samples = max((answer["samples"] for answer in answers), key=sum)
        if outputs:
            self.outputs += answers[0]["outputs"]
            if not all(math.isfinite(value) for answer in answers for value in answer["outputs"]):
                raise Fault(f"step {len(self.samples) + 1} returned NaN or infinity", FaultKind.NOT_FINITE)
        if not self.samples:
            state = self._state()
            self._compile_metric = self._cache.note_compile(state["sources"]) if state["compiles"] else None
            self.overlaps = state["background"] or self._has_children()
        elif count == 1 and answers[0]["drain"] > max(0.05 * samples[0], 1e-4):
            self.overlaps = True
        if self._lease.cards and time.monotonic() > self._next_look:
            self._watch.look()
            self._next_look = time.monotonic() + _LOOK_EVERY
        if self._watch.slowed_by:
            self._throttled.update(range(len(self.samples), len(self.samples) + count))
        self.samples += samples

    def run_for(self, seconds: float) -> None:
        """Until there are about that many seconds of steady steps, or the time limit is near."""
        self.steps(max(2 - len(self.samples), 0))
        if self.samples[-1] * 2 < self.limit.left:
            self.steps(max(CHECKED_STEPS - len(self.samples), 0))
        joules, before, started = self._watch.joules(), len(self.samples), time.monotonic()
        while count := next_block(self.samples, seconds, self.fewest_steps()):
            left = self.limit.left - self.spare * (sum(self.samples[1:]) > seconds)
            if (count := min(count, int(left / 2 / max(self.samples[-1], 1e-6)))) <= 0:
                break
            self.steps(count)
        # The counter moves about ten times a second.
        if joules and time.monotonic() - started > 0.5 and (after := self._watch.joules()):
            self._joules_per_step = (after - joules) / (len(self.samples) - before)

    def fewest_steps(self) -> int:
        """That a block must have to run as a long loop would. Slow steps get fewer."""
        return max(min(PIPELINE_STEPS, int(2 / max(self.samples[-1], 1e-6))), 2) if self.overlaps else 1

    @property
    def throttled(self) -> bool:
        return bool(self._watch.slowed_by)

    @property
    def steady(self) -> list[float]:
        """The samples that count: past the warm-up, and not throttled."""
        start = warmup_steps(self.samples)
        return [sample for index, sample in enumerate(self.samples) if index >= start and index not in self._throttled]

    @property
    def peak_memory(self) -> float:
        return self._peak_memory(self._state())

    def finish(self) -> Result:
        """The result of this launch alone, from the steps taken so far."""
        warmup, steady = warmup_steps(self.samples), self.steady
        if self._watch.intruders:
            raise Fault(telemetry.describe(self._watch.intruders), FaultKind.CONTAMINATED)
        self.result = self.result.but(telemetry=self._watch.summary())
        if not steady:
            reasons = ", ".join(self.result.telemetry.throttled) if self.result.telemetry else ""
            raise Fault(f"every sample was discarded, as the GPU was throttled ({reasons})", FaultKind.THROTTLED)
        state = self._state()
        reports = self._ask("report", warmup=warmup)
        if not all(report["finite"] for report in reports):
            raise Fault(f"step {len(self.samples)} returned NaN or infinity", FaultKind.NOT_FINITE)
        peaks = [card.peak_flops(state["precision"]) for card in self._lease.cards[: self._devices]]
        values = metrics.of_steps(steady, self._items, self._flops, sum(filter(None, peaks))) | {
            "host_loop": state["host_loop"],
            "peak_memory": self._peak_memory(state),
            "setup_time": self.setup_time,
        }
        if self._compile_metric and warmup:
            values[self._compile_metric] = max(self.samples[0] - statistics.median(steady), 1e-6)
        if self._joules_per_step:
            values["energy"] = self._joules_per_step / self._items
        readings = reports[0]["readings"]
        meanings = {name: Metric(unit=unit, better=better) for name, (_, unit, better) in readings.items()} | METRICS
        values |= {name: value for name, (value, _, _) in readings.items()}
        samples = [float(f"{sample:.6g}") for sample in self.samples[:MOST_STEPS]]
        return self.result.but(
            metrics={name: meanings[name] for name in values},
            launches=[Launch(metrics=values, samples=samples, warmup=min(warmup, len(samples)), outputs=self.outputs)],
            tolerance=_TOLERANCES[state["precision"]],
        )

    def trace(self, steps: int, path: Path) -> None:
        """Write a Chrome trace. The profiler leaves the process slower, so no timed step may follow."""
        raw = Path(self._scratch.name, "trace.json")
        self._ask("trace", count=steps, path=str(raw))
        path.write_text(self._mask.json(raw.read_text("utf-8", "replace")), "utf-8")

    def pause(self, paused: bool = True) -> None:
        """Freeze it while another launch has its turn, or its loaders and spinning threads would go on."""
        for worker in self._workers:
            worker.process.pause(paused)

    @property
    def log(self) -> str:
        logs = [worker.process.log for worker in self._workers]
        return "".join(f"--- rank {rank}\n{log}" for rank, log in enumerate(logs)) if len(logs) > 1 else "".join(logs)

    def close(self) -> None:
        self.pause(False)
        for worker in self._workers:
            worker.channel.close()
            if not self._answering:
                worker.process.ask_to_stop()
        for worker in self._workers:
            worker.close(patience=2 if self._answering else 0)
        self._scratch.cleanup()

    def _ask(self, do: str, **arguments: Any) -> list[dict[str, Any]]:
        return self._ask_each([{"do": do, **arguments}] * len(self._workers))

    def _ask_each(self, requests: list[dict[str, Any]]) -> list[dict[str, Any]]:
        self._answering = False
        answers = ask(self._workers, requests, self.limit)
        self._answering = True
        return answers

    def _state(self) -> dict[str, Any]:
        states = self._ask("state")
        self._note_sources(states[0]["sources"])
        return states[0] | {"peak_memory": max(state["peak_memory"] or 0 for state in states)}

    def _peak_memory(self, state: dict[str, Any]) -> float:
        return state["peak_memory"] or max(telemetry.memory_used(self._lease.cards)[0] - self._memory_before, 0)

    def _note_sources(self, sources: dict[str, str]) -> None:
        masked = {path: self._mask.source(text) for path, text in sources.items()}
        self.result = self.result.but(software=self.result.software.but(sources=masked))

    def _has_children(self) -> bool:
        try:
            return any(psutil.Process(worker.process.pid).children() for worker in self._workers)
        except psutil.Error:
            return False


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
