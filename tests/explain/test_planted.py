"""A cause is planted, and whole nights of the real command have to name it."""

import shlex

import pytest

from tests.planting import PACK, commit, publish

pytestmark = pytest.mark.long

CASE = """
[cases.mine]
workload = "bench.py:train"
min_change = "15%"  # tests share their machine
tune = false
"""
IN_ITS_ENVIRONMENT = CASE + 'environment = "mine"\n[environments.mine]\n'
FAST, SLOW = "COST = 0.02", "COST = 0.04"


def bench(imports, cost):
    return f"import time, {imports}\ndef train():\n    cost = {cost}\n    return lambda: time.sleep(cost)\n"


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    (tmp_path / "uv.toml").write_text("no-index = true")


@pytest.fixture
def night_after(db, nightbench, tmp_path):
    """The incident of the night after `change`, which follows the steady ones."""

    def run(suite, workload, change, steady_nights=1):
        (tmp_path / "nightbench.toml").write_text(suite)
        (tmp_path / "bench.py").write_text(workload)
        for _ in range(steady_nights):
            steady = nightbench("run")
            assert steady.status == 0, steady.out + steady.err
        change()
        slow = nightbench("run", "--json")
        assert slow.status == 1, slow.out + slow.err
        [incident] = slow.json["incidents"]
        return incident["summary"], incident["explanation"]

    return run


@pytest.fixture
def reproduce(nightbench):
    def run(explanation):
        _, verb, *words = shlex.split(explanation["reproduce"])
        return nightbench(verb, "--json", *words)

    return run


def test_a_slow_commit_among_thirty_is_named(night_after, reproduce, tmp_path):
    commits = [commit(tmp_path / "repo", "Start", lib=FAST, pack=PACK)]

    def change():
        for number in range(1, 31):
            code = "does not compile" if number in (15, 16) else SLOW if number >= 19 else FAST
            commits.append(commit(tmp_path / "repo", f"Change {number}", lib=f"{code}  # {number}"))

    suite = IN_ITS_ENVIRONMENT + 'source = { repository = "repo", build = ["python", "pack.py"] }'
    summary, found = night_after(suite, bench("lib", "lib.COST"), change)
    culprit = found["culprit"]
    assert (found["conclusion"], culprit["after"], culprit["checked"]) == ("software", commits[19], True)
    assert f'{commits[19][:10]} ("Change 19")' in summary
    assert "broken" in [probe["outcome"] for probe in found["probes"]]
    assert reproduce(found).json["verdict"] == "slower"


def test_a_slow_version_among_ten_upgraded_packages_is_named(night_after, reproduce, tmp_path):
    names = [f"part{number}" for number in range(10)]

    def release(version, slow=None):
        for name in names:
            publish(tmp_path / "index", name, version, f"COST = {0.022 if name == slow else 0.002}")

    release("1.0")
    suite = IN_ITS_ENVIRONMENT + f'requirements = {names}\nindexes = ["index"]\nupgrade = true'
    workload = bench(", ".join(names), " + ".join(f"{name}.COST" for name in names))
    summary, found = night_after(suite, workload, lambda: release("2.0", slow="part6"))
    assert sum(change["kind"] == "package" for change in found["changes"]) == 10
    assert (found["conclusion"], found["culprit"]["name"], found["culprit"]["checked"]) == ("software", "part6", True)
    assert "part6 went from 1.0 to 2.0" in summary
    assert reproduce(found).json["culprit"] == found["culprit"]


@pytest.mark.parametrize("edited", [False, True], ids=["with_the_same_software", "beside_an_innocent_edit"])
def test_ignored_data_that_changed_is_named(night_after, reproduce, tmp_path, edited):
    workload = bench("pathlib", "float(pathlib.Path('data').read_text())")
    (tmp_path / ".gitignore").write_text("data")
    (tmp_path / "data").write_text("0.02")

    def change():
        (tmp_path / "data").write_text("0.04")
        (tmp_path / "bench.py").write_text(workload + "# a comment" * edited)

    suite = IN_ITS_ENVIRONMENT + 'requirements = ["part"]\nindexes = ["index"]'
    publish(tmp_path / "index", "part", "1.0")
    summary, found = night_after(suite, workload, change, steady_nights=2)  # only history can find this
    assert (found["conclusion"], found["culprit"]) == ("machine", None)
    assert ("was restored" in found["reason"]) == edited
    assert "it is the data: data changed" in summary
    assert reproduce(found).status == 0


def test_bisect_searches_the_workloads_own_repository(nightbench, tmp_path):
    (tmp_path / "nightbench.toml").write_text(CASE)
    commits = [commit(tmp_path, "Start", bench=bench("lib", "lib.COST"), lib=FAST)]
    commits += [commit(tmp_path, f"Change {n}", lib=f"{SLOW if n >= 3 else FAST}  # {n}") for n in range(1, 5)]
    reply = nightbench("bisect", "mine", "HEAD~4", "HEAD")
    assert reply.status == 0, reply.out + reply.err
    assert f'commit {commits[3][:10]} ("Change 3")' in reply.out
    assert nightbench("bisect", "mine", "HEAD~1", "HEAD").status == 3
    backwards = nightbench("bisect", "mine", "HEAD", "HEAD~4")
    assert (backwards.status, "give the good revision first" in backwards.err) == (2, True)
