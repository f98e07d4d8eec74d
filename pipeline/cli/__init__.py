"""The `nightbench` command. Each module beside this one holds a few commands in a Typer named `app`."""

import importlib
import logging
import pkgutil
import signal
import sys
import traceback

import typer

from pipeline.cli.common import NO_ANSWER, WRONG_INPUT
from pipeline.errors import InputError, SetupError


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Did anything get slower, is it real, what caused it, and can tuning win it back?",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for module in pkgutil.iter_modules(__path__):
        if commands := getattr(importlib.import_module(f"{__name__}.{module.name}"), "app", None):
            app.add_typer(commands)
    return app


def main() -> None:
    progress = logging.getLogger("pipeline")
    progress.addHandler(logging.StreamHandler())
    progress.setLevel(logging.INFO)
    progress.propagate = False
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        build_app()(prog_name="nightbench")
    except (InputError, SetupError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(WRONG_INPUT if isinstance(error, InputError) else NO_ANSWER)
    except Exception:
        # Python's own status for a crash is 1, which would read as a regression.
        traceback.print_exc()
        sys.exit(NO_ANSWER)
