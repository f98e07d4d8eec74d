"""A case's way back from long launches to short ones."""


def test_launches_become_short_again_with_the_history_kept_and_the_noise_forgotten(team):
    team.night()
    team.after(result={"long_launches": "it stalls"})
    for _ in range(6):
        team.night()
    nights = [team.after(), team.night(), team.night()]  # It waits until no more pairs are wanted.
    assert sum("the next are short" in night.cases[0].reason for night in nights) == 1

    team.machine = 2  # A history that began anew would take this for the usual level.
    assert team.night().cases[0].state == "regressed"
    [baseline] = team.jobs[0].baselines
    assert (baseline.long_launches, baseline.noise) == ("", {})
