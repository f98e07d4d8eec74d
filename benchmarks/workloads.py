"""The fastest torch setting of each workload beside its hand-made peers, in one run and with matching outputs.

    python benchmarks/workloads.py [WORKLOAD...] [--max-autotune] [--out results.json]

First all sides compile at once, which fills Inductor's cache. Then each is timed in a new process that has the card to
itself, since a card that switches between processes replays CUDA graphs faster. Without a GPU it only checks outputs,
at tiny size.

`--max-autotune` compiles our side with Inductor's max-autotune, and keeps our side without it as one more peer.
Inductor goes by the fastest of many runs of a kernel, so the other compiles on the card do little to its choices. All
workloads together then need a card of 141 GB. On a smaller one, name one workload at a time.
"""

import argparse
import json
import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from workloads_sides import Side, enter_torch_environment, run, share_imports

from pipeline.workloads.catalog import count_gpus

TOLERANCE = 0.02  # By this share our outputs may differ from the plainest peer's.
WARMUP = 3  # Steps that are not timed.
KERNELS_SHOWN = 8  # Where a goal is missed.
PEAK_TFLOPS = 989  # Dense half precision, on the H100 SXM and the H200.


class Peer(NamedTuple):
    function: str  # Of workloads_peers. It is empty for the built-in.
    params: dict[str, Any]
    speedup_wanted: float | None = None


class Goal(NamedTuple):
    base: dict[str, Any]  # The parameters of all sides.
    ours: dict[str, Any]
    peers: dict[str, Peer]  # The plainest comes first.
    steps: int


_COMPILED = {"precision": "bf16", "compile": True}
_FUSED = _COMPILED | {"fused_optimizer": True}
_WHOLE = _FUSED | {"cuda_graph": True, "fused_attention": True}
GOALS = {
    "train_step": Goal(
        {"model": "bert-base-uncased"},
        _WHOLE,
        {
            "eager": Peer("train", {}),
            "reduce-overhead": Peer("train_reduce_overhead", {"compile": True}, 2),
            "reduce-overhead, bf16, fused": Peer("train_reduce_overhead", _FUSED, 2),
            "compile, bf16, graph by hand": Peer("train", _WHOLE, 1),
        },
        steps=60,
    ),
    "generate": Goal(
        {"model": "gpt2-medium-en", "precision": "fp16"},
        {"compile": True, "cuda_graph": True},
        {"eager": Peer("generation", {}), "static cache": Peer("generation", {"static_cache": True}, 2)},
        steps=5,
    ),
    "moe": Goal(
        {}, _COMPILED | {"kernel": "grouped", "cuda_graph": True}, {"eager": Peer("experts", {}, 1.5)}, steps=100
    ),
    "pretrain": Goal(
        {},
        _WHOLE | {"masked_only": True, "pure_half": True},
        {
            "eager fp16": Peer("pretraining", {}, 2),
            "eager fp16, fused attention": Peer("pretraining", {"fused_attention": True}, 2),
        },
        steps=10,
    ),
}


def sides_of(workload: str, gpu: bool, max_autotune: bool) -> list[Side]:
    """Return the sides that give our outputs and the plainest peer's, and then the timed sides with ours first."""
    goal = GOALS[workload]

    def make_side(name: str, peer: Peer) -> Side:
        return Side(name, workload, goal.base | peer.params, peer.function, early=WARMUP, steps=goal.steps)

    ours = replace(make_side("nightbench", Peer("", goal.ours | {"max_autotune": max_autotune})), profile=True)
    peers = [make_side(name, peer) for name, peer in goal.peers.items()]
    if max_autotune:
        peers.append(make_side("ours without max-autotune", Peer("", goal.ours)))
    smaller = {"batch_size": 16} if workload == "pretrain" else {}  # So that its sides fit on a card of 80 GB.
    checks = [
        replace(side, params=side.params | smaller, checking=True, steps=0, profile=False) for side in (ours, peers[0])
    ]
    if gpu:
        return [*checks, ours, *peers]
    on_cpu = {"size": "tiny", "compile": False, "max_autotune": False, "cuda_graph": False}
    return [replace(side, params=side.params | on_cpu) for side in checks]


