"""`nightbench diff` on two large traces, beside a process that only calls `json.load` on one after the other.

    python benchmarks/trace_diff.py BEFORE.json.gz AFTER.json.gz

Each trace is repeated along its own time line until it has the size asked for.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

LOAD = "import json, sys\nfor name in sys.argv[1:]:\n    json.load(open(name))"


def grow(source: Path, target: Path, megabytes: int) -> None:
    trace = json.loads(gzip.decompress(source.read_bytes()) if source.suffix == ".gz" else source.read_bytes())
    events = trace.pop("traceEvents")
    spans = [event for event in events if event.get("ph") == "X"]
    length = max(event["ts"] + event["dur"] for event in spans) - min(event["ts"] for event in spans)
    with target.open("w") as file:
        file.write(json.dumps(trace | {"traceEvents": []})[:-2] + json.dumps(events)[1:-1])
        while file.tell() < megabytes * 1e6:
            for event in spans:
                event["ts"] = round(event["ts"] + length, 3)
                for key in event.get("args", {}).keys() & {"correlation", "correlation id"}:
                    event["args"][key] += 10**7
            file.write("," + json.dumps(events)[1:-1])
        file.write("]}")


def cost(*argv: object) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak MiB."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, argv)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{argv} failed")
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("traces", nargs=2, type=Path)
    parser.add_argument("--megabytes", type=int, default=200)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        grown = [Path(folder, name) for name in ("before.json", "after.json")]
        with ProcessPoolExecutor(1) as elsewhere:  # a child's peak memory starts at its parent's
            list(elsewhere.map(grow, options.traces, grown, [options.megabytes] * 2))
        peer, ours = cost("-c", LOAD, *grown), cost("-m", "pipeline", "diff", *grown)
    ratios = [a / b for a, b in zip(ours, peer, strict=True)]
    print(f"{f'two traces of {options.megabytes} MB':24}{'wall, s':>10}{'CPU, s':>10}{'peak, MiB':>12}")
    for name, (wall, cpu, peak) in {"json.load": peer, "nightbench diff": ours, "ratio": ratios}.items():
        print(f"{name:24}{wall:10.2f}{cpu:10.2f}{peak:12.2f}")
    print(f"{'goal':24}{'< 2':>10}{'':10}{'< 1':>12}")


if __name__ == "__main__":
    main()
