"""The dashboards' JSON, against the models that Grafana generates from its own schemas."""

import copy
import json
import typing
from enum import Enum

import pytest
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.cog.runtime import panelcfg_config
from grafana_foundation_sdk.models.dashboard import Dashboard

from pipeline.paths import shipped

DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in shipped("sql").glob("dashboards/*.json")}


def lost_keys(written, read, path=""):
    """The models drop the keys that they do not know."""
    if isinstance(written, dict):
        for key, value in written.items():
            if key in read:
                yield from lost_keys(value, read[key], f"{path}.{key}")
            elif value is not None:
                yield f"{path}.{key}"
    elif isinstance(written, list):
        for place, pair in enumerate(zip(written, read, strict=True)):
            yield from lost_keys(*pair, f"{path}[{place}]")


def wrong_choices(model):
    """The models take any value for an enum."""
    if isinstance(model, list):
        for each in model:
            yield from wrong_choices(each)
    elif hasattr(model, "to_json"):
        for name, hint in typing.get_type_hints(type(model)).items():
            value, kinds = getattr(model, name), typing.get_args(hint) or [hint]
            choices = [one for kind in kinds if isinstance(kind, type) and issubclass(kind, Enum) for one in kind]
            if choices and isinstance(value, str | int) and value not in choices:
                yield f"{name} = {value!r}"
            yield from wrong_choices(value)


def faults(written):
    register_default_plugins()
    model = Dashboard.from_json(written)
    read = json.loads(JSONEncoder().encode(model))
    unknown_panels = [panel["type"] for panel in written["panels"] if panelcfg_config(panel["type"]) is None]
    return [*unknown_panels, *lost_keys(written, read), *wrong_choices(model)]


@pytest.mark.parametrize("name", sorted(DASHBOARDS))
def test_grafana_knows_every_key_and_choice(name):
    assert faults(DASHBOARDS[name]) == []


def test_the_check_finds_mistakes():
    spoilt = copy.deepcopy(DASHBOARDS["series"])
    spoilt["panels"][0]["fieldConfig"]["defaults"]["custom"] = {"spanNuls": True, "drawStyle": "wiggles"}
    spoilt["panels"][1]["type"] = "graff"
    assert faults(spoilt) == ["graff", ".panels[0].fieldConfig.defaults.custom.spanNuls", "draw_style = 'wiggles'"]
