"""The folder of `nightbench tune --out`, which keeps tunings and the best setting with no database."""

import json
import logging
from pathlib import Path

import yaml
from pydantic import ValidationError

from pipeline.errors import InputError
from pipeline.files import write_durably
from pipeline.results import Params
from pipeline.suite import Case
from pipeline.tune.documents import Mode, Tuning, comparable_tunings
from pipeline.tune.knobs import changes, space_of
from pipeline.tune.unaided import including, is_unaided

log = logging.getLogger(__name__)


def read_tunings(folder: Path, case: Case) -> list[Tuning]:
    """The folder's tunings of this case. The folder is made now, so that a wrong path costs no GPU time."""
    tunings = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in sorted(folder.glob("tuning-*.json")):
            try:
                tunings.append(Tuning.model_validate_json(path.read_text("utf-8-sig")))
            except (ValidationError, UnicodeDecodeError):
                log.warning("%s is damaged or is not a tuning, so nothing is learnt from it", path)
    except OSError as error:
        raise InputError(f"--out: {error}") from None
    return [tuning for tuning in tunings if (tuning.case, tuning.executor) == (case.name, case.executor.name)]


def present_setting(tunings: list[Tuning], case: Case) -> Params:
    """The changes that the last tuning left in best.json, if the knobs still allow them. A new one must beat them."""
    measured = [tuning for tuning in comparable_tunings(tunings, case.params) if _sets_the_best(tuning)]
    if not measured:
        return {}
    latest = measured[-1]
    tuned = changes(latest.best, latest.default)
    space = space_of(case, case.gpus, latest.default, offered=including([], [tuned]) if is_unaided(case) else [])
    values = {knob.name: knob.values for knob in space.knobs}
    return tuned if all(value in values.get(name, ()) for name, value in tuned.items()) else {}


def write_tuning(folder: Path, tuning: Tuning) -> None:
    write_durably(folder / f"tuning-{tuning.id}.json", tuning.model_dump_json(indent=2))
    if _sets_the_best(tuning):
        write_durably(folder / "best.json", json.dumps(tuning.best, indent=2) + "\n")
        write_durably(folder / "best.yaml", yaml.safe_dump(tuning.best, sort_keys=False))
        if tuning.promoted:
            write_durably(folder / "adopt.txt", tuning.adoption + "\n")
        elif not changes(tuning.best, tuning.default):
            (folder / "adopt.txt").unlink(missing_ok=True)


def _sets_the_best(tuning: Tuning) -> bool:
    return tuning.mode == Mode.PROFILE and tuning.has_answer
