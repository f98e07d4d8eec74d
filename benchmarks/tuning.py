"""Replay tuners on recorded grids: GPU seconds until the setting that each would return is within 3% of the best.

    python benchmarks/tuning.py GRID.csv [GRID.csv ...]

A grid has a row for each setting. `step_ms` holds its step times, the cold one first, and is empty where it ran out
of memory. `peak_gib`, `loss` and an optional `setup_s` (2 s without it) are measurements; other columns are knobs.

Every tuner pays for the start-up and for each step it asks for, and stops stepping by the same rule once a speed is
known. Repeats and settings that the grid lacks are free. Under a cap, a setting above it dies in its first step and
tells nothing more. Each seed renames and reorders knobs and values, reverses numeric knobs at random, and draws a
default, which every tuner runs first. To retune, one value of the best setting is made 1.2 to 2 times slower; both
tuners then start from the old winner, and nightbench also has the trials of its earlier tuning.
"""

import argparse
import csv
import math
import random
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import optuna

from pipeline.results import Params
from pipeline.tune import Trial, steps
from pipeline.tune.constants import PATIENCE
from pipeline.tune.search import Search
from pipeline.tune.space import Space
from pipeline.workloads.params import Knob

MEASUREMENTS = ("peak_gib", "loss", "step_ms", "setup_s")
CLOSE = 1.03
SUGGESTIONS = 150  # after these TPE mostly repeats itself, and is let off with what it has paid so far
EARLIER_TUNINGS = 10  # the seeds share these


class Row(NamedTuple):
    steps: list[float]
    memory: float
    setup: float


Grid = dict[tuple, Row]


def read(path: Path) -> Grid:
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    return {
        tuple(value for name, value in row.items() if name not in MEASUREMENTS): Row(
            times := [ms / 1000 for ms in map(number, row["step_ms"].split()) if ms],
            (number(row["peak_gib"]) or 0) if times else math.inf,
            number(row.get("setup_s", "")) or 2,
        )
        for row in rows
    }


def number(text: str) -> float | None:
    try:
        return float(text) if math.isfinite(float(text)) else None
    except ValueError:
        return None


def scrambled(grid: Grid, rng: random.Random, opaque: bool) -> Grid:
    """Numbers become their ranks, up or down, unless `opaque`. Other values become random names."""
    names = []
    for column in zip(*grid, strict=True):
        values = sorted(set(column))
        if opaque or None in map(number, values):
            names.append(dict(zip(values, (f"v{i}" for i in rng.sample(range(1000), len(values))), strict=True)))
        else:
            names.append({value: i for i, value in enumerate(sorted(values, key=float, reverse=rng.random() < 0.5))})
    order = rng.sample(range(len(names)), len(names))
    return {tuple(names[k][setting[k]] for k in order): row for setting, row in rng.sample([*grid.items()], len(grid))}


class Replay:
    """The GPU, as a tuner sees it."""

    def __init__(self, grid: Grid, cap: float | None) -> None:
        self.grid, self.cap = grid, cap
        self.knobs = {f"k{k}": tuple(dict.fromkeys(column)) for k, column in enumerate(zip(*grid, strict=True))}
        fitting = {setting: row for setting, row in grid.items() if row.steps and row.memory <= (cap or math.inf)}
        self.truth = {setting: statistics.median(row.steps[1:] or row.steps) for setting, row in fitting.items()}
        self.best = min(self.truth, key=self.truth.__getitem__)
        self.good_enough = CLOSE * self.truth[self.best]  # the step time that ends a replay
        self.default = self.params(next(iter(fitting)))
        self.spent, self.record, self.found = 0.0, 0.0, False
        self.paid: dict[tuple, float] = {}

    def params(self, setting: tuple) -> Params:
        return dict(zip(self.knobs, setting, strict=True))

    def run(self, params: Params, give_up: Callable[[list[float], float], bool] = lambda *_: False) -> Trial:
        setting = tuple(params[name] for name in self.knobs)
        row = self.grid[setting]
        samples, state = row.steps[:1], "ok" if setting in self.truth else "out_of_memory"
        startup = row.setup + sum(samples)
        while state == "ok" and len(samples) < len(row.steps) and not steps.settled(samples, startup):
            if give_up(samples, startup):
                state = "pruned"
            else:
                samples = row.steps[: len(samples) + 1]
        cost = row.setup + sum(samples)
        self.spent += max(0, cost - self.paid.get(setting, 0))
        self.paid[setting] = max(cost, self.paid.get(setting, 0))
        if state == "out_of_memory":
            return Trial(params=params, state=state, gpu_seconds=cost)
        time = steps.typical(samples)
        if state == "ok" and 1 / time > self.record:
            self.record, self.found = 1 / time, self.truth[setting] <= self.good_enough
        numbers = {"step_time": time, "throughput": 1 / time, "peak_memory": row.memory, "setup_time": startup}
        return Trial(params=params, state=state, gpu_seconds=cost, **numbers)


def nightbench(gpu: Replay, seed: int, starts: list[Params], history: list[Trial] | None = None) -> None:
    search = searching(gpu, starts, seed=seed, history=history or [])
    next((trial for trial in search.run(lambda *arguments: attempt(gpu, *arguments)) if gpu.found), None)


def searching(gpu: Replay, starts: list[Params], **options: object) -> Search:
    space = Space([Knob(*knob) for knob in gpu.knobs.items()], lambda params: tuple(params.values()) in gpu.grid)
    return Search(space, starts, memory=gpu.cap, **options)


