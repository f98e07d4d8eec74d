"""Imports that a later stage will need, done while the night waits for something that is not timed."""

import importlib
import threading
from contextlib import suppress

_threads: list[threading.Thread] = []


def start_import(module: str) -> None:
    """Begin to import a module in a thread. Whoever imports it meanwhile waits for that thread."""

    def import_quietly() -> None:
        with suppress(Exception):  # The stage that needs the module meets the same error, and reports it.
            importlib.import_module(module)

    thread = threading.Thread(target=import_quietly, name=f"import {module}")
    thread.start()
    _threads.append(thread)


def wait() -> None:
    """Return once those imports are over. Call it before timing anything, since they keep a core busy."""
    for thread in _threads:
        thread.join()
