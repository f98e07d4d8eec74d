"""A project whose nights can be killed at a chosen moment.

Recording or restoring a snapshot takes milliseconds, so a kill at a random time would almost never land there. So the
workload, and a wrapper around git, each say when they reach the moment that a test waits for. They then work on a
little and stand still, which keeps the night inside that moment until the kill has come.
"""

import contextlib
import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from enum import StrEnum, auto

import psutil

from pipeline.store.binaries import postgres_bin
from tests.scheduler.stack import alive, clean_environment
from tests.waiting import wait_until


class Moment(StrEnum):
    """In the order of a night."""

    RECORDING = auto()  # git stores tonight's files
    RESTORING = auto()  # git writes the baseline's files into a checkout
    TURNS = auto()  # the baseline runs, in turns with tonight's software
    STORING = auto()  # the result is on disk, and is being loaded and judged
    BISECTING = auto()  # a commit between the two runs
    ANY = auto()


class Victim(StrEnum):
    COMMAND = auto()  # SIGKILL for nightbench alone
    TERMINATED = auto()  # SIGTERM for nightbench alone
    EVERYTHING = auto()  # SIGKILL for all its processes at once, as when the machine dies
    # The night goes on after these two.
    CHILD = auto()  # git, or the workload's process
    POSTGRES = auto()


COMMITS = 3  # after the baseline's
DATA_FILES = 300  # that change with them, so that git has work to be killed in

SUITE = """
[cases.mine]
workload = "bench.py:train"
min_change = "50%"  # tests share their machine
interval = "50%"
tune = false
"""

BENCH = """
import itertools, os, pathlib, time

def train():
    number, seconds = pathlib.Path("version.txt").read_text().split()
    moment = {{"0": "turns", "{commits}": "none"}}.get(number, "bisecting")
    reached = pathlib.Path({notes!r}, "reached")
    try:
        reached.with_name(moment).rename(reached)
        hold = pathlib.Path(reached.read_text())
        hold.write_text(str(os.getpid()))
    except FileNotFoundError:
        hold = None
    steps = itertools.count()

    def step():
        time.sleep(float(seconds))
        if next(steps) == 5:
            while hold and hold.exists():
                time.sleep(0.02)

    return step
"""

GIT_WRAPPER = """#!/bin/sh
case "$*" in
  *fast-import*) moment=recording ;;
  *read-tree*) moment=restoring ;;
  *) exec {git} "$@" ;;
esac
mv "{notes}/$moment" "{notes}/reached" 2>/dev/null || exec {git} "$@"
hold=$(cat "{notes}/reached")
echo $$ >"$hold"
{git} "$@" || exit
while [ -e "$hold" ]; do sleep 0.02; done
"""

# The longest wait, in seconds, from reaching a moment to the kill. Each is about as long as that work takes.
LONGEST_DELAY = {
    Moment.RECORDING: 0.05,
    Moment.RESTORING: 0.05,
    Moment.TURNS: 0.15,
    Moment.STORING: 1,
    Moment.BISECTING: 0.15,
}


def processes_of(home):
    """By the variable that all of ours inherit. Postgres has none, but it is its monitor's child."""
    found = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get("NIGHTBENCH_HOME") == str(home):
                found |= {process, *process.children(recursive=True)}
    return alive(found)


