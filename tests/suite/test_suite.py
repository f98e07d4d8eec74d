import pytest

from pipeline.errors import InputError
from pipeline.suite import load_suite, seconds

MINE = '[cases.a]\nworkload = "bench.py:train"\n'


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "suite.toml").write_bytes(text.encode(encoding))
        return load_suite(tmp_path / "suite.toml")

    return load


def test_a_matrix_makes_a_case_of_each_cell_on_each_executor(load):
    suite = load(
        '[executors.x]\n[executors.y]\n[cases.bert]\nworkload = "torch.train_step"\nexecutor = ["x", "y"]\n'
        "matrix = { batch_size = [1, 32], compile = [true] }"
    )
    assert [(case.name, case.executor.name, case.environment.name) for case in suite.select(["*=32*"])] == [
        ("bert[batch_size=32,compile=true]", "x", "torch"),
        ("bert[batch_size=32,compile=true]", "y", "torch"),
    ]
    assert len(suite.select(["bert"])) == 4
    assert suite.case("bert[batch_size=1,compile=true]", "y").params == {"batch_size": 1, "compile": True}
    with pytest.raises(InputError, match="one case on one executor"):
        suite.case("bert")


def test_a_file_saved_on_windows_reads_the_same(load):
    assert load(MINE.replace("\n", "\r\n"), "utf-8-sig") == load(MINE)
    with pytest.raises(InputError, match="save it as UTF-8"):
        load(MINE, "utf-16")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (MINE + "timeuot = 3", "cases.a.timeuot: unknown key; did you mean 'timeout'"),
        (MINE + 'timeout = "soon"', "cases.a.timeout: 'soon' is not a duration"),
        (MINE + "min_change = 5", 'cases.a.min_change: 5 is not a share below 100%; write it like "2%"'),
        (MINE + 'environment = "torh"', "cases.a.environment: 'torh' is unknown; did you mean 'torch'"),
        (MINE + "mute = { until = 2030-01-01, wy = 'x' }", "cases.a.mute.wy: unknown key; did you mean 'why'"),
        (MINE + "matrix = { n = [1, 1] }", r"a\[n=1\] stands twice"),
        (MINE + "matrix = { n = [] }", "cases.a.matrix.n"),
        (MINE + 'speedup_over = "b"', "speedup_over"),
        (MINE + "command = ['true']", "either `workload` or `command`"),
        ('timezone = "Mars"\n' + MINE, "timezone: 'Mars' is not a time zone"),
        ('[case.a]\nworkload = "x"', "case: unknown key; did you mean 'cases'"),
        ('[cases.a]\nworkload = "torch.trainstep"', "did you mean 'torch.train_step'"),
        ('[cases.a]\nworkload = "torch.train_step"\nparams = { batchsize = 1 }', "batch_size"),
        ("[executors.x]\n[executors.y]\n" + MINE, "cases.a.executor: say which"),
        ("[cases.a\n", "line 1"),
        ("", "cases"),
    ],
)
def test_a_mistake_is_named(load, text, said):
    with pytest.raises(InputError, match=said):
        load(text)


def test_a_matrix_past_the_limit_is_refused(load):
    with pytest.raises(InputError, match="at most"):
        load(MINE + "".join(f"matrix.k{n} = [1, 2, 3, 4]\n" for n in range(30)))


def test_durations():
    assert [seconds(text) for text in (90, "90", "1.5m", "1m 30s", "90000ms")] == [90] * 5


def test_a_long_matrix_value_is_cut_in_the_name_and_whole_in_the_parameters(load):
    prompts = ["x" * 4000 + end for end in "ab"]
    cases = load(MINE + f"matrix.prompt = {prompts}").cases
    assert [case.params["prompt"] for case in cases] == prompts
    assert len({case.name for case in cases}) == 2 and max(len(case.name) for case in cases) < 100
    with pytest.raises(InputError, match="over 1,000 bytes"):
        load(MINE.replace("cases.a", f"cases.{'a' * 1001}"))


def test_a_secret_cannot_be_a_knob(load):
    with pytest.raises(InputError, match="holds a secret"):
        load(MINE + 'tune.api_key = ["one", "two"]')


def test_tags_narrow_a_selection(tmp_path):
    text = '[cases]\na = {command = ["true"], tags = "training"}\nb = {command = ["true"], tags = ["serving"]}'
    (tmp_path / "tagged.toml").write_text(text)
    suite = load_suite(tmp_path / "tagged.toml")
    assert [case.name for case in suite.select(tags=["training"])] == ["a"]
    with pytest.raises(InputError, match="did you mean 'training'"):
        suite.select(tags=["trainig"])
    with pytest.raises(InputError, match="none of the named cases"):
        suite.select(["b"], ["training"])
