"""The fastest torch setting of each workload beside its hand-made peers, in one run and with matching outputs.

    python benchmarks/workloads.py [WORKLOAD...] [--out results.json]

It takes under two minutes on a Hopper GPU with 16 cores. Without a GPU it only checks outputs, at tiny size.
"""

import argparse
import json
import statistics
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from workloads_sides import Side, enter_torch_environment, run

from pipeline.workloads.catalog import count_gpus

TOLERANCE, WARMUP = 0.02, 3
PEAK_TFLOPS = 989  # dense half precision, H100 SXM and H200


class Goal(NamedTuple):
    base: dict[str, Any]
    ours: dict[str, Any]
    peers: dict[str, tuple[str, dict[str, Any], float | None]]  # function, parameters, speed-up wanted; plainest first
    steps: int


_COMPILED = {"precision": "bf16", "compile": True}
_FUSED = _COMPILED | {"fused_optimizer": True}
_WHOLE = _FUSED | {"cuda_graph": True, "fused_attention": True}
GOALS = {
    "train_step": Goal(
        {"model": "bert-base-uncased"},
        _WHOLE,
        {
            "eager": ("train", {}, None),
            "reduce-overhead": ("train_reduce_overhead", {"compile": True}, 2),
            "reduce-overhead, bf16, fused": ("train_reduce_overhead", _FUSED, 2),
            "compile, bf16, graph by hand": ("train", _WHOLE, 1),
        },
        steps=60,
    ),
    "generate": Goal(
        {"model": "gpt2-medium-en", "precision": "fp16"},
        {"compile": True, "cuda_graph": True},
        {"eager": ("generation", {}, None), "static cache": ("generation", {"static_cache": True}, 2)},
        steps=5,
    ),
    "moe": Goal({}, _COMPILED | {"kernel": "grouped", "cuda_graph": True}, {"eager": ("experts", {}, 1.5)}, steps=100),
    "pretrain": Goal(
        {},
        _WHOLE | {"masked_only": True, "pure_half": True},
        {
            "eager fp16": ("pretraining", {}, 2),
            "eager fp16, fused attention": ("pretraining", {"fused_attention": True}, 2),
        },
        steps=10,
    ),
}


def sides_of(workload: str, gpu: bool) -> list[Side]:
    """Our outputs, the plainest peer's outputs, and then the timed sides with ours first."""
    goal = GOALS[workload]

    def side(name: str, peer: str, params: dict[str, Any]) -> Side:
        slow_compile = (params.get("compile") or params.get("static_cache")) and workload != "moe"
        early = WARMUP if slow_compile else 0
        return Side(name, workload, goal.base | params, peer, early=early, steps=WARMUP - early + goal.steps)

    ours = replace(side("nightbench", "", goal.ours), profile=True)
    peers = [side(name, peer, params) for name, (peer, params, _) in goal.peers.items()]
    less = {"batch_size": 16} if workload == "pretrain" else {}  # so that all sides fit on a card of 80 GB
    checks = [
        replace(each, params=each.params | less, checking=True, steps=WARMUP - each.early, profile=False)
        for each in (ours, peers[0])
    ]
    if gpu:
        return [*checks, ours, *peers]
    slow = {"size": "tiny", "compile": False, "cuda_graph": False}
    return [replace(side, params=side.params | slow) for side in checks]


def median_ms(found: dict[str, Any]) -> float:
    return 1000 * statistics.median(found["seconds"][WARMUP:])


def show(workload: str, results: list[tuple[Side, dict[str, Any]]]) -> bool:
    """Print one workload's rows, and say whether its outputs match."""
    if errors := [f"{workload}, {side.name}: {found['error']}" for side, found in results if "error" in found]:
        print(*errors, sep="\n")
        return False
    got, wanted = ([number for step in found["outputs"] for number in step] for _, found in results[:2])
    typical = statistics.median(map(abs, wanted))
    off = max(abs(a - b) / max(abs(b), typical) for a, b in zip(got, wanted, strict=True))
    print(f"{workload}: outputs differ from eager's by {off:.2%} at most; {TOLERANCE:.0%} is allowed")
    if results[2:]:
        (side, found), *peers = results[2:]
        ours = median_ms(found)
        tflops = found["flops"] / ours / 1e9
        print(f"  {side.name:30} {ours:8.2f} ms  {tflops:.0f} TFLOP/s, {tflops / PEAK_TFLOPS:.0%} of Hopper's peak")
        short = False
        for side, theirs in peers:
            ms, goal = median_ms(theirs), GOALS[workload].peers[side.name][2]
            short |= bool(goal and ms / ours < goal)
            print(
                f"  {side.name:30} {ms:8.2f} ms  we are {ms / ours:.2f}x" + (f"; the goal is {goal}x" if goal else "")
            )
        for ms, calls, name in found["kernels"][: 8 if short else 0]:
            print(f"    {ms:8.2f} ms {calls:5} x {name[:90]}")
    return off <= TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(GOALS))
    parser.add_argument("--out", type=Path, help="keep every sample and profile here")
    arguments = parser.parse_args()
    enter_torch_environment()
    sides = [side for workload in arguments.workloads for side in sides_of(workload, bool(count_gpus()))]
    sides.sort(key=lambda side: not side.early)  # the others are built once these have left the card
    results = []
    for pair in zip(sides, run(sides), strict=True):
        results.append(pair)
        if arguments.out:
            arguments.out.write_text(json.dumps([vars(side) | found for side, found in results]))
    results.sort(key=lambda pair: (not pair[0].checking, bool(pair[0].peer)))
    matched = [show(name, [pair for pair in results if pair[0].workload == name]) for name in arguments.workloads]
    raise SystemExit(not all(matched))


if __name__ == "__main__":
    main()
