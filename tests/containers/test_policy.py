"""What is asked of each runtime, and what a suite may say. No container runs here."""

import csv
import json
import os
from pathlib import Path

import pytest

from pipeline.containers import describe
from pipeline.containers.apptainer import Apptainer
from pipeline.containers.base import Container, Mount
from pipeline.containers.engines import Docker, Podman
from pipeline.containers.runtimes import find_runtime
from pipeline.errors import InputError, SetupError
from pipeline.explain import wording
from pipeline.explain.steps import between_software
from pipeline.gpus import discovery, telemetry
from pipeline.launchers import container
from pipeline.results import Software
from pipeline.suite import load_suite
from pipeline.time_limit import TimeLimit

PODMAN, DOCKER, APPTAINER = Podman("podman"), Docker("docker"), Apptainer("apptainer")
OLD, NEW = "sha256:" + "a" * 64, "sha256:" + "b" * 64


def suite_with(folder, environment, more=""):
    text = f'[environments.box]\n{environment}\n[cases.mine]\nenvironment = "box"\ncommand = ["true"]\n{more}'
    (folder / "nightbench.toml").write_text(text)
    return load_suite(folder / "nightbench.toml")


@pytest.mark.parametrize(
    ("runtime", "of_the_card", "number_inside"),
    [
        (PODMAN, ["--env=NVIDIA_VISIBLE_DEVICES=void", "--device=nvidia.com/gpu=GPU-1abc"], "0"),
        (DOCKER, ["--env=NVIDIA_VISIBLE_DEVICES=GPU-1abc", '--gpus="device=GPU-1abc"'], "0"),
        (APPTAINER, ["--nv"], "1"),
    ],
)
def test_a_container_gets_only_the_leased_card(cards, monkeypatch, runtime, of_the_card, number_inside):
    def options_and_numbers(box, argv, variables, **_):
        command = runtime.run_command(box, "name", [])
        about_gpus = [each for each in command if each.startswith(("--env=NVIDIA", "--device", "--gpus", "--nv"))]
        return about_gpus, variables["CUDA_VISIBLE_DEVICES"]

    def given(numbers):
        variables = {"CUDA_VISIBLE_DEVICES": numbers}
        return container.spawn(Container(runtime, "image", "python3"), [], variables=variables, limit=TimeLimit())

    monkeypatch.setattr(container.ContainerProcess, "start", options_and_numbers)
    assert given("1") == (of_the_card, number_inside)
    assert given("") == ([] if runtime is APPTAINER else ["--env=NVIDIA_VISIBLE_DEVICES=void"], "")


def test_cards_keep_their_order_inside():
    assert container.gpus_inside(Container(PODMAN, "image", "python3"), "5,2,10") == "1,0,2"


def test_a_launch_in_a_container_is_no_intruder_and_a_stranger_is(cards, monkeypatch):
    inside, stranger = 4_000_001, 4_000_002
    monkeypatch.setattr(telemetry.containers, "process_ids", lambda: {inside})
    watch = telemetry.Watch(discovery.visible())
    cards.pids = lambda: [inside, stranger]
    watch.poll()
    assert watch.intruders == {stranger}


@pytest.mark.parametrize(("runtime", "option"), [(PODMAN, "--userns=keep-id"), (DOCKER, "--group-add=44")])
def test_a_container_runs_as_the_user(monkeypatch, runtime, option):
    for name, value in {"getuid": 1234, "getgid": 99, "getgroups": [44]}.items():
        monkeypatch.setattr(os, name, lambda value=value: value)
    assert {"--user=1234:99", option} <= set(runtime.run_command(Container(runtime, "image", "python3"), "name", []))


def test_a_path_cannot_add_options_to_its_mount():
    [fields] = csv.reader([Mount(Path('/a,"b",target=/etc'), Path("/c"), read_only=True).option])
    assert fields == ["type=bind", 'source=/a,"b",target=/etc', "target=/c", "readonly"]


@pytest.mark.parametrize(
    ("name", "references", "recorded", "is_pulled"),
    [
        ("python:3.13", [f"docker.io/library/python@{OLD}"], f"docker.io/library/python@{OLD}", True),
        ("docker.io/library/python", [f"python@{OLD}"], f"python@{OLD}", True),
        ("host:5000/a:b", [f"a.io/other@{NEW}", f"host:5000/a@{OLD}"], f"host:5000/a@{OLD}", True),
        (f"host/a:b@{NEW}", [f"host/a@{OLD}", f"host/a@{NEW}"], f"host/a@{NEW}", False),
        # Whatever a registry has under the name of an image that was built here is a stranger's.
        ("team/mine", [f"localhost/team/mine@{OLD}"], f"localhost/team/mine@{OLD}", False),
        ("team/mine", None, NEW, False),
    ],
)
def test_what_is_pulled_and_recorded(monkeypatch, name, references, recorded, is_pulled):
    monkeypatch.setattr(Docker, "ask", lambda *_: json.dumps([{"Id": NEW, "RepoDigests": references}]))
    pulls = []
    assert (DOCKER.resolve(name, Path(), pulls.append), bool(pulls)) == (recorded, is_pulled)


