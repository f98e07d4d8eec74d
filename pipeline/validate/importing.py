"""Makes Great Expectations quicker to import, with nothing about it changed."""

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

# A third of its import time goes to these, which only a few kinds of expectation use.
RARELY_USED = ("altair", "scipy.stats")


class _ImportedOnFirstUse(ModuleType):
    """Stands in for a module. `importlib.util.LazyLoader` would not do, as an `import` statement sets that off."""

    def __getattr__(self, attribute: str) -> Any:
        self.step_aside()
        return getattr(importlib.import_module(self.__name__), attribute)

    def step_aside(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


@contextmanager
def quickly() -> Iterator[None]:
    """Let the block import Great Expectations without what it rarely uses, and without collecting garbage.

    The import makes some 200,000 objects that live as long as the process. The collector would walk through them again
    and again, during the import and after it.
    """
    stand_ins = {name: _ImportedOnFirstUse(name) for name in RARELY_USED if name not in sys.modules}
    sys.modules.update(stand_ins)
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        for stand_in in stand_ins.values():
            stand_in.step_aside()
        gc.freeze()
        if was_collecting:
            gc.enable()