def measure(sides: list[Side]) -> Iterator[dict[str, Any]]:
    """Compile the sides at once, and then yield what each finds alone on the card."""
    compiling = [side for side in sides if side.params.get("compile") or side.params.get("static_cache")]
    print(f"compiling {len(compiling)} sides", flush=True)
    compiled = list(run([replace(side, steps=0, profile=False) for side in compiling]))
    for side in sides:
        first = compiled[compiling.index(side)] if side in compiling else None
        if first and (side.checking or "error" in first):
            yield first
        else:
            print(f"running {side.workload}, {side.name}", flush=True)
            [found] = run([side])
            yield found | {"cold_start_s": first and first["setup_s"] + sum(first["seconds"])}


def median_ms(found: dict[str, Any]) -> float:
    return 1000 * statistics.median(found["seconds"][WARMUP:])


def show(workload: str, results: list[tuple[Side, dict[str, Any]]]) -> bool:
    """Print one workload's rows, and say whether its outputs match."""
    errors = [f"{workload}, {side.name}: {found['error']}" for side, found in results if "error" in found]
    if errors:
        print(*errors, sep="\n")
        return False
    (_, our_check), (_, peer_check), *timed = results
    difference = largest_difference(our_check["outputs"], peer_check["outputs"])
    print(f"{workload}: outputs differ from eager's by {difference:.2%} at most; {TOLERANCE:.0%} is allowed")
    if timed:
        show_times(GOALS[workload], timed)
    return difference <= TOLERANCE


def largest_difference(our_steps: list[list[float]], peer_steps: list[list[float]]) -> float:
    """Return the largest relative difference. A number near 0 is held to the size of a typical one."""
    ours = [number for step in our_steps for number in step]
    theirs = [number for step in peer_steps for number in step]
    typical = statistics.median(map(abs, theirs))
    return max(abs(got - wanted) / max(abs(wanted), typical) for got, wanted in zip(ours, theirs, strict=True))


def show_times(goal: Goal, timed: list[tuple[Side, dict[str, Any]]]) -> None:
    """Print our step time and each peer's, and our slowest kernels if a goal is missed."""
    (our_side, ours), *peers = timed
    our_ms = median_ms(ours)
    tflops = ours["flops"] / our_ms / 1e9
    print(f"  {our_side.name:30} {our_ms:8.2f} ms  {tflops:.0f} TFLOP/s, {tflops / PEAK_TFLOPS:.0%} of Hopper's peak")
    missed = False
    for side, theirs in peers:
        speedup = median_ms(theirs) / our_ms
        line = f"  {side.name:30} {median_ms(theirs):8.2f} ms  we are {speedup:.2f}x"
        wanted = goal.peers[side.name].speedup_wanted if side.name in goal.peers else None
        if wanted:
            line += f"; the goal is {wanted}x"
            missed |= speedup < wanted
        print(line)
    if missed:
        for milliseconds, calls, name in ours["kernels"][:KERNELS_SHOWN]:
            print(f"    {milliseconds:8.2f} ms {calls:5} x {name[:90]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(GOALS))
    parser.add_argument("--out", type=Path, help="keep every sample and profile here")
    parser.add_argument("--max-autotune", action="store_true", help="compile our side with Inductor's max-autotune")
    arguments = parser.parse_args()
    enter_torch_environment()
    share_imports()
    gpu = count_gpus() > 0
    sides = [side for workload in arguments.workloads for side in sides_of(workload, gpu, arguments.max_autotune)]
    results = []
    for pair in zip(sides, measure(sides), strict=True):
        results.append(pair)
        if arguments.out:
            arguments.out.write_text(json.dumps([vars(side) | found for side, found in results]))
    matched = [show(name, [pair for pair in results if pair[0].workload == name]) for name in arguments.workloads]
    raise SystemExit(not all(matched))


if __name__ == "__main__":
    main()
