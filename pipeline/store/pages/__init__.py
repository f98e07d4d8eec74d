"""What the pages read, as typed records. Every figure comes from a documented view, so SQL gives the same one.

A page must be quick after years of nights, so each query starts from a key or from the few latest runs.
"""

from pipeline.store.pages.naming import find_name, names

__all__ = ["find_name", "names"]
