import pytest

from tests.incidents.turns import PairedNights


@pytest.fixture
def team(nights, tmp_path):
    """Nights whose made-up GPU stage takes turns with the baseline that each job carries."""
    return PairedNights(tmp_path)
