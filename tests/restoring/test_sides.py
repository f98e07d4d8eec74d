"""What a restored side runs, and when it is refused."""

import sys
from pathlib import Path

import pytest

from pipeline.faults import Fault
from pipeline.launchers.servers import Servers
from pipeline.launchers.side import PreparedSide, Side
from pipeline.measure.bench import leased
from pipeline.restoring import cases
from pipeline.results import Software
from pipeline.snapshots import same_software
from pipeline.suite import Case, load_suite
from pipeline.time_limit import TimeLimit


def prepare(side):
    return PreparedSide.make(side, None, TimeLimit())


def launch(side):
    plan = prepare(side) if isinstance(side, Side) else side
    with Servers() as servers, leased(plan, servers, TimeLimit()) as bench, bench.launch(plan, TimeLimit()) as running:
        running.steps(3)
        return running.finish()


def output(side):
    return launch(side).launches[0].outputs[0]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTBENCH_CACHE", str(tmp_path / "cache"))
    (tmp_path / "project").mkdir()
    (tmp_path / "project/value").write_text("1")
    return tmp_path / "project"


@pytest.fixture
def returning(folder):
    """A case whose step returns the value of an expression."""

    def make(expression, imports="", **keys):
        text = f"{imports}\ndef make(**params):\n    value = float({expression})\n    return lambda: value"
        (folder / "bench.py").write_text(text)
        return Case(name="mine", workload="bench.py:make", root=folder, gpus=0, **keys)

    return make


def test_tonights_side_runs_in_the_users_folder_and_leaves_no_bytecode(returning, folder):
    (folder / "helper.py").write_text("")
    launch(Side(returning("open('written', 'w').write('1')", "import helper")))
    assert sorted(file.name for file in folder.iterdir()) == ["bench.py", "helper.py", "value", "written"]


def test_a_side_that_reads_todays_file_gets_no_result(returning, folder):
    case = returning(f"open('{folder.parent}' '/project/value').read()")
    good = launch(Side(case)).software
    (folder / "other").write_text("")
    assert output(Side(case, software=good)) == 1  # the file is the same in both
    (folder / "value").write_text("2")
    with pytest.raises(Fault, match=f"it read today's {folder}/value in place of its own"):
        launch(Side(case, software=good))


def test_a_module_that_is_edited_while_it_is_measured_gives_no_result(returning):
    plan = prepare(Side(returning("1")))
    returning("2.0")
    with pytest.raises(Fault, match=r"bench\.py was edited after"):
        launch(plan)


def test_a_builtin_records_a_plain_folder_only_if_it_names_a_file_there(folder):
    case = Case(name="mine", workload="torch.train_step", root=folder, suite=folder / "nightbench.toml", gpus=0)
    assert prepare(Side(case)).software.files is None
    assert prepare(Side(case.but(env={"CONFIG": "value"}))).software.used_files


def test_absolute_paths_in_the_case_and_on_sys_path_lead_to_the_sides_own_files(returning, folder):
    (folder / "lib").mkdir()
    (folder / "lib/tens.py").write_text("TENS = 10")
    imports = f"import sys; sys.path.append('{folder}/lib'); import tens"
    case = returning("tens.TENS + int(open(params['file']).read())", imports, params={"file": f"{folder}/value"})
    good = prepare(Side(case)).software
    (folder / "lib/tens.py").write_text("TENS = 20")
    (folder / "value").write_text("2")
    assert (output(Side(case, software=good)), output(Side(case))) == (11, 22)


def test_data_that_is_ignored_or_beside_the_tree_is_reached_and_stamped(returning, folder):
    for name, text in {".gitignore": "rows", "rows": "10", "../beside": "100"}.items():
        (folder / name).write_text(text)
    case = returning("sum(int(open(name).read()) for name in ('value', 'rows', '../beside'))")
    good = launch(Side(case)).software
    assert (good.reads.files, list(good.reads.stamps)) == (["bench.py", "value"], ["rows"])
    (folder / "value").write_text("2")
    assert output(Side(case, software=good)) == 111