def test_the_first_runtime_that_can_read_the_image_is_taken(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SetupError, match="needs podman or docker or apptainer"):
        find_runtime(None)
    for name in ("docker", "apptainer"):
        (tmp_path / name).touch(mode=0o755)
    assert (find_runtime(None, "a/b"), find_runtime(None, "b.sif")) == (DOCKER, APPTAINER)
    with pytest.raises(SetupError, match="needs podman,"):
        find_runtime("podman")


def test_apptainer_keeps_a_file_that_is_overwritten(tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTBENCH_CACHE", str(tmp_path / "cache"))
    references = []
    for content in ("old", "new"):
        (tmp_path / "nightly.sif").write_text(content)
        references.append(APPTAINER.resolve("nightly.sif", tmp_path, None))
    assert [Path(APPTAINER.obtain(each, None)).read_text() for each in references] == ["old", "new"]
    APPTAINER.drop(references[0].removeprefix("sha256:"))
    with pytest.raises(SetupError, match="does not have the image"):
        APPTAINER.obtain(references[0], None)


@pytest.mark.parametrize(
    ("environment", "more", "message"),
    [
        ('image = "a"\nrequirements = ["torch"]', "", "cannot go with `requirements`"),
        ('upgrade = true\ngpu.image = "a"', "", "cannot go with `upgrade`"),
        ('image = "--privileged"', "", "is not the name of an image"),
        ('image = "me:hunter2@host/a"', "", "leave the password out"),
        ('image = "a"\nruntime = "lxc"', "", "podman"),
        ('image = "a"\nmounts = ["/a:b"]', "", "is not a mount"),
        ('mounts = ["/a"]', "", "but no `image`"),
        ('image = "a"', "nodes = 2\n[executors.local]\nslurm = {}", "runs on one node"),
        ('image = "a"', "[executors.local]\nkubernetes = {}", "a pod cannot start a container"),
    ],
)
def test_a_wrong_environment_is_refused(tmp_path, environment, more, message):
    with pytest.raises(InputError, match=message) as refusal:
        suite_with(tmp_path, environment, more)
    assert "hunter2" not in str(refusal.value)


def test_a_new_image_is_one_step_that_names_what_it_brought(tmp_path):
    [case] = suite_with(tmp_path, 'image = "a"').cases
    good = Software(image=f"host/a@{OLD}", python="3.12.1", packages={"torch": "2.10", "apex": "1"})
    bad = Software(image=f"host/a@{NEW}", python="3.12.1", packages={"torch": "2.11"}, variables={"A": "1"})
    image, variable = between_software(case, {}, good, bad)
    assert (image.side.software, variable.side.software) == (bad.but(variables={}), bad)
    assert wording.describe(image.change) == (
        "the image went from a@sha256:aaaaaaaaaa to a@sha256:bbbbbbbbbb, "
        "and with it apex 1 was removed, torch went from 2.10 to 2.11"
    )


def test_the_system_libraries_that_affect_speed_are_recorded(tmp_path):
    states = {"libnccl2": "install ok installed", "libcudnn9": "deinstall ok config-files", "vim": "hold ok installed"}
    paragraphs = [f"Package: {name}\nStatus: {state}\nVersion: 2.1-1" for name, state in states.items()]
    (tmp_path / "status").write_text("\n\n".join(paragraphs))
    assert describe.debian_packages(tmp_path / "status") == {"deb:libnccl2": "2.1-1"}


RUN_HELP = """
  -e, --env list          Set environment variables
  -i, --interactive       Keep STDIN open
      --pull string       Pull image before running
      --rm                Remove the container
  -t, --tty               Allocate a terminal
"""


@pytest.mark.parametrize(
    ("words", "image", "always_pulls"),
    [
        ("run --rm -it -e A --net host bench:1 --rm x", "bench:1", False),
        ("container run -ite A=1 -p80 --pull always --gpus=all bench:1", "bench:1", True),
        ("run --pull=never bench:1", "bench:1", False),
        ("exec running bench", None, None),
    ],
)
def test_the_image_is_found_in_a_users_run_command(monkeypatch, words, image, always_pulls):
    monkeypatch.setattr(Docker, "ask", lambda *_: RUN_HELP)
    parts = Docker("a docker with that help").split_run_command(["docker", *words.split()])
    assert (parts and parts.image, parts and parts.always_pulls) == (image, always_pulls)
    assert not parts or "pull" not in " ".join(parts.before)
