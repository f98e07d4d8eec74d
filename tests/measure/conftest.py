from tests.measuring_fixtures import cards, case, library

__all__ = ["cards", "case", "library"]