@pytest.mark.parametrize(
    ("imports", "is_the_same"), [("", True), ("import os; os.system('true')", False), ("import psutil", False)]
)
def test_an_unread_file_is_cleared_only_where_nothing_could_read_it_unseen(returning, folder, imports, is_the_same):
    case = returning("1", imports)
    earlier = launch(Side(case)).software
    assert same_software(earlier, prepare(Side(case)).software)
    (folder / "value").write_text("2")
    assert same_software(earlier, prepare(Side(case)).software) is is_the_same


def test_a_program_that_was_built_from_other_sources_is_not_run_as_the_old_one(folder):
    for name, text in {".gitignore": "bench", "bench": "", "bench.cu": "old"}.items():
        (folder / name).write_text(text)
    case = Case(name="mine", command=["./bench"], root=folder, gpus=0)
    good = prepare(Side(case)).software
    (folder / "bench.cu").write_text("new")
    with pytest.raises(Fault, match=r"today's build of bench, though its bench\.cu is not today's"):
        prepare(Side(case, software=good))


def test_the_case_is_restored_with_todays_secrets(folder):
    def case(size, secret):
        command = ["run", f"--token={secret}", f"--size={size}", "{api_key}", "{n}"]
        return Case(
            name="mine",
            command=command,
            pattern="token=(?P<time>.+)",
            params={"api_key": secret, "n": size},
            root=folder,
            gpus=0,
        )

    good = prepare(Side(case(1, "old-sesame"))).software
    assert "sesame" not in good.model_dump_json()
    restored, expected = prepare(Side(case(2, "new-sesame"), software=good)).side.case, case(1, "new-sesame")
    assert restored.but(env={}, tune={}) == expected
    with pytest.raises(Fault, match="its secret was not stored"):
        prepare(Side(expected.but(command=["run"]), software=good))


def test_modules_that_the_first_release_recorded_are_converted_and_run(returning, folder):
    returning("7")
    old = (folder / "bench.py").read_text()
    case = returning("8")
    software = cases.converted(Software(python=sys.version.split()[0], sources={"bench.py": old}), case)
    assert not software.sources
    assert output(Side(case, software=software.but(packages=prepare(Side(case)).software.packages))) == 7


def test_a_script_that_sets_pythonpath_still_runs_the_sides_own_package(planted):

    project = planted("command", "editable")
    script = "PYTHONPATH=. python -c \"import pace; print('step:', pace.cost(1), 'ms')\""
    case = load_suite(project.suite).case("mine").but(command=["sh", "-c", script])
    good = prepare(Side(case)).software
    project.slow_down("uncommitted")
    steps = [launch(side).value("step_time") for side in (Side(case, software=good), Side(case))]
    assert steps == pytest.approx([0.005, 0.034])


def test_a_source_is_built_as_it_is_checked_out_and_a_shallow_clone_will_do(planted, command, monkeypatch):
    project = planted("command", "source").clone("shallow", "--depth=1", "--recurse-submodules")
    monkeypatch.chdir(project.root)
    project.write({"src/pace/settings.yaml": "ms: 30"})
    assert command("compare", "--suite=perf/nightbench.toml", "-a", "revision=main").status == 1
    missing = command("compare", "--suite=perf/nightbench.toml", "-a", "revision=main~1")
    assert (missing.status, "git" in missing.out and "fetch" in missing.out) == (3, True), missing.out


def printing(folder, *command):
    """A case whose step time is the number that its command prints."""
    keys = {"pattern": r"(?P<step_time>\d+)", "units": {"step_time": "s"}}
    return Case(name="mine", command=list(command), root=folder, gpus=0, **keys)


@pytest.mark.parametrize("script", ["cat {folder}/value", "cd ~/project && cat value", 'cat "$HOME/project/value"'])
def test_an_absolute_path_in_a_script_leads_to_the_sides_own_files(folder, monkeypatch, script):
    monkeypatch.setenv("HOME", str(folder.parent))
    (folder / "run.sh").write_text(script.format(folder=folder))
    case = printing(folder, "sh", "run.sh")
    good = prepare(Side(case)).software
    (folder / "value").write_text("2")
    assert [launch(side).value("step_time") for side in (Side(case, software=good), Side(case))] == [1, 2]


