"""How long whole nights of `nightbench run` take, beside release 0.1.0.

    night_time.py instant work sleep --release DIR    on a CPU: ten quick cases of each kind, with nothing changed
    night_time.py gpt2 --release DIR                  on a GPU: a night with nothing changed, and one with a loss
    night_time.py suite                               on a GPU: the built-in torch suite, with empty compile caches

DIR is a checkout of the release. Each version gets its own repository and database, and they take their nights in
turns. Each night prints one line of JSON. GPU seconds are those under a lease; `seconds` is the whole command.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import paired_live

from pipeline.workloads.catalog import default_suite

CHECKOUT = Path(__file__).resolve().parents[1]
QUICK_WORKLOADS = """import time


def instant(n):
    return lambda: n


def work(n):
    words = [str(number) for number in range(5000 + n)]
    return lambda: len(sorted({word: [word] for word in words}, key=hash))


def sleep(n):
    return lambda: time.sleep(0.005)
"""


def create(repository, kind):
    if kind == "gpt2":
        paired_live.create(repository, kind)
        return
    subprocess.run(["git", "init", "--quiet", repository], check=True)
    (repository / "bench.py").write_text(QUICK_WORKLOADS)
    quick_suite = f'[cases.quick]\nworkload = "bench.py:{kind}"\nmatrix = {{ n = {list(range(10))} }}\n'
    (repository / "nightbench.toml").write_text(torch_suite() if kind == "suite" else quick_suite)
    paired_live.commit(repository, "Start")


def torch_suite():
    """The torch cases of the built-in suite, in this interpreter's environment."""
    lines = ["[environments.here]", f"python = {json.dumps(sys.executable)}"]
    for name, case in default_suite()["cases"].items():
        if name.startswith("torch-"):
            lines += [f"[cases.{name}]", 'environment = "here"', f'workload = "{case["workload"]}"']
            lines += [f"params.{key} = {json.dumps(value)}" for key, value in case["params"].items()]
    return "\n".join(lines)


def nightbench(checkout, repository, *arguments):
    path = os.pathsep.join(filter(None, [str(checkout), os.environ.get("PYTHONPATH")]))
    variables = os.environ | {"PYTHONPATH": path, "NIGHTBENCH_HOME": f"{repository}-home"}
    argv = [sys.executable, "-m", "pipeline", *arguments, "--json"]
    return json.loads(subprocess.run(argv, cwd=repository, env=variables, stdout=subprocess.PIPE).stdout)


def night(checkout, repository):
    started = time.monotonic()
    verdicts = nightbench(checkout, repository, "run", "--no-tune")
    seconds = round(time.monotonic() - started, 1)
    query = f"SELECT stage, sum(hours) * 3600 AS seconds FROM gpu_hours WHERE run = '{verdicts['run']}' GROUP BY 1"
    rows = nightbench(checkout, repository, "sql", query)["rows"]
    return {
        "seconds": seconds,
        "gpu_seconds": {row["stage"]: round(row["seconds"], 1) for row in rows},
        "states": Counter(case["state"] for case in verdicts["cases"]),
        "incidents": [incident["summary"] for incident in verdicts["incidents"]],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="+", choices=["instant", "work", "sleep", "gpt2", "suite"])
    parser.add_argument("--release", type=Path)
    parser.add_argument("--unchanged", type=int, default=3, help="how many nights have nothing changed")
    parser.add_argument("--keep", type=Path, help="a folder to leave the repositories and their databases in")
    options = parser.parse_args()
    checkouts = {"today": CHECKOUT} | ({"release": options.release.resolve()} if options.release else {})
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        for kind in options.kinds:
            repositories = {version: Path(options.keep or temporary, f"{kind}-{version}") for version in checkouts}
            for repository in repositories.values():
                create(repository, kind)
            later_nights = [] if kind == "suite" else ["unchanged"] * options.unchanged
            for name in ["first", *later_nights, *(["loss"] if kind == "gpt2" else [])]:
                for version, repository in repositories.items():
                    if name == "loss":
                        paired_live.change(repository, "plain")
                    line = {"kind": kind, "night": name, "version": version} | night(checkouts[version], repository)
                    print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
