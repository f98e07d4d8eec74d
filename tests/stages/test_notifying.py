import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pipeline import page_names
from pipeline.stages import notifying, validation
from tests.nights import Nights


@pytest.fixture
def webhook(nights, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if server.status == 200:
                server.received.append(message | {"path": self.path})
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.status, server.received = 200, []
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    monkeypatch.setenv("HOOK_TOKEN", "s3cret")
    nights.write("a", top=f'notify = "json://127.0.0.1:{server.server_port}/${{HOOK_TOKEN}}"')
    yield server
    server.shutdown()
    server.server_close()


def test_an_incident_is_sent_once_however_often_its_tasks_are_retried(nights, webhook):
    nights.run()
    night = nights.run(0.13)
    validation.conclude(nights.suite, night.run, [])
    notifying.notify(nights.suite, night.run)
    [message] = webhook.received
    assert (message["title"], message["path"]) == ("nightbench: incident 1 opened", "/s3cret")
    assert message["message"].startswith(night.incidents[0].summary)


def test_a_failed_delivery_is_retried_on_a_later_run(nights, webhook, db, caplog):
    nights.run()
    webhook.status = 500
    nights.run(0.13)
    assert webhook.received == []
    assert "s3cret" not in caplog.text + str(db.rows("SELECT * FROM delivery"))
    webhook.status = 200
    nights.run()
    assert [message["type"] for message in webhook.received] == ["failure", "success"]


def test_a_suite_that_is_left_broken_is_told_of_once(nights, webhook):
    for _ in range(2):
        notifying.tell_unreadable(nights.suite.but(cases=[]), "Expected ']'")
    [message] = webhook.received
    assert message["message"] == "Expected ']'"


def test_a_night_that_never_ran_is_told_once(nights, webhook, db):
    nights.run()
    notifying.notify(nights.suite)
    assert webhook.received == []
    db.execute("UPDATE run SET started_at = started_at - interval '2 days'")
    notifying.notify(nights.suite)
    notifying.notify(nights.suite)
    assert [message["title"] for message in webhook.received] == ["nightbench: results went stale"]


def test_a_suite_that_stops_is_told_of_while_another_runs(nights, webhook, db, tmp_path):
    (tmp_path / "other").mkdir()
    other = Nights(tmp_path / "other")
    other.write("b")
    nights.run()
    db.execute("UPDATE run SET started_at = started_at - interval '2 days'")
    other.run()  # it notices first, but has no targets
    notifying.notify(nights.suite)
    notifying.notify(nights.suite)
    [message] = webhook.received
    assert (message["title"], str(nights.path) in message["message"]) == ("nightbench: results went stale", True)


def test_a_cases_own_target_hears_only_of_that_case_with_a_link_to_the_page(nights, webhook, db):
    own = f'notify = "json://127.0.0.1:{webhook.server_port}/team"\nowner = "data"\ntags = ["training"]'
    nights.write("a", top=f'url = "https://airflow.example"\n[cases.b]\nworkload = "bench.py:train"\n{own}')
    nights.run()
    nights.run({"a": 0.2})
    assert webhook.received == []
    nights.run({"a": 0.2, "b": 0.2})
    [message] = webhook.received
    assert message["message"].endswith(page_names.address("https://airflow.example", page_names.incident(2)))
    assert db.rows("SELECT owners, tags FROM incidents WHERE incident = 2") == [
        {"owners": ["data"], "tags": ["training"]}
    ]
    assert db.column("SELECT notify FROM last_night ORDER BY case_name") == [[], ["json"]]
