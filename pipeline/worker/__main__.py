"""Load the package under a private name, since users may have a `pipeline` of their own, and serve."""

import os
import sys

_HERE = os.path.dirname(os.path.realpath(__file__))  # noqa: PTH120
sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != _HERE]

import importlib.machinery  # noqa: E402
import importlib.util  # noqa: E402

# Outside the guard below: processes that multiprocessing spawns run this file too, and may need the package.
_package = importlib.machinery.ModuleSpec("_nightbench", None, is_package=True)
_package.submodule_search_locations = [os.path.dirname(_HERE)]  # noqa: PTH120
sys.modules[_package.name] = importlib.util.module_from_spec(_package)

if __name__ == "__main__":
    _channel = sys.argv.pop()
    if _channel == "remote":  # one rank on another node; otherwise this is a fork server's descriptor
        importlib.import_module("_nightbench.worker.remote").serve()
    importlib.import_module("_nightbench.worker.server").serve(int(_channel))
