import json

import pytest

from pipeline import masking
from pipeline.masking import Mask, mask_by_place, mask_document, mask_params, mask_text
from pipeline.results import Launch, Metric, Result, Software
from pipeline.store.old_secrets import masked_case_names
from pipeline.suite import load_suite


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(masking, "_suite_variables", set())
    monkeypatch.setattr(masking, "_suite_secrets", set())


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("GET https://h/x?token=sesame&n=1 failed", "GET https://h/x?token=***&n=1 failed"),
        ("https://h/x?sv=1&sig=ses%2Bame", "https://h/x?sv=1&sig=***"),
        ("https://h/x?X-Amz-Signature=sesame", "https://h/x?X-Amz-Signature=***"),
        ("redis://:sesame@a,amqp://me:ses@me@b", "redis://:***@a,amqp://me:***@b"),
        ("https://sesame@git.example/x", "https://***@git.example/x"),
        ("Server=db;Uid=me;PWD=open sesame;Port=1", "Server=db;Uid=me;PWD=***;Port=1"),
        ("host=db password=sesame user=me", "host=db password=*** user=me"),
        ("AccountName=a;AccountKey=ses/ame==;", "AccountName=a;AccountKey=***;"),
        ("{'api_key': 'open sesame', 'n': 1}", "{'api_key': '***', 'n': 1}"),
        ("Authorization: Bearer sesame.123", "Authorization: Bearer ***"),
        ("serve[api_key=sesame,n=1] is slow", "serve[api_key=***,n=1] is slow"),
        ("serve[n=1,api_key=sesame]: failed", "serve[n=1,api_key=***]: failed"),
    ],
)
def test_a_secret_is_known_by_its_place(text, masked):
    assert mask_text(text) == masked == mask_text(masked)


@pytest.mark.parametrize(
    "text", ["max_tokens=128 sort_key=length ms/token=1.5", "ssh://git@host/x", "token = next(it)", "a[key=***2]"]
)
def test_harmless_text_stays(text):
    assert mask_text(text) == text


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MYSQL_PWD", "sesame"),
        ("BROKERS", "redis://:first-one@a,redis://:sesame@b"),
        ("DATA", "https://h/x?sig=sesame"),
        ("DATABASE", "Server=db;Password=sesame;"),
    ],
)
def test_a_variables_secret_is_masked_wherever_it_shows(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert mask_text("denied for sesame") == "denied for ***"


@pytest.mark.parametrize("name", ["api_key", "apiKey", "hf_token", "token", "password", "db_pass", "openai_key"])
def test_a_secret_its_successor_and_a_reference_are_one_identity(name):
    assert {mask_params({name: value})[name] for value in ("old", "sk-new-0123", "${NAME}")} == {"***"}


def test_an_identity_keeps_its_settings_whatever_the_environment_holds(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "length")
    names = ["max_tokens", "tokenizer", "key_dim", "sort_key", "eos_token", "forward_pass", "token_file"]
    params = dict.fromkeys(names, "length") | {"token": 5, "use_auth_token": True, "data": "${DATA}"}
    assert mask_params(params) == params
    nested = {"client": {"urls": ["https://h?token=${T}", "https://h?token=sesame"]}}
    assert mask_params(nested) == {"client": {"urls": ["https://h?token=***"] * 2}}


def test_a_document_keeps_its_ids_numbers_and_code(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "123456")
    kept = {"packages": {"secretstorage": "3"}, "sources": {"a.py": "sorted(x, key=len)"}}
    result = Result(
        id="ab123456",
        case="n123456",
        params={"api_key": "sesame"},
        reason="123456 was refused",
        software=Software(variables={"MYSQL_PWD": "sesame", "N": "1"}, **kept),
        metrics={"t": Metric(unit="s")},
        launches=[Launch(metrics={"t": 0.123456}, samples=[123456])],
    )
    masked = Result.model_validate(mask_document(result.model_dump(mode="json")))
    assert result.without_secrets() == masked
    software = Software(variables={"N": "1"}, **kept)
    assert masked == result.but(params={"api_key": "***"}, reason="*** was refused", software=software)


def test_a_trace_stays_json():
    trace = json.dumps({"ts": 1234567, "name": 'get "https://h?token=sesame" as 123456'})
    assert json.loads(Mask({"DB_PASSWORD": "123456"}).json(trace)) == {
        "ts": 1234567,
        "name": 'get "https://h?token=***" as ***',
    }


def test_a_suites_secrets_are_in_no_name_and_no_later_text(tmp_path, monkeypatch):
    monkeypatch.setenv("CHANNEL", "sesame-channel")
    (tmp_path / "suite.toml").write_text(
        'notify = "slack://${CHANNEL}"\n[cases.a]\ncommand = ["x", "--api-key", "sesame-flag"]\n'
        'matrix = { api_key = ["sesame-one", "sesame-two"] }'
    )
    suite = load_suite(tmp_path / "suite.toml")
    assert suite.select(["a[api_key=***]"]) == suite.cases[:1]
    assert [case.name for case in suite.cases] == ["a[api_key=***]", "a[api_key=***2]"]
    assert mask_text("sesame-channel sesame-flag sesame-two") == "${CHANNEL} *** ***"


def test_a_name_that_was_stored_with_a_secret_becomes_the_one_that_the_suite_gives(tmp_path):
    matrix = 'matrix = { api_key = ["open sesame"], url = ["https://h/?token=sesame"], max_tokens = [8] }'
    (tmp_path / "suite.toml").write_text(f'[cases.a]\ncommand = ["x"]\n{matrix}')
    [case] = load_suite(tmp_path / "suite.toml").cases
    assert case.name == "a[api_key=***,url=https://h/?token=***,max_tokens=8]"
    stored = "a[api_key=open sesame,url=https://h/?token=sesame,max_tokens=8]"
    assert masked_case_names([stored, case.name, "a[api_key=***2]"]) == {stored: case.name}


@pytest.mark.parametrize("values", ["token = [1234567, 7654321]", 'db = ["Uid=me;Pwd=sesame", "Uid=me;Pwd=rotated"]'])
def test_masking_a_cases_name_again_changes_nothing(tmp_path, values):
    (tmp_path / "suite.toml").write_text(f'[cases.a]\ncommand = ["x"]\nmatrix = {{ {values}, n = [1] }}')
    names = [case.name for case in load_suite(tmp_path / "suite.toml").cases]
    assert len(set(names)) == 2 and list(map(mask_by_place, names)) == names


def test_a_short_secret_is_masked_as_a_word_of_a_programs_output(monkeypatch):
    for name, value in {"DB_PASSWORD": "test", "PIN": "4711", "USE_AUTH_TOKEN": "true", "HF_TOKEN": "1"}.items():
        monkeypatch.setenv(name, value)
    masking.remember_secrets({"password": "${PIN}", "api_key": "k9", "size": 32})
    harmless = "latest tests: 0.4711 4711.5 47110 true 1 32"
    assert Mask({})(f"denied 'test', 4711 and k9. {harmless}") == f"denied '***', *** and ***. {harmless}"
    assert mask_text("the test passed") == "the test passed"
    assert Mask({}).may_record("MODE", "test")


def test_the_paths_that_a_case_read_are_kept_whatever_the_secrets_are(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "postgres")
    software = Software.model_validate({"reads": {"files": ["postgres/client.py"]}})
    assert software.without_secrets() == software
