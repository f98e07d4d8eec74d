"""Nights that are killed at seeded moments: on this machine, in a Podman container, and as Slurm jobs.

Each round starts from a baseline and adds commits, of which one usually makes the case three times slower. Then
several nights in a row are killed, none at an earlier moment than the one before. The night after those must give the
right verdict. NIGHTBENCH_TEST_KILLS sets the number of kills. Rounds are independent, so `-n 3` runs them together.
"""

import contextlib
import json
import math
import os
import random
import signal
import subprocess
import sys
from typing import NamedTuple

import psutil
import pytest

from tests.containers import podman
from tests.containers.conftest import podman_settings, use  # noqa: F401
from tests.executors.cluster import running_cluster
from tests.kills import COMMITS, Moment, Project, Victim, processes_of
from tests.waiting import wait_until

pytestmark = pytest.mark.long

KILLS = int(os.environ.get("NIGHTBENCH_TEST_KILLS", 15))
KILLS_IN_A_ROUND = 5
PLACES = ["host", "container", "slurm"]
ENDING_THE_NIGHT = [Victim.COMMAND, Victim.TERMINATED, Victim.EVERYTHING]


class Round(NamedTuple):
    seed: int
    place: str
    kills: list[tuple[Moment, Victim]]
    first_slow: int | None  # the number of the commit that brings the loss

    def __str__(self):
        kills = "-".join(f"{moment}.{victim}" for moment, victim in self.kills)
        return f"{self.seed}-{self.place}-{'loss' if self.first_slow else 'innocent'}-{kills}"


def draw_round(seed):
    """Only the last kill may be one that the night survives, or the later moments would not come again."""
    chance = random.Random(seed)
    is_innocent = seed % 7 == 5
    possible = [moment for moment in Moment if not (is_innocent and moment is Moment.BISECTING)]
    last_victim = list(Victim)[seed % len(Victim)]
    if last_victim is Victim.CHILD:  # it must be one that holds the night
        holding = [moment for moment in possible if moment not in (Moment.STORING, Moment.ANY)]
        possible = possible[: possible.index(holding[seed // len(Victim) % len(holding)]) + 1]
        moments = [*chance.choices(possible, k=KILLS_IN_A_ROUND - 1), possible[-1]]
    else:
        moments = chance.sample(possible, KILLS_IN_A_ROUND)
    victims = [*chance.choices(ENDING_THE_NIGHT, k=KILLS_IN_A_ROUND - 1), last_victim]
    kills = list(zip(sorted(moments, key=possible.index), victims, strict=True))
    return Round(seed, PLACES[seed % len(PLACES)], kills, None if is_innocent else chance.randint(1, COMMITS))


ROUNDS = [draw_round(seed) for seed in range(math.ceil(KILLS / KILLS_IN_A_ROUND))]


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("host")), list


@pytest.fixture(scope="module")
def container(tmp_path_factory, podman_settings):  # noqa: F811
    def containers():
        with pytest.MonkeyPatch.context() as patch:
            use(podman_settings, patch)
            return podman.containers()

    box = f'[environments.box]\nimage = "{podman.BASE}"\nruntime = "podman"\nmounts = ["../notes"]'
    return Project(tmp_path_factory.mktemp("container"), f'environment = "box"\n{box}', podman_settings), containers


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with running_cluster() as cluster:
        executor = "[executors.cluster]\nslurm = {}\ngpus = 0"
        project = Project(tmp_path_factory.mktemp("slurm"), executor, cluster.variables)
        yield project, lambda: [*cluster.jobs(), *project.home.glob("jobs/nightbench-*")]


@pytest.fixture
def place(request, this_round):
    """The project, and a function that lists the containers or jobs that are left."""
    project, leftovers = request.getfixturevalue(this_round.place)
    project.reset()
    yield project, leftovers
    for process in processes_of(project.home):  # there are some only after a failure
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.mark.parametrize("this_round", ROUNDS, ids=str)
def test_killed_nights_leave_nothing_behind_and_the_next_is_right(this_round, place):
    project, leftovers = place
    chance, first_slow = random.Random(this_round.seed), this_round.first_slow or math.inf
    commits = {number: project.commit(number, number >= first_slow) for number in range(1, COMMITS + 1)}

    finished, is_job_abandoned = set(), False
    for moment, victim in this_round.kills:
        if moment is Moment.RECORDING:  # an earlier night of the round may have recorded all that there was
            commits[COMMITS] = project.commit(COMMITS, first_slow <= COMMITS, "--amend")
        night, hold = project.start_until(moment, chance)
        project.kill(victim, night, hold, chance)
        finished |= project.results_on_disk()
        # A job outlives its killed submitter. It stays held, so it ends only if the next night cancels it.
        may_have_cancelled_none = is_job_abandoned and moment is Moment.ANY
        is_job_abandoned = this_round.place == "slurm" and (night_was_killed(night) or may_have_cancelled_none)
        if not is_job_abandoned:
            hold.unlink(missing_ok=True)
        night.wait()
        print(f"{victim} at {moment}: status {night.returncode}\n{project.log}")
        assert "Traceback" not in project.log
        if not is_job_abandoned:
            project.wait_until_nothing_runs()
        if victim in (Victim.COMMAND, Victim.TERMINATED) and not is_job_abandoned:
            wait_until(lambda: not leftovers(), seconds=60, every=0.3)

    reply = project.reply_of(project.start())
    project.wait_until_nothing_runs()
    wait_until(lambda: not leftovers(), seconds=60, every=0.3)
    assert project.held_locks() == []
    assert project.results_on_disk() == set()
    assert project.git("status", "--porcelain", "--ignored") == ""
    subprocess.run(["git", f"--git-dir={project.home}/snapshots/files.git", "fsck", "--no-dangling"], check=True)

    [case] = reply["cases"]
    if this_round.first_slow:
        [incident] = reply["incidents"]
        assert (reply["status"], case["state"]) == (1, "regressed"), case["reason"]
        assert incident["explanation"]["culprit"]["commit"] == commits[first_slow], incident["explanation"]
    else:
        assert (reply["status"], case["state"], reply["incidents"]) == (0, "pass", []), case["reason"]
    check_the_store(project, finished, has_loss=bool(this_round.first_slow))


def night_was_killed(night):
    with contextlib.suppress(subprocess.TimeoutExpired):
        night.wait(0.5)
    return night.returncode == -signal.SIGKILL


READ_THE_STORE = """
import json, sys
from pipeline.store import connect
with connect() as db:
    print(json.dumps([db.column(query) for query in sys.argv[1:]]))
"""


def check_the_store(project, finished, has_loss):
    """In a process of its own, since the private Postgres stays up for as long as one that has used it."""
    queries = [
        "SELECT id FROM result",
        "SELECT run FROM result GROUP BY run, purpose HAVING count(*) > 1",
        "SELECT id FROM run WHERE finished_at IS NULL",
        "SELECT commit FROM baselines",
        "SELECT state FROM verdicts ORDER BY time OFFSET 1",
        "SELECT title FROM message WHERE title LIKE '%%incident%%'",
    ]
    answers = subprocess.check_output([sys.executable, "-c", READ_THE_STORE, *queries], env=project.variables)
    results, doubled, unfinished, baselines, states, alerts = json.loads(answers)
    assert finished <= set(results)
    assert (doubled, unfinished, baselines) == ([], [], [project.baseline])
    wrong_states = {"pass", "improved", "learning"} if has_loss else {"regressed", "improved"}
    assert wrong_states.isdisjoint(states), states
    assert len(alerts) == (1 if has_loss else 0), alerts
    project.wait_until_nothing_runs()
