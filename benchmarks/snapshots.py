"""Times snapshots of a large tree beside git itself, and weighs what many nights add to the store.

    python benchmarks/snapshots.py [FILES [NIGHTS]]

Each time is given on the clock and as CPU time, child processes included. The second holds on a busy machine too.
"""

import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pipeline import snapshots
from pipeline.snapshots.recording import SETTLING_NS

FILES_PER_FOLDER = 100
IGNORED_GB = 20
EDITS_PER_NIGHT = 5


def git(project, *arguments):
    settings = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid", "-c", "gc.auto=0"]
    subprocess.run(["git", *settings, *arguments], cwd=project, check=True, capture_output=True)


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def show(name, action, repeats=1):
    clock, cpu = [], []
    for _ in range(repeats):
        clock_before, cpu_before = time.perf_counter(), cpu_seconds()
        action()
        clock.append(time.perf_counter() - clock_before)
        cpu.append(cpu_seconds() - cpu_before)
    print(f"{name:44}{statistics.median(clock):8.2f}{statistics.median(cpu):8.2f}", flush=True)


def megabytes(folder):
    return sum(file.lstat().st_blocks * 512 for file in folder.rglob("*")) / 1e6


def make_project(project, count, chance):
    modules = [project / f"package{number // FILES_PER_FOLDER}/module{number}.py" for number in range(count)]
    for module in modules:
        module.parent.mkdir(parents=True, exist_ok=True)
        module.write_text(f"value = '{chance.randbytes(500).hex()}'\n")
    (project / ".gitignore").write_text("data/\n")
    (project / "data").mkdir()
    for number in range(IGNORED_GB):
        with (project / f"data/shard{number}").open("wb") as shard:
            shard.truncate(10**9)  # sparse, so it takes no room
    git(project, "init")
    git(project, "-c", "core.bigFileThreshold=1", "add", "--all")  # into one pack, which is quicker
    git(project, "commit", "-m", "Start")
    time.sleep(SETTLING_NS / 1e9)
    return modules


def main(scratch, count=50_000, nights=100):
    os.environ.update(NIGHTBENCH_HOME=str(scratch / "home"), NIGHTBENCH_CACHE=str(scratch / "cache"))
    project, shared, chance = scratch / "project", scratch / "shared", random.Random(0)
    modules = make_project(project, count, chance)

    def commit():
        edited = chance.sample(modules, EDITS_PER_NIGHT)
        for module in edited:
            module.write_text(f"value = '{chance.randbytes(500).hex()}'\n")
        git(project, "commit", "-m", "Edit", "--", *edited)

    print(f"{f'{count:,} files, {IGNORED_GB} GB ignored; seconds':44}{'clock':>8}{'CPU':>8}")
    show("first recording", lambda: snapshots.record(project))
    show("recording, unchanged", lambda: snapshots.record(project), repeats=5)
    show("git status, unchanged", lambda: git(project, "status"), repeats=5)
    first = snapshots.record(project)
    commit()
    show("recording after a small commit", lambda: snapshots.record(project))
    second = snapshots.record(project)
    show("first checkout", lambda: snapshots.restore(first, project).close())
    show("checkout of the next commit", lambda: snapshots.restore(second, project).close())
    show("git worktree add", lambda: git(project, "worktree", "add", "--detach", scratch / "worktree"))

    snapshots.share(second, str(shared))
    before = megabytes(scratch / "home"), megabytes(shared)
    for _ in range(nights):
        commit()
        snapshots.share(snapshots.record(project), str(shared))
    after = megabytes(scratch / "home"), megabytes(shared)
    for name, start, end in zip(("NIGHTBENCH_HOME", "artifacts"), before, after, strict=True):
        print(f"{name}: {start:.1f} MB at first, and {nights} nights added {end - start:.1f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), *map(int, sys.argv[1:]))
