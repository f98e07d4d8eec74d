import contextlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import psutil
import pytest
import uv

from pipeline import paths
from pipeline.environments import building
from pipeline.environments.builder import at_revision, prepare, restore
from pipeline.environments.installation import Installation
from pipeline.errors import SetupError
from pipeline.faults import Fault
from pipeline.measure import measure
from pipeline.results import Software, now
from pipeline.suite import Case, Environment
from pipeline.time_limit import TimeLimit
from tests.planting import PACK, commit, publish


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTBENCH_CACHE", str(tmp_path / "the cache"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    (tmp_path / "uv.toml").write_text("no-index = true")


@pytest.fixture
def index(tmp_path):
    publish(tmp_path / "index", "alpha", "1.0")
    return tmp_path / "index"


@pytest.fixture
def here(tmp_path):
    return {"gpu": False, "root": tmp_path}


def listed(*requirements, **keys):
    return Environment(requirements=list(requirements), indexes=["index"], **keys)


def value(built, expression):
    code = f"import {expression.partition('.')[0]}; print({expression})"
    return subprocess.run([built.python, "-c", code], capture_output=True, text=True).stdout.strip()


def test_no_keys_is_the_interpreter_that_runs_nightbench(here):
    assert prepare(Environment(), **here).python == Path(sys.executable)


def test_a_built_environment_is_found_again_with_no_command_run(index, here, monkeypatch):
    built = prepare(listed("alpha"), run="monday", **here)
    assert value(built, "alpha.VERSION") == "1.0"
    publish(index, "alpha", "2.0")
    monkeypatch.setattr(subprocess, "Popen", None)
    assert prepare(listed("alpha"), run="tuesday", **here) == built


def test_an_upgrade_is_resolved_once_a_run(index, here):
    environment = listed("alpha", upgrade=True)
    monday = prepare(environment, run="monday", **here)
    assert prepare(environment, run="tuesday", **here) == monday
    publish(index, "alpha", "2.0")
    assert prepare(environment, run="tuesday", **here) == monday
    wednesday = prepare(environment, run="wednesday", **here)
    assert wednesday.key != monday.key
    assert [value(built, "alpha.VERSION") for built in (monday, wednesday)] == ["1.0", "2.0"]
    next(index.glob("alpha-1.0*")).unlink()
    assert restore(environment, Software(packages={"alpha": "1.0"}), **here) == monday


def test_prereleases_are_taken_when_asked_for(index, here):
    publish(index, "alpha", "2.0.dev1")
    found = [value(prepare(listed("alpha", prerelease=asked), **here), "alpha.VERSION") for asked in (False, True)]
    assert found == ["1.0", "2.0.dev1"]


