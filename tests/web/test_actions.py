"""The routes that change something, with a stand-in for Airflow. test_one_machine.py has the real one."""

import pytest
from fastapi.testclient import TestClient

from pipeline import page_names
from pipeline.web import create_app
from pipeline.web.actions import OWN_PAGE_HEADER

OWN_PAGE = {OWN_PAGE_HEADER: "yes", "Sec-Fetch-Site": "same-origin"}
ACTIONS = ["acknowledge", "accept", "exclude", "include", "rerun", "tune"]


class Airflow:
    def __init__(self, editor):
        self.editor = lambda _: editor
        self.audit = lambda *_: None


def client(editor="sam", headers=OWN_PAGE):
    return TestClient(create_app(scheduler=Airflow(editor)), headers=headers)


@pytest.mark.parametrize(
    ("editor", "headers"),
    [(None, OWN_PAGE), ("sam", {}), ("sam", OWN_PAGE | {"Sec-Fetch-Site": "same-site"})],
    ids=["no permission", "a plain form", "a neighbouring site's script"],
)
def test_every_action_is_refused(editor, headers):
    refusing = client(editor, headers)
    assert {refusing.post(f"actions/{action}", json={}).status_code for action in ACTIONS} == {403}


def test_pages_that_no_scheduler_serves_take_no_action():
    assert TestClient(create_app(), headers=OWN_PAGE).post("actions/accept", json={}).status_code == 404


def test_an_action_records_who_took_it_and_a_wrong_one_says_why(nights, db):
    nights.steady()
    nights.run(0.2)
    page = client().get(page_names.incident(1))
    assert 'data-action="accept"' in page.text and page.headers["Content-Security-Policy"] == "frame-ancestors 'self'"
    assert "data-action" not in client(editor=None).get(page_names.incident(1)).text

    def accept(**body):
        reply = client().post("actions/accept", json={"incident": 1} | body)
        return reply.status_code, str(reply.json().get("detail"))

    assert accept(why="  ") == (400, "Give a reason. It is kept with your name.")
    assert accept(why="a\0b")[0] == accept(incident=2**40, why="x")[0] == 422
    assert accept(why="worth it", who="someone else")[0] == 200
    assert accept(why="again") == (400, "incident 1 is accepted already")
    assert db.rows("SELECT changed_by, changed_why FROM incidents") == [
        {"changed_by": "sam", "changed_why": "worth it"}
    ]
