"""From a case to its search space: a built-in's own knobs, those under the case's `tune`, or those it was offered."""

import json
from collections.abc import Sequence

from pipeline.masking import mask_params
from pipeline.results import Params
from pipeline.suite import Case
from pipeline.tune.space import Space, value_key
from pipeline.tune.unaided import runtime_knob
from pipeline.worker import runtime_knobs
from pipeline.workloads.catalog import Knob


def knobs_of(case: Case, gpus: int) -> list[Knob]:
    """The knobs that may be tuned. One that the case lists keeps what a built-in knows of it, such as its compiles."""
    if case.tune is False:
        return []
    own = {knob.name: knob for knob in case.target.knobs(case.params, gpus)}
    own |= {name: runtime_knob(name, ()) for name in case.tune if name in runtime_knobs.KNOBS}
    listed = [
        own.get(name, Knob(name, ()))._replace(values=tuple(values), hungrier=False)
        for name, values in case.tune.items()
    ]
    return listed or list(own.values())


def secret_knob(case: Case) -> str | None:
    """The name of a knob that has a secret among its values. A setting is stored masked, so it could not run again."""
    for name, values in (case.tune or {}).items():
        if any(mask_params({name: value}) != {name: value} for value in [*values, case.params.get(name)]):
            return name
    return None


def space_of(case: Case, gpus: int, default: Params, checkable: bool = True, offered: Sequence[Knob] = ()) -> Space:
    """The case's space. It always holds `default`, the parameters as they run.

    Precision is left alone where outputs are not `checkable`. The knobs `offered` are for a case that has none.
    """
    knobs = []
    for knob in knobs_of(case, gpus) or offered:
        default_value = default.get(knob.name)
        if knob.changes_precision and not checkable:
            knob = knob._replace(values=(default_value,))
        elif value_key(default_value) not in map(value_key, knob.values):
            knob = knob._replace(values=(*knob.values, default_value), hungrier=False)
        knobs.append(knob)
    if case.target.runs_user_code:  # Only a trial can tell what the user's code accepts.
        return Space(knobs)
    return Space(knobs, allowed=lambda setting: _can_run(case, gpus, setting, default))


def changes(setting: Params, default: Params) -> Params:
    """The part of a setting that differs from the default."""
    return {name: value for name, value in setting.items() if value_key(value) != value_key(default.get(name))}


def describe_setting(tuned: Params) -> str:
    """For instance, "precision=bf16, compile=true"."""
    words = [f"{name}={value if isinstance(value, str) else json.dumps(value)}" for name, value in tuned.items()]
    return ", ".join(words) or "the default"


def _can_run(case: Case, gpus: int, setting: Params, default: Params) -> bool:
    target, params = case.target, case.params | changes(setting, default)
    try:
        effective = target.effective_params(params)
    except ValueError:
        return False
    runs_here = target.ranks(params) <= gpus * case.nodes if gpus else not target.needs_gpu(params)
    # One knob may imply another, and the setting would then not be what its label says.
    return runs_here and not changes(setting, effective)
