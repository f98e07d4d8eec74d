"""The `nightbench` command. Each module beside this one holds a few commands in a Typer named `app`."""

import atexit
import gc
import importlib
import logging
import os
import pkgutil
import signal
import sys
import traceback
from typing import Any

import typer
from typer.core import TyperGroup

from pipeline.errors import NO_ANSWER, WRONG_INPUT, InputError, SetupError
from pipeline.masking import mask_text
from pipeline.redaction import mask_logs

_FIRST = ["init", "doctor", "run", "incidents", "report", "demo", "up", "down", "worker"]


class _Commands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """In the order in which a new user needs them, and with no sentence cut short."""
        names = dict.fromkeys([*_FIRST, *sorted(self.commands)])
        with formatter.section("Commands"):
            formatter.write_dl([(name, self.commands[name].get_short_help_str(limit=200)) for name in names])


def build_app() -> typer.Typer:
    app = typer.Typer(
        cls=_Commands,
        help="Did anything get slower, is it real, what caused it, and can tuning win it back?",
        epilog="Exit status: 0 fine, 1 a regression, 2 wrong usage or input, 3 no answer.",
        context_settings={"help_option_names": ["-h", "--help"]},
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
    """Run the command, and turn every way in which it can end into one of our exit statuses."""
    # As Python ends, it searches every loaded module for garbage, which is a fifth of a small command's time.
    atexit.register(gc.freeze)
    mask_logs()
    progress = logging.getLogger("pipeline")
    progress.addHandler(logging.StreamHandler())
    progress.setLevel(logging.INFO)
    progress.propagate = False
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        _invoke()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes once more as it ends
        sys.exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (InputError, SetupError, OSError) as error:
        print(f"error: {mask_text(str(error))}", file=sys.stderr)
        sys.exit(WRONG_INPUT if isinstance(error, InputError) else NO_ANSWER)
    except Exception:
        # Python's own status for a crash is 1, which would read as a regression.
        print(mask_text(traceback.format_exc()), end="", file=sys.stderr)
        sys.exit(NO_ANSWER)


def _invoke() -> None:
    try:
        build_app()(prog_name="nightbench")
    except SystemExit as end:
        # Typer and Rich turn a closed pipe or an EOFError into status 1 as well.
        if isinstance(end.__context__, BrokenPipeError | typer.Abort):
            raise end.__context__ from end.__context__.__cause__
        raise
    finally:
        sys.stdout.flush()


def _interrupt(*_: object) -> None:
    logging.disable(logging.INFO)  # or each launch that is ended now would be reported as a failure
    raise KeyboardInterrupt