def test_text_that_only_looks_like_a_path_into_the_tree_stays(folder):
    text = f'GET {folder}/health, base + "{folder}", $(BASE){folder}/value, {folder}-2/value, {folder}/rows'
    for name, content in {"notes": text, ".gitignore": "rows", "rows": ""}.items():
        (folder / name).write_text(content)
    case = printing(folder, "true")
    good = prepare(Side(case)).software
    (folder / "value").write_text("2")
    restored = prepare(Side(case, software=good))
    assert (restored.workspace.root / "notes").read_text() == text


@pytest.mark.parametrize(
    ("call", "reason"),
    [("['cat', root + '/value']", "it read today's .*/value"), ("['cat', 'value'], cwd=root", "gave today's folder")],
)
def test_a_side_that_leads_another_program_to_todays_files_gets_no_result(returning, folder, call, reason):
    case = returning(f"subprocess.check_output({call})", f"import subprocess; root = '{folder.parent}' '/project'")
    good = prepare(Side(case)).software
    (folder / "value").write_text("2")
    with pytest.raises(Fault, match=reason):
        launch(Side(case, software=good))


def test_an_edit_in_a_folder_that_is_named_like_site_packages_counts(returning, folder):
    (folder / "our-packages").mkdir()
    (folder / "our-packages/value").write_text("1")
    case = returning("open('our-packages/value').read()")
    earlier = launch(Side(case)).software
    (folder / "our-packages/value").write_text("2")
    assert not same_software(earlier, prepare(Side(case)).software)


def test_a_python_that_is_started_without_the_hooks_never_runs_todays_package(planted):
    project = planted("command", "editable")
    step = "import pace; print('step:', pace.cost(1), 'ms')"
    scripts = {
        "isolated.sh": f'"$(dirname $0)"/../.venv/bin/python -I -c "{step}"',
        "activated.sh": f'. ../.venv/bin/activate; export PYTHONPATH=.; python -c "{step}"',
        "parent.py": f'import subprocess; subprocess.run(["../.venv/bin/python", "-I", "-c", "{step}"])',
    }
    project.write({f"perf/{name}": text for name, text in scripts.items()})
    today = load_suite(project.suite).case("mine")
    commands = [["sh", "isolated.sh"], ["sh", "activated.sh"], ["python", "parent.py"]]
    *by_script, by_python = [Side(today, software=prepare(Side(today.but(command=each))).software) for each in commands]
    project.slow_down("uncommitted")
    assert [launch(side).value("step_time") for side in by_script] == pytest.approx([0.005] * len(by_script))
    with pytest.raises(Fault, match="would import today's version of your package"):
        launch(by_python)


def test_an_inherited_variable_leads_to_the_sides_own_files(folder, monkeypatch):
    monkeypatch.setenv("PROJECT", str(folder))
    case = printing(folder, "sh", "-c", "cat $PROJECT/value")
    good = prepare(Side(case)).software
    (folder / "value").write_text("2")
    assert launch(Side(case, software=good)).value("step_time") == 1


@pytest.mark.parametrize(("built", "is_rebuilt"), [("bench", False), ("bench", True), ("build/bench", False)])
def test_todays_build_is_refused_behind_a_script_too(folder, built, is_rebuilt):
    build = f"rm {built}; cp /bin/echo {built}" if is_rebuilt else "true"
    script = f"{build}; cd {Path(built).parent} && nice ./bench 1"
    for name, text in {".gitignore": "bench", "bench.cu": "old", "run.sh": script}.items():
        (folder / name).write_text(text)
    (folder / built).parent.mkdir(exist_ok=True)
    (folder / built).write_bytes(Path("/bin/echo").read_bytes())
    (folder / built).chmod(0o755)
    case = printing(folder, "sh", "run.sh")
    good = prepare(Side(case)).software
    (folder / "bench.cu").write_text("new")
    if is_rebuilt:
        assert launch(Side(case, software=good)).value("step_time") == 1
    else:
        with pytest.raises(Fault, match=f"today's build of {built}"):
            launch(Side(case, software=good))