def attempt(gpu: Replay, params: Params, to_beat: float | None, seconds: float) -> Trial:
    return gpu.run(params, lambda samples, setup: steps.lost(samples, to_beat and 1 / to_beat, setup))


def tpe(gpu: Replay, seed: int, starts: list[Params]) -> None:
    """Numeric knobs are categorical too, which served TPE better than their order. The cold step is never pruned."""
    sampler, pruner = optuna.samplers.TPESampler(seed=seed), optuna.pruners.MedianPruner(n_warmup_steps=1)
    study = optuna.create_study(sampler=sampler, pruner=pruner)
    for params in starts:
        study.enqueue_trial(params)
    for _ in range(SUGGESTIONS):
        asked = study.ask()
        params = {name: asked.suggest_categorical(name, values) for name, values in gpu.knobs.items()}

        def give_up(samples: list[float], setup: float, asked: optuna.Trial = asked) -> bool:
            asked.report(samples[-1], len(samples) - 1)
            return asked.should_prune()

        trial = gpu.run(params, give_up) if tuple(params.values()) in gpu.grid else None
        if gpu.found:
            return
        if trial and trial.state == "pruned":
            study.tell(asked, state=optuna.trial.TrialState.PRUNED)
        else:
            study.tell(asked, (trial and trial.step_time) or math.inf)


def in_order(gpu: Replay, settings: list[Params]) -> None:
    for params in settings:
        if not gpu.found:
            gpu.run(params)


def grid_search(gpu: Replay, seed: int, starts: list[Params]) -> None:
    nested = sorted(gpu.grid, key=lambda setting: list(map(tuple.index, gpu.knobs.values(), setting)))
    in_order(gpu, starts + list(map(gpu.params, nested)))


def random_search(gpu: Replay, seed: int, starts: list[Params]) -> None:
    in_order(gpu, starts + list(map(gpu.params, random.Random(seed).sample(list(gpu.grid), len(gpu.grid)))))


def regressed(gpu: Replay, winner: Params, rng: random.Random) -> Grid:
    """One of the winner's values gets so much slower that another setting is now clearly better."""
    old = tuple(winner.values())
    for _ in range(1000):
        k, factor = rng.randrange(len(old)), rng.uniform(1.2, 2)
        if gpu.truth[old] * factor > CLOSE * min((t for s, t in gpu.truth.items() if s[k] != old[k]), default=math.inf):
            slowed = {s: row for s, row in gpu.grid.items() if s[k] == old[k]}
            return gpu.grid | {s: row._replace(steps=[factor * t for t in row.steps]) for s, row in slowed.items()}
    raise SystemExit("no knob of this grid can regress so that another setting wins")


def cost(
    tuner: Callable, grid: Grid, cap: float | None, seed: int, first: Params | None = None, **more: object
) -> float:
    gpu = Replay(grid, cap)
    tuner(gpu, seed, ([first] if first else []) + [gpu.default], **more)
    return gpu.spent


def cold(grid: Grid, cap: float | None, seeds: int, opaque: bool, tuner: Callable) -> float:
    return statistics.fmean(cost(tuner, scrambled(grid, random.Random(s), opaque), cap, s) for s in range(seeds))


def retuned(grid: Grid, cap: float | None, seeds: int, opaque: bool, tuners: list[Callable]) -> list[float]:
    costs = []
    for first in range(min(seeds, EARLIER_TUNINGS)):
        gpu = Replay(scrambled(grid, random.Random(first), opaque), cap)
        earlier = searching(gpu, [gpu.default], seed=first, patience=PATIENCE)
        history = list(earlier.run(lambda *arguments, gpu=gpu: attempt(gpu, *arguments)))
        winner = earlier.leader.params
        for seed in range(first, seeds, EARLIER_TUNINGS):
            now = regressed(gpu, winner, random.Random(seed))
            costs.append(
                [cost(t, now, cap, seed, winner, **({"history": history} if t is nightbench else {})) for t in tuners]
            )
    return list(map(statistics.fmean, zip(*costs, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "grids", type=Path, nargs="*", default=sorted(Path(__file__).parent.glob("recordings/grid_*.csv"))
    )
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument(
        "--cap", type=float, metavar="GIB", help="by default, what the smaller half of the settings need"
    )
    parser.add_argument("--opaque", action="store_true", help="hide the order of numeric values too")
    given = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)

    print(f"Mean GPU seconds over {given.seeds} seeds, and nightbench's share of each peer's")
    print(f"{'grid':18}{'cap, GiB':>9}  {'start':8}{'nightbench':>11}{'TPE':>15}{'grid':>15}{'random':>15}  goal")
    for path in given.grids:
        grid = read(path)
        for cap in (None, given.cap or statistics.median(row.memory for row in grid.values() if row.steps)):
            common = (grid, cap, given.seeds, given.opaque)
            from_cold = [cold(*common, tuner) for tuner in (nightbench, tpe, grid_search, random_search)]
            again = retuned(*common, [nightbench, tpe])
            for start, (ours, *peers), goals in (
                ("cold", from_cold, [1 / 2, 1 / 5, 1 / 5]),
                ("retune", again, [1 / 3]),
            ):
                cells = "".join(f"{peer:8.1f} ({ours / peer:4.2f})" for peer in peers)
                met = all(ours <= goal * peer for goal, peer in zip(goals, peers, strict=True))
                label = f"{path.stem:18}{f'{cap:.3g}' if cap else 'none':>9}  {start:8}"
                print(
                    f"{label}{ours:11.1f}{cells:45}  {'met' if met else 'MISSED'}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
