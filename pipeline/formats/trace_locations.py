"""Say where in the user's model and code each operator of a trace was called."""

import re
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from pipeline.formats.trace_events import MODULE_FRAME_PREFIX, Event, with_parents
from pipeline.worker.profiling import LABEL_PREFIX

_INDEX_IN_PATH = re.compile(r"(?<=\.)\d+(?=\.|$)")
_INSTANCE_NUMBER = re.compile(r"_\d+$")


class Location(NamedTuple):
    """The fields of a `ProfileRow` that say where it was called. Each is empty where it is not known."""

    module: str = ""
    source: str = ""
    function: str = ""
    shape: str = ""


NOWHERE = Location()


def locate(events: list[Event], labels: list[Event]) -> dict[int, Location]:
    """Find the location of each operator and launch in `events`, by the `id` of the event.

    An event is where the innermost label around it says. The backward pass runs outside those labels, and on a GPU
    in another thread, so a backward operator is given the location of its forward operator.
    """
    label_ids = set(map(id, labels))
    locations: dict[int, Location] = {}
    forward_locations: dict[tuple[Any, Any], Location] = {}
    in_backward: set[int] = set()
    for event, parent in with_parents(events + labels):
        location = locations[id(parent)] if parent else NOWHERE
        if id(parent) in in_backward:
            in_backward.add(id(event))
        if id(event) in label_ids:
            location = _inside(event.name, location)
        elif event.args and event.args.sequence_number is not None:
            autograd_node = (str(event.pid), str(event.args.sequence_number))
            if event.args.forward_thread:
                in_backward.add(id(event))
                location = forward_locations.get(autograd_node, location)
            # An operator that is recomputed in the backward pass is numbered by that thread's own counter.
            elif id(event) not in in_backward:
                # Operators share a number until one of them makes a node, so the last is the one.
                forward_locations[autograd_node] = location
        locations[id(event)] = location
    return locations


def _inside(label: str, outer: Location) -> Location:
    """The location inside a label. A module forgets the line that called it, which says nothing of its insides."""
    if label.startswith(MODULE_FRAME_PREFIX):
        return Location(module=_INSTANCE_NUMBER.sub("", label.removeprefix(MODULE_FRAME_PREFIX)))
    fields = dict(parse_qsl(label.removeprefix(LABEL_PREFIX)))
    if "module" in fields:
        return Location(module=_INDEX_IN_PATH.sub("*", fields["module"]), shape=fields.get("shape", ""))
    return outer._replace(source=fields.get("source", ""), function=fields.get("function", ""))
