"""From a case to its space: a built-in's own knobs, or those under the case's `tune`."""

from pipeline.results import Params
from pipeline.suite import Case
from pipeline.tune.space import Space, key
from pipeline.workloads.catalog import BUILTINS, Knob


def knobs_of(case: Case, gpus: int) -> list[Knob]:
    if case.tune is False:
        return []
    own = {knob.name: knob for knob in BUILTINS[case.workload or ""].knobs(case.params, gpus)} if case.builtin else {}
    listed = [
        own.get(name, Knob(name, ()))._replace(values=tuple(values), hungrier=False)
        for name, values in case.tune.items()
    ]
    return listed or list(own.values())


def space_of(case: Case, gpus: int, default: Params, checkable: bool = True) -> Space:
    """It always holds `default`, the parameters as they run. Precision stays where outputs are not `checkable`."""
    knobs = []
    for knob in knobs_of(case, gpus):
        usual = default.get(knob.name)
        if knob.changes_precision and not checkable:
            knob = knob._replace(values=(usual,))
        elif key(usual) not in map(key, knob.values):
            knob = knob._replace(values=(*knob.values, usual), hungrier=False)
        knobs.append(knob)
    return Space(knobs, lambda setting: not case.builtin or _makes_sense(case, gpus, setting, default))


def changes(setting: Params, default: Params) -> Params:
    return {name: value for name, value in setting.items() if key(value) != key(default.get(name))}


def _makes_sense(case: Case, gpus: int, setting: Params, default: Params) -> bool:
    builtin, params = BUILTINS[case.workload or ""], case.params | changes(setting, default)
    try:
        resolved = builtin.resolve(params)
    except ValueError:
        return False
    runs_here = resolved.ranks <= gpus if gpus else not resolved.needs_gpu()
    # One knob may imply another, and the setting would then not be what its label says.
    return runs_here and all(getattr(resolved, name) == value for name, value in setting.items())
