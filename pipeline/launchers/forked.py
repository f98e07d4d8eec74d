"""A launch of a built-in or a function: a process for each rank, forked from a server and driven in blocks of steps."""

import contextlib
import math
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from pipeline.faults import Fault, FaultKind
from pipeline.gpus import telemetry
from pipeline.gpus.leases import Lease
from pipeline.launchers import metrics, nodes, own_metrics, steady_state
from pipeline.launchers.compile_cache import CompileCache
from pipeline.launchers.launch import CHECKED_STEPS, TELEMETRY_EVERY, ActiveLaunch, free_port
from pipeline.launchers.servers import AnswerType, Servers, Worker, ask
from pipeline.launchers.side import PreparedSide, ranks
from pipeline.launchers.warmup import MOST_STEPS, next_block, warmup_steps
from pipeline.masking import mask_params
from pipeline.results import METRICS, SPEED, Growing, Launch, Metric, Result
from pipeline.suite.targets import Signature
from pipeline.time_limit import TimeLimit
from pipeline.worker.contract import TOLERANCES
from pipeline.worker.protocol import (
    Answer,
    BuildAnswer,
    LoadAnswer,
    PrefetchAnswer,
    ReportAnswer,
    StateAnswer,
    StepsAnswer,
)

# Where steps overlap, a block's first has nothing to overlap with. So a block has this many, if they fit in this time.
PIPELINE_STEPS, PIPELINE_SECONDS = 8, 2
# A step overlaps the next if it leaves the device this share of its time, and at least this long, to catch up.
_OVERLAP_SHARE, _OVERLAP_SECONDS = 0.05, 1e-4
_ENERGY_SECONDS = 0.5  # the least to read energy over, as the card's counter moves about ten times a second
_ENERGY_MARGIN = 1.3  # steps that are taken only for their energy are planned for this many times that
_LONG_BLOCK_SECONDS, _LONG_BLOCK_STEPS = 0.5, 50  # A long launch's memory is read after each block.
_TIME_LEFT_TO_OTHERS = 3  # A long launch ends once the limit leaves less than this many times its own seconds.
_SHORTEST_TIME = 1e-6  # stands in for a time of zero
_EXIT_SECONDS = 2  # for a worker to run its exit handlers