class Project:
    """A git repository with a home and a cache of its own. `place` is what the suite says about where its case runs."""

    def __init__(self, folder, place="", variables=None):
        self.folder, self._saved = folder / "now", folder / "saved"
        self.repository, self.home, self.notes = (self.folder / name for name in ("repository", "home", "notes"))
        for inner in (self.repository / "data", self.notes, folder / "bin"):
            inner.mkdir(parents=True)
        (folder / "bin/git").write_text(GIT_WRAPPER.format(git=shutil.which("git"), notes=self.notes))
        (folder / "bin/git").chmod(0o755)
        self.variables = clean_environment(**(variables or {}))
        self.variables |= {
            "PATH": f"{folder}/bin:{self.variables['PATH']}",
            "NIGHTBENCH_HOME": str(self.home),
            "NIGHTBENCH_CACHE": str(self.folder / "cache"),
            "NIGHTBENCH_POSTGRES_BIN": str(postgres_bin()),
        }

        self.git("init", "--initial-branch=main")
        (self.repository / "nightbench.toml").write_text(SUITE + place)
        (self.repository / "bench.py").write_text(BENCH.format(notes=str(self.notes), commits=COMMITS))
        self.baseline = self.commit(0, is_slow=False)
        began = time.monotonic()
        first = self.reply_of(self.start())
        self.night_seconds = time.monotonic() - began
        assert first["status"] == 0, first
        self.wait_until_nothing_runs()
        subprocess.run(["cp", "--archive", self.folder, self._saved], check=True)

    def reset(self):
        """Go back to the morning after the first night."""
        shutil.rmtree(self.folder)
        subprocess.run(["cp", "--archive", self._saved, self.folder], check=True)

    def git(self, *arguments):
        command = ["git", "-C", self.repository, "-c", "user.name=Dev", "-c", "user.email=dev@example.com", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self, number, is_slow, *options):
        (self.repository / "version.txt").write_text(f"{number} {0.03 if is_slow else 0.01}")
        if number in (0, COMMITS):
            for name in range(DATA_FILES):
                (self.repository / f"data/{name}").write_bytes(os.urandom(2000))
        self.git("add", "--all")
        self.git("commit", "--message", f"Version {number}", *options)
        return self.git("rev-parse", "HEAD")

    def start(self):
        """Start a night. Its output goes to files, as a pipe would stay open for as long as any orphan lives."""
        argv = [sys.executable, "-m", "pipeline", "run", "--json"]
        with (self.notes / "reply").open("w") as reply, (self.notes / "log").open("w") as log:
            return subprocess.Popen(argv, cwd=self.repository, env=self.variables, stdout=reply, stderr=log)

    @property
    def log(self):
        return (self.notes / "log").read_text()

    def reply_of(self, night):
        night.wait()
        reply = (self.notes / "reply").read_text()
        assert reply, self.log
        return json.loads(reply)

    def results_on_disk(self):
        return {path.stem for path in self.home.glob("waiting/*/*.json")}

    def start_until(self, moment, chance):
        """Start a night, and return it once it is inside the moment, with the file that holds it there."""
        hold = self.notes / f"hold-{time.monotonic_ns()}"
        if moment is Moment.ANY:
            night = self.start()
            time.sleep(chance.uniform(0, self.night_seconds / 2))  # that first night also made the database
            return night, hold

        earlier_results = self.results_on_disk()

        def is_reached():
            if moment is Moment.STORING:
                return self.results_on_disk() - earlier_results
            return hold.exists() and hold.read_text()

        (self.notes / moment).write_text(str(hold))
        night = self.start()
        wait_until(lambda: is_reached() or night.poll() is not None, seconds=300, every=0.005)
        assert night.poll() is None, f"the night ended before {moment}:\n{self.log}"
        time.sleep(chance.uniform(0, LONGEST_DELAY[moment]))
        return night, hold

    def kill(self, victim, night, hold, chance):
        """Kill the victim. Where there is none of its kind just now, that is nightbench itself."""
        command = psutil.Process(night.pid)
        targets = []
        if victim is Victim.EVERYTHING:
            targets = processes_of(self.home)
        elif victim is Victim.CHILD and hold.exists():
            with contextlib.suppress(psutil.NoSuchProcess):
                holder = psutil.Process(int(hold.read_text()))
                targets = [holder, *holder.children()]
        elif victim is Victim.POSTGRES:
            servers = [each for each in processes_of(self.home) if _is_postgres(each)]
            targets = chance.sample(servers, min(len(servers), 1))
        targets = targets or [command]

        # All are stopped first, so that none has the time to clean up after another.
        for number in [signal.SIGTERM] if victim is Victim.TERMINATED else [signal.SIGSTOP, signal.SIGKILL]:
            for target in targets:
                with contextlib.suppress(psutil.NoSuchProcess):
                    target.send_signal(number)

    def wait_until_nothing_runs(self):
        deadline = time.monotonic() + 60
        while left := processes_of(self.home):
            assert time.monotonic() < deadline, f"left running: {[each.cmdline() for each in left]}"
            time.sleep(0.2)

    def held_locks(self):
        held = []
        for file in [*self.folder.rglob("*lock"), *self.folder.rglob("*.lease")]:
            with file.open() as opened:
                try:
                    fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    held.append(file)
        return held


def _is_postgres(process):
    try:
        return process.name() == "postgres"
    except psutil.Error:
        return False
