"""A suite whose repository is moved or cloned anew."""

import pytest

from pipeline.store import successions
from tests.incidents.turns import PairedNights


@pytest.mark.parametrize(("is_moved", "state"), [(True, "regressed"), (False, "learning")])
def test_a_case_follows_its_predecessor_to_a_new_folder_but_not_from_another_suite(
    nights, db, tmp_path, is_moved, state
):
    team = PairedNights(tmp_path)
    team.night()
    if is_moved:
        team.path.unlink()
    team.path = tmp_path / "clone" / team.path.name
    team.path.parent.mkdir()
    team.write("a", each="matrix = { batch = [1] }")
    assert [case.state for case in team.after(2.5).cases] == [state]
    assert successions.gone(db) == ({("a", "local")} if is_moved else set())