class ForkedLaunch(ActiveLaunch):
    last_state: StateAnswer  # of its first rank, as last asked for. It is there from the first step on.

    def __init__(self, plan: PreparedSide, lease: Lease, limit: TimeLimit) -> None:
        super().__init__(plan, lease, limit)
        self._workers: list[Worker] = []  # one for each rank
        self._responsive = True  # false while a request is unanswered, and so also after one that failed
        self.has_loader = False  # it has threads or processes that work between its steps
        self.first_step_cpu_seconds = 0.0
        self.reports_memory = False  # its framework knows its memory, so it is not read from the card
        self._drains: list[bool] = []  # whether each of the first warm steps left work running
        self._prefetched = 0  # batches
        self._early_host_loop = 0.0
        self._memory_at_pause: float | None = None
        self._next_telemetry = 0.0
        self._compile_metric: str | None = None
        self._joules_per_step: float | None = None

    def start(self, servers: Servers, checking: bool = False) -> None:
        recipe, target = self.plan.how_to_start(self._lease.cores, self._lease.variables)
        self.server = server = servers.get(recipe, self.limit)
        self._cache = CompileCache(self.plan, self.result.hardware.model)
        self._memory_before = telemetry.memory_used(self._lease.cards).used
        rank_count = ranks(self.plan.side)
        for rank in range(rank_count):
            node = nodes.node_of(rank, rank_count)
            self._workers.append(nodes.start_rank(node, recipe) if node else server.fork(self._lease.locks))
        self._load(target, checking)
        declared_items = metrics.declared_items(self.plan.side.case, self.params)
        built = self._ask("build", BuildAnswer)
        self.setup_time = max(rank.seconds for rank in built)
        self._built = built[0]
        self.items = declared_items or self._built.items

    def _load(self, target: dict[str, Any], checking: bool) -> None:
        """Have each rank import the workload, and learn its parameters."""
        side, rank_count = self.plan.side, len(self._workers)
        context = {
            "scratch": self._scratch.name,
            "gpus": len(self._lease.cards),
            "ranks": rank_count,
            "nodes": side.case.nodes,
            "address": nodes.first_address(),
            "port": free_port(),
            "checking": checking,
        }
        variables = self._cache.variables | self.plan.watching(self._reads)
        request = {"do": "load", "variables": variables, "params": self.plan.params, "target": target}
        request["params_in_env"] = side.case.target.params_in_env()
        requests = [request | {"context": context | {"rank": rank}} for rank in range(rank_count)]
        loaded = self._ask_each(requests, LoadAnswer)[0]
        if not side.case.target.runs_user_code:
            self.params = side.case.target.effective_params(side.params)
            return
        self.params = loaded.defaults | side.params
        self.result = self.result.but(defaults=mask_params(loaded.defaults))
        if loaded.takes_any:  # any other function refuses an unknown name itself
            try:
                Signature(loaded.parameters, loaded.defaults, takes_any=True).check(side.tuned, side.case)
            except ValueError as error:
                raise Fault(str(error)) from None

    def steps(self, count: int = 1) -> list[float]:
        before = len(self.samples)
        wanted = before + count
        while len(self.samples) < min(wanted, CHECKED_STEPS):  # these go one by one, for their outputs
            self._run_block(1, with_outputs=True)
        if len(self.samples) < wanted:
            self._run_block(wanted - len(self.samples))
        return self.samples[before:]

    def _run_block(self, count: int, with_outputs: bool = False) -> None:
        answers = self._ask(
            "steps", StepsAnswer, count=count, outputs=with_outputs, same_core=self.same_core, memory=self.is_long
        )
        samples = max((answer.samples for answer in answers), key=sum)  # the slowest rank sets the pace
        first_index = len(self.samples)
        self.outputs += answers[0].outputs
        if not all(math.isfinite(value) for answer in answers for value in answer.outputs):
            raise Fault(f"step {first_index + 1} returned NaN or infinity", FaultKind.NOT_FINITE)
        if first_index == 0:
            self.first_step_cpu_seconds = sum(answer.cpu_seconds for answer in answers)
            self._learn_from_first_step()
        elif with_outputs:
            self._drains.append(answers[0].drain > max(_OVERLAP_SHARE * samples[0], _OVERLAP_SECONDS))
        # On a GPU one step's drain is too noisy to go by, and a block's first step is slow there in any case.
        self.overlaps = bool(self._lease.cards) or self.has_loader or (bool(self._drains) and all(self._drains))
        if self.is_long:
            self._note_memory(answers, first_index + count)
        if self._lease.cards and time.monotonic() > self._next_telemetry:
            self._watch.poll()
            self._next_telemetry = time.monotonic() + TELEMETRY_EVERY
        if self.throttled:
            self.timing.throttled.update(range(first_index, first_index + count))
        self.timing.samples += samples
        self.timing.waits += [max(answer.waited for answer in answers) / count] * count

    def _note_memory(self, answers: list[StepsAnswer], step: int) -> None:
        self.timing.memory[Growing.HOST_MEMORY][step] = max(answer.host_memory for answer in answers)
        self.timing.memory[Growing.DEVICE_MEMORY][step] = max(answer.device_memory for answer in answers)

    def _learn_from_first_step(self) -> None:
        state = self._states()[0]
        if state.compiles:
            self._compile_metric = self._cache.note_compile()
        self.reports_memory = bool(state.peak_memory)
        self.has_loader = state.has_threads or self._has_children()
        if self.has_loader and state.compiles:  # A compiler keeps threads and processes of its own.
            self._prefetched = self._ask_prefetched()
            self.has_loader = self._prefetched > 0

    def run_for(self, seconds: float) -> None:
        self.steps(max(2 - len(self.samples), 0))  # a cold step and a warm one
        if 2 * self._last_step < self.limit.left:
            self.steps(max(CHECKED_STEPS - len(self.samples), 0))
        with self._counting_energy():
            while wanted := next_block(self.samples, seconds, self.fewest_steps()):
                seconds_left = self.limit.left
                if sum(self.samples[1:]) > seconds:  # it has had its share, and only its warm-up drags on
                    seconds_left -= self.reserve
                affordable = int(seconds_left / 2 / self._last_step)
                if affordable <= 0:
                    break
                self.steps(min(wanted, affordable))

    def turn(self, steps: int, has_lead_in: bool) -> float:
        """Take one turn of that many steps, and return their mean. See `StepRecord.count_turn`."""
        self.steps(steps)
        return self.timing.count_turn(steps, has_lead_in)

    @property
    def ranks(self) -> int:
        return len(self._workers)

    @property
    def needs_card_to_itself(self) -> bool:
        """Whether its steps would change if another launch were on the card, even a frozen one.

        Once an H200 has switched between two processes, it replays a CUDA graph up to 9% faster than it does for a
        process that is alone. `benchmarks/shared_card.py` shows that with plain torch.
        """
        return self.last_state.has_cuda_graphs

    @property
    def may_be_built_beside_others(self) -> bool:
        """Whether a launch like it comes out the same when another is built at the same time.

        Kernels that are chosen by timing would be chosen badly, and memory that is read from the card belongs to no
        one launch.
        """
        is_sensitive = self.last_state.times_kernels or self.needs_card_to_itself or self.plan.side.keeps_checkpoints
        return self.ranks == 1 and self.reports_memory and not is_sensitive

    @property
    def lacks_cached_compile_time(self) -> bool:
        """Whether it compiled, and a later launch that is built alone would be the first to find the cache full."""
        only_captures = self._cache.was_empty and not self._cache.has_files
        return self.last_state.compiles and self._compile_metric != "compile_time_cached" and not only_captures

    @property
    def is_long(self) -> bool:
        return bool(self.timing.beginning)

    def become_long(self) -> None:
        """Note what a short launch would have seen, as it would end here, and watch the memory from now on."""
        self.timing.end_beginning()
        self._early_host_loop = self._states()[0].host_loop
        if self.has_loader:
            self._prefetched = self._prefetched or self._ask_prefetched()

    def _ask_prefetched(self) -> int:
        return max(answer.batches for answer in self._ask("prefetched", PrefetchAnswer))

    def needs_more_steps(self, has_had_its_seconds: bool) -> bool:
        """Whether a long launch should go on. Only `min_steps` may take it up to the time limit."""
        steps = len(self.samples)
        if steps < (self.plan.side.case.min_steps or 0):
            return True
        seconds_spent = sum(self.samples[1:])
        if _TIME_LEFT_TO_OTHERS * seconds_spent > self.limit.left:
            return False
        is_past_prefetched = steps >= steady_state.PREFETCH_MULTIPLE * self._prefetched
        return not is_past_prefetched or (steps < steady_state.LONG_STEPS and not has_had_its_seconds)

    def run_long(self, seconds: float) -> None:
        """Go on after `run_for`, until this is a long launch of about that many seconds."""
        self.become_long()
        warm_step = max(statistics.median(self.timing.beginning or self.samples), _SHORTEST_TIME)
        steps_a_block = min(int(_LONG_BLOCK_SECONDS / warm_step), _LONG_BLOCK_STEPS)
        with self._counting_energy():
            while self.needs_more_steps(has_had_its_seconds=sum(self.samples[1:]) >= seconds):
                self.steps(max(steps_a_block, self.fewest_steps()))

    def disagreement(self) -> str:
        """Say how this long launch differs from a short one. It is empty if it does not."""
        steady = self.steady
        if not self.is_long or not steady:
            return ""
        host_slowdown = self._host_slowdown(self._states())
        if growth := steady_state.step_growth(self.timing.warm, host_slowdown):
            return growth.sentence
        min_change = self.plan.side.case.min_change_of(SPEED)
        added_wait = self.timing.added_wait if self.has_loader else 0
        return steady_state.disagreement(self.timing.beginning, steady, min_change, host_slowdown, added_wait)

    def _host_slowdown(self, states: list[StateAnswer]) -> float:
        return states[0].host_loop / self._early_host_loop if self.is_long else 1

    @contextlib.contextmanager
    def _counting_energy(self) -> Iterator[None]:
        joules_before, steps_before, started = self._watch.joules(), len(self.samples), time.monotonic()
        yield
        if joules_before and time.monotonic() - started > _ENERGY_SECONDS and (joules := self._watch.joules()):
            self._joules_per_step = (joules - joules_before) / (len(self.samples) - steps_before)

    def with_energy(self, finished: Result) -> Result:
        """Add energy to its result from some further steps. The card's counter cannot tell short turns apart."""
        if not self._watch.joules():
            return finished
        with self._counting_energy():
            self.steps(math.ceil(_ENERGY_MARGIN * _ENERGY_SECONDS / statistics.median(self.steady)))
        if not self._joules_per_step:
            return finished
        return metrics.with_values(finished, {"energy": self._joules_per_step / self.items})

    def fewest_steps(self) -> int:
        if not self.overlaps:
            return 1
        fitting = int(PIPELINE_SECONDS / self._last_step)
        return max(min(PIPELINE_STEPS, fitting), 2)

    @property
    def _last_step(self) -> float:
        return max(self.samples[-1], _SHORTEST_TIME)

    @property
    def peak_memory(self) -> float:
        return self._peak_memory(self._states())

    def finish(self) -> Result:
        warmup, steady = warmup_steps(self.samples), self.steady
        self._require_no_intruders()
        self._require_own_files()
        self.result = self.result.but(telemetry=self._watch.summary())
        if not steady:
            reason = f"every sample was discarded, as the GPU was throttled ({self._throttle_reasons()})"
            raise Fault(reason, FaultKind.THROTTLED)
        states = self._states()
        reports = self._ask("report", ReportAnswer, warmup=warmup)
        if not all(report.finite for report in reports):
            raise Fault(f"step {len(self.samples)} returned NaN or infinity", FaultKind.NOT_FINITE)

        values, meanings = self._metric_values(steady, warmup, states), dict(METRICS)
        for name, (value, unit, better) in reports[0].readings.items():
            values[name] = value
            meanings.setdefault(name, Metric(unit=unit, better=better))
        for name, (value, metric) in own_metrics.read(self.plan.side.case, reports[0]).items():
            values[name], meanings[name] = value, metric
        samples = [float(f"{sample:.6g}") for sample in self.samples[:MOST_STEPS]]
        launch = Launch(metrics=values, samples=samples, warmup=min(warmup, len(samples)), outputs=self.outputs)
        return self.result.but(
            metrics={name: meanings[name] for name in values},
            launches=[launch],
            tolerance=TOLERANCES[states[0].precision],
            steps_in_a_row=len(self.samples),
            growth=self.timing.growth(self._host_slowdown(states)),
        )

    def _metric_values(self, steady: list[float], warmup: int, states: list[StateAnswer]) -> dict[str, float]:
        """The metrics that nightbench measures itself."""
        node_count = self.plan.side.case.nodes
        cards_used = self._lease.cards[: self._built.devices or len(self._workers) // node_count]
        peak_flops = node_count * sum(card.peak_flops(states[0].precision) or 0 for card in cards_used)
        values = metrics.of_steps(steady, self.items, self._built.flops, peak_flops)
        values["host_loop"] = states[0].host_loop
        values["peak_memory"] = self._peak_memory(states)
        values["setup_time"] = self.setup_time
        if self._compile_metric and warmup:
            values[self._compile_metric] = max(self.samples[0] - statistics.median(steady), _SHORTEST_TIME)
        if cpu_seconds := self._compile_cpu_seconds():
            values["compile_cpu_time"] = cpu_seconds
        if self._joules_per_step:
            values["energy"] = self._joules_per_step / self.items
        return values

    def _compile_cpu_seconds(self) -> float | None:
        """Of this launch's cold compile, or of the one that filled its cache ahead of it."""
        if self._compile_metric == "compile_time_cold" and self._cache.has_files:
            return self.first_step_cpu_seconds
        return self._cache.take_cpu_seconds()

    def trace(self, steps: int, path: Path) -> None:
        unmasked = Path(self._scratch.name, "trace.json")
        self._ask("trace", Answer, count=steps, path=str(unmasked), details=self.plan.side.trace_details)
        path.write_text(self._mask.json(unmasked.read_text("utf-8", "replace")), "utf-8")

    def pause(self, paused: bool = True) -> None:
        """Its loaders and spinning threads would otherwise go on during the other launch's turn."""
        for worker in self._workers:
            worker.process.pause(paused)
        if self._lease.cards and not self.reports_memory:
            self._discount_memory_of_others(paused)

    def _discount_memory_of_others(self, paused: bool) -> None:
        """Whatever the card's use grows by while this launch is frozen belongs to the other launch."""
        used = telemetry.memory_used(self._lease.cards).used
        if not paused and self._memory_at_pause is not None:
            self._memory_before += used - self._memory_at_pause
        self._memory_at_pause = used if paused else None

    @property
    def log(self) -> str:
        logs = [worker.process.log for worker in self._workers]
        if len(logs) == 1:
            return logs[0]
        return "".join(f"--- rank {rank}\n{log}" for rank, log in enumerate(logs))

    def dismiss(self) -> None:
        for worker in self._workers:
            worker.process.pause(False)
            worker.channel.close()
            if not self._responsive:
                worker.process.ask_to_stop()

    def close(self) -> None:
        self.dismiss()
        for worker in self._workers:
            worker.close(grace=_EXIT_SECONDS if self._responsive else 0)
        super().close()

    def _ask(self, do: str, answer_type: type[AnswerType], **arguments: Any) -> list[AnswerType]:
        """Send every rank the same request. `do` names a method of the worker's `LaunchHandler`."""
        return self._ask_each([{"do": do, **arguments}] * len(self._workers), answer_type)

    def _ask_each(self, requests: list[dict[str, Any]], answer_type: type[AnswerType]) -> list[AnswerType]:
        self._responsive = False
        answers = ask(self._workers, requests, answer_type, self.limit)
        self._responsive = True
        return answers

    def _states(self) -> list[StateAnswer]:
        states = self._ask("state", StateAnswer)
        self.last_state = states[0]
        return states

    def _peak_memory(self, states: list[StateAnswer]) -> float:
        """The framework's own figure, or else how much the card's use has grown."""
        if reported := max(state.peak_memory or 0 for state in states):
            return reported
        return max(telemetry.memory_used(self._lease.cards).used - self._memory_before, 0)

    def _has_children(self) -> bool:
        try:
            return any(psutil.Process(worker.process.pid).children() for worker in self._workers)
        except psutil.Error:
            return False