def test_a_private_package_is_not_taken_from_the_public_index(tmp_path, here, monkeypatch):
    for name, version in [("private", "1.0"), ("public", "99.0")]:
        (tmp_path / name).mkdir()
        wheel = publish(tmp_path / name / "alpha", "alpha", version)
        wheel.with_name("index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    (tmp_path / "uv.toml").write_text(f'index-url = "{(tmp_path / "public").as_uri()}"')
    monkeypatch.setenv("WHERE", "private")
    environment = Environment(requirements=["alpha"], indexes=[tmp_path.as_uri() + "/${WHERE}"])
    assert value(prepare(environment, **here), "alpha.VERSION") == "1.0"


def test_the_gpu_table_replaces_only_its_own_keys(index, tmp_path):
    publish(index, "alpha", "2.0")
    declared = listed("alpha==1.0", gpu=Environment(requirements=["alpha==2.0"]))
    travelled = Environment.model_validate_json(declared.model_dump_json())
    found = [value(prepare(travelled, gpu=gpu, root=tmp_path), "alpha.VERSION") for gpu in (False, True)]
    assert found == ["1.0", "2.0"]


@pytest.mark.parametrize(("option", "more"), [("-r", []), ("-c", ["alpha"])])
def test_an_edit_to_a_requirements_file_is_not_missed(index, tmp_path, here, option, more):
    publish(index, "alpha", "2.0")
    for version in ("1.0", "2.0"):
        (tmp_path / "the pins.txt").write_text(f"# ours\r\nalpha=={version}  # for now\r\n")
        assert value(prepare(listed(f"{option} the pins.txt", *more), **here), "alpha.VERSION") == version


def test_a_rebuilt_wheel_is_not_missed(tmp_path, here):
    for number in ("1", "2"):
        wheel = publish(tmp_path / "dist", "own", "1.0", f"BUILD = {number}")
        assert value(prepare(Environment(requirements=[f"dist/{wheel.name}"]), **here), "own.BUILD") == number


def test_an_earlier_night_is_restored_exactly(index, here):
    publish(index, "gone", "1.0")
    publish(index, "alpha", "1.0+cpu")
    publish(index, "alpha", "2.0", needs=["new"])
    publish(index, "new", "1.0")
    tonight = prepare(listed("alpha"), **here)
    old = restore(listed("alpha"), Software(packages={"Alpha": "1.0", "gone": "1.0"}), **here)
    assert Installation(old.python).packages() == {"alpha": "1.0", "gone": "1.0"}
    assert [value(built, "alpha.VERSION") for built in (old, tonight)] == ["1.0", "2.0"]
    assert restore(listed("alpha"), Software(packages={"alpha": "2.0", "new": "1.0"}), **here) == tonight
    with pytest.raises(SetupError, match=r"no version of alpha=+0\.5"):
        restore(listed("alpha"), Software(packages={"alpha": "0.5"}), **here)


def test_a_package_never_runs_the_bytecode_of_the_version_that_it_replaced(index, tmp_path, here):
    publish(index, "alpha", "2.0")
    prepare(listed("alpha==1.0"), **here)
    prepare(listed("alpha==2.0"), **here)
    for number, unpacked in enumerate(tmp_path.glob("uv/archive-*/*/alpha.py")):
        os.utime(unpacked, (0, 10**9 + number / 10))
    assert number == 1
    prepare(listed("alpha"), **here)
    assert value(restore(listed("alpha"), Software(packages={"alpha": "1.0"}), **here), "alpha.VERSION") == "1.0"


def test_a_users_own_environment_is_restored_beside_it(index, tmp_path, here):
    def install(*what):
        subprocess.run([uv.find_uv_bin(), "pip", "install", "-p", python, "--no-index", "-f", index, *what], check=True)

    python = tmp_path / "mine/bin/python"
    subprocess.run([uv.find_uv_bin(), "venv", "-p", sys.executable, tmp_path / "mine"], check=True)
    install("alpha", publish(tmp_path / "elsewhere", "private", "1.0"))
    environment = Environment(python=python, indexes=["index"])
    before, software = prepare(environment, **here), Software(packages={"alpha": "1.0", "private": "1.0"})
    assert restore(environment, software, **here) == before

    publish(index, "alpha", "2.0", "# Python trusts bytecode whose source has the same size and second")
    install("alpha==2.0")
    after, old = prepare(environment, **here), restore(environment, software, **here)
    assert after.key != before.key
    assert [value(old, "alpha.VERSION"), value(old, "private.VERSION")] == ["1.0", "1.0"]
    assert value(after, "alpha.VERSION") == "2.0"

    publish(index, "private", "0.9", "raise SystemExit('a stranger')")
    with pytest.raises(SetupError, match="does not come from an index"):
        restore(environment, Software(packages={"alpha": "2.0", "private": "0.9"}), **here)


def test_a_source_is_fetched_each_run_and_built_once_a_commit(index, tmp_path, here):
    count = f"import alpha; open({str(tmp_path / 'builds')!r}, 'a').write('x')"
    first = commit(tmp_path / "repo", "One", lib="N = 1", pack=count + PACK)
    environment = listed("alpha", source={"repository": "repo", "build": ["python", "pack.py"]})
    monday = prepare(environment, run="monday", **here)
    second = commit(tmp_path / "repo", "Two", lib="N = 2")
    publish(index, "alpha", "2.0")
    assert prepare(environment, run="monday", **here) == monday
    tuesday = prepare(environment, run="tuesday", **here)
    assert (monday.revision, tuesday.revision) == (first, second)
    assert [value(monday, "lib.N"), value(tuesday, "lib.N"), value(tuesday, "alpha.VERSION")] == ["1", "2", "1.0"]

    old = restore(environment, Software(packages={"alpha": "1.0", "lib": "1.0"}, revision=first), **here)
    assert value(old, "lib.N") == "1"
    assert at_revision(environment, "HEAD~1", **here) == at_revision(environment, "main^", **here) == monday
    assert (tmp_path / "builds").read_text() == "xx"
    with pytest.raises(SetupError, match="has no revision 'mian'"):
        at_revision(environment, "mian", **here)


def test_a_checkout_with_no_build_command_is_installed_itself(tmp_path, here):
    backend = f"""
import shutil
def build_wheel(folder, *_, **__):
    exec({PACK!r})
    return shutil.copy("dist/lib-1.0-py3-none-any.whl", folder).rpartition("/")[2]
"""
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo/pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    commit(tmp_path / "repo", "Start")
    subprocess.run(["git", "add", "."], cwd=tmp_path / "repo", check=True)
    commit(tmp_path / "repo", "One", lib="N = 1", backend=backend)
    assert value(prepare(Environment(source={"repository": "repo"}), **here), "lib.N") == "1"


def test_two_nights_at_once_build_it_once(index, here, caplog):
    caplog.set_level("INFO")
    with ThreadPoolExecutor(3) as nights:
        built = list(nights.map(lambda run: prepare(listed("alpha"), run=run, **here), "abc"))
    assert len(set(built)) == 1
    assert value(built[0], "alpha.VERSION") == "1.0"
    assert sum("installing" in line for line in caplog.messages) == 1


def test_what_a_killed_build_left_is_not_taken_for_whole():
    make = "lambda new: ((new / 'half').touch(), os._exit(9))"
    killed = f"import os; from pipeline.environments.building import made_once; made_once('s', 'k', {make}, days=1)"
    assert subprocess.run([sys.executable, "-c", killed]).returncode == 9
    folder = building.made_once("s", "k", lambda new: (new / "whole").touch(), days=1)
    assert (folder / "whole").exists() and not (folder / "half").exists()


def test_a_build_does_not_outlive_a_night_that_is_killed(tmp_path):
    build = f"echo $$ > '{tmp_path}/pid'; kill -9 $NIGHT; exec sleep 600"
    night = f"call('build', 'sh', '-c', {build!r}, env=dict(NIGHT=str(os.getpid())))"
    imports = "import os; from pipeline.environments.building import call"
    assert subprocess.run([sys.executable, "-c", f"{imports}; {night}"]).returncode == -9
    with contextlib.suppress(psutil.NoSuchProcess):
        psutil.Process(int((tmp_path / "pid").read_text())).wait(60)


def test_a_build_ends_with_the_window(tmp_path, monkeypatch):
    commit(tmp_path / "repo", "One", lib="N = 1")
    build = ["sh", "-c", f"echo $$ > pid; mv pid '{tmp_path}'; exec sleep 600"]
    environment = Environment(source={"repository": "repo", "build": build})
    case = Case(name="mine", command=["true"], environment=environment, root=tmp_path)
    # The window closes once the build has begun, however long the steps before it take.
    monkeypatch.setattr(TimeLimit, "left", property(lambda _: -1 if (tmp_path / "pid").exists() else 0.1))
    result = measure(case, run="monday", deadline=now() + timedelta(hours=1))
    assert result.state == "missing" and result.reason.startswith("out of time to build")
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_the_wait_for_another_nights_build_ends_with_the_window():
    def meanwhile(_):
        with building.until(TimeLimit.at(now())), pytest.raises(Fault, match="out of time to wait") as stop:
            building.made_once("s", "k", pytest.fail, days=1)
        assert stop.value.state == "missing"

    with ThreadPoolExecutor(1) as other:
        folder = building.made_once("s", "k", lambda new: other.submit(meanwhile, new).result(60), days=1)
    assert building.is_made(folder)


def test_only_environments_that_nobody_uses_are_pruned(index, here):
    pinned, old = prepare(listed("alpha==1.0"), **here), prepare(listed("alpha", upgrade=True), run="1", **here)
    for built in (pinned, old):
        marker = built.python.parents[1] / ".used"
        os.utime(marker, (marker.stat().st_mtime - 10 * 86400,) * 2)
    publish(index, "alpha", "2.0")
    new = prepare(listed("alpha", upgrade=True), run="2", **here)
    assert [built.python.exists() for built in (pinned, old, new)] == [True, False, True]


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        (listed("alpha==9"), "alpha==9"),
        (listed("-r gone.txt"), "gone.txt"),
        (Environment(python="/gone/python"), "there is no program /gone/python"),
        (Environment(python="true"), "not a Python interpreter"),
        (Environment(source={"repository": "gone"}), "cannot fetch"),
    ],
)
def test_a_failure_names_its_cause(index, here, environment, message):
    with pytest.raises(SetupError, match=message):
        prepare(environment, **here)


def test_credentials_stay_out_of_errors():
    said = "no https://me:hunter2@index.test/simple?token=hunter3 or https://hunter4@git.test/a@b"
    with pytest.raises(SetupError) as failure:
        building.call("fetch", sys.executable, "-c", f"raise SystemExit({said!r})")
    assert str(failure.value) == "cannot fetch: no https://***@index.test/simple?*** or https://***@git.test/a@b"


@pytest.mark.parametrize("damage", [b"", b"\0\0\xff\0"])
def test_state_files_that_a_power_cut_damaged_stop_no_later_night(index, here, damage):
    prepare(listed("alpha"), run="monday", **here)
    for patterns in (["resolutions/*/answer", "environments/*/pins.txt"], ["environments/*.latest", "*/*/.used"]):
        for pattern in patterns:
            files = list(paths.cache().glob(pattern))
            assert files
            for file in files:
                file.write_bytes(damage)
        assert value(prepare(listed("alpha"), run="tuesday", **here), "alpha.VERSION") == "1.0"
