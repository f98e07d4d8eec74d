"""The one rule for every format: two readings share a series only if all that identifies them agrees.

A reading's `Identity` holds all that its file says about it. A series is found by case, hardware and metric, so this
module gives each identity a case name that no other identity of that hardware and metric has. The name shows only the
settings that tell it from its siblings, as in `bert[batch_size=8]`. The store keeps the whole identity beside the
series, so that a later import finds the same series again and another configuration never does.
"""

import hashlib
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

Settings = tuple[tuple[str, str], ...]  # names and values, in the file's order

LONGEST_NAME = 500

# A mean length that is not a whole number was not asked for but came about, and is written as "~215". It counts as the
# same length within these shares. Prompts move only with the tokenizer, while answers move with every kernel.
APPROXIMATELY = "~"
# The items of a step are worked out from two averages, so only a clear step, as from 64 to 96, is another batch size.
ITEMS_PER_STEP = "items_per_step"
LENGTH_TOLERANCE = {"output_len": 0.10, "total_len": 0.02, "input_len": 0.02, ITEMS_PER_STEP: 0.30}


class Configuration(NamedTuple):
    """What was run, in a form that can be compared: the order of settings and the blank ones make no difference."""

    name: str
    folder: str
    settings: frozenset[tuple[str, str]]


class Identity(NamedTuple):
    """All that says which series a reading belongs to."""

    name: str  # the benchmark's own name, else the file's
    hardware: str
    metric: str
    settings: Settings = ()
    folder: str = ""  # set where the file's folder tells cases apart
    former_name: str = ""  # see `Row.former_case`; it only helps to find old history

    @property
    def configuration(self) -> Configuration:
        filled = frozenset((key, value) for key, value in self.settings if value)
        return Configuration(self.name, self.folder, filled)

    @property
    def key(self) -> tuple[Configuration, str, str]:
        """Equal for two identities exactly if they are one series."""
        return self.configuration, self.hardware, self.metric


class StoredSeries(NamedTuple):
    """A series that an import may continue, and whose name it must not give to anything else."""

    case: str
    hardware: str
    metric: str
    identity: Identity | None  # None: a night or an earlier release made it, and only its name is known
    moved: bool = False  # its file is no longer where it was, or is being imported from a copy


class Named(NamedTuple):
    case: str
    identity: Identity  # as it is to be stored


def name_cases(identities: Sequence[Identity], stored: Sequence[StoredSeries] = ()) -> list[Named]:
    """Give each identity its case name: that of the stored series which it continues, or else a new one."""
    recorded = [series.identity for series in stored if series.identity]
    identities = _with_settled_lengths(identities, recorded)
    distinct = list({identity.key: identity for identity in identities}.values())

    names = _Names(stored)
    names.continue_recorded(distinct)
    names.continue_unsized(distinct)
    new_names = _new_names(distinct, recorded)
    names.continue_unrecorded(distinct, new_names)
    names.give_new(distinct, new_names)
    return [Named(names.of(identity), identity) for identity in identities]


def varying_settings(identities: Iterable[Identity]) -> dict[str, set[str]]:
    """For each name, find the settings that differ between readings which would otherwise be one series."""
    rivals = defaultdict(set)
    for identity in identities:
        rivals[identity.name, identity.hardware, identity.metric].add(identity.configuration.settings)
    varying: dict[str, set[str]] = defaultdict(set)
    for (name, _, _), settings in rivals.items():
        not_shared = frozenset.union(*settings) - frozenset.intersection(*settings)
        varying[name].update(key for key, _ in not_shared)
    return varying


class _Names:
    """The names given so far. It never gives one case, hardware and metric to two identities."""

    def __init__(self, stored: Sequence[StoredSeries]) -> None:
        self._stored = stored
        self._by_key = {series.identity.key: series.case for series in stored if series.identity}
        self._by_configuration = {series.identity.configuration: series.case for series in stored if series.identity}
        self._taken = {(series.case, series.hardware, series.metric) for series in stored if series.identity}

    def of(self, identity: Identity) -> str:
        return self._by_key[identity.key]

    def continue_recorded(self, identities: list[Identity]) -> None:
        """Let a file that was moved to another folder continue its series. All other recorded ones are named."""
        present = {identity.key for identity in identities}
        left_behind = {
            series.identity._replace(folder="").key: series.case
            for series in self._stored
            if series.identity and series.moved and series.identity.key not in present
        }
        heirs = defaultdict(list)
        for identity in self._unnamed(identities):
            heirs[identity._replace(folder="").key].append(identity)
        for key, candidates in heirs.items():
            if key in left_behind and len(candidates) == 1:
                self._give(candidates[0], left_behind[key])

    def continue_unsized(self, identities: list[Identity]) -> None:
        """Continue a series that was stored with no items per step. The first size to come takes it over."""
        present = {identity.key for identity in identities}
        for identity in self._unnamed(identities):
            unsized = identity._replace(settings=tuple(pair for pair in identity.settings if pair[0] != ITEMS_PER_STEP))
            if unsized.key in self._by_key and unsized.key not in present:
                self._give(identity, self._by_key.pop(unsized.key))

    def continue_unrecorded(self, identities: list[Identity], new_names: dict[Identity, str]) -> None:
        """Continue a series of which only the name is known, if that name fits one identity and no other."""
        unrecorded = {series[:3] for series in self._stored if not series.identity}
        for identity in self._unnamed(identities):
            name = new_names[identity]
            if name != identity.name and (name, identity.hardware, identity.metric) in unrecorded:
                self._give_if_free(identity, name)

        candidates: dict[tuple[str, str, str], dict[object, Identity]] = defaultdict(dict)
        for identity in [*(series.identity for series in self._stored if series.identity), *identities]:
            for name in filter(None, (identity.name, identity.former_name)):
                candidates[_before_brackets(name), identity.hardware, identity.metric][identity.key] = identity
        # The longest name says the most, so it chooses first.
        for case, hardware, metric in sorted(unrecorded - self._taken, key=lambda series: (-len(series[0]), series)):
            related = candidates[_before_brackets(case), hardware, metric].values()
            fitting = [identity for identity in related if _fits(case, identity)]
            if len(fitting) == 1 and fitting[0].key not in self._by_key:
                self._give(fitting[0], case)

    def give_new(self, identities: list[Identity], new_names: dict[Identity, str]) -> None:
        """Name the rest. A configuration that has a name keeps it for further metrics and hardware."""
        for identity in self._unnamed(identities):
            if identity.configuration in self._by_configuration:
                self._give_if_free(identity, self._by_configuration[identity.configuration])
        for identity in self._unnamed(identities):
            name = new_names[identity]
            if len(name) > LONGEST_NAME or not self._give_if_free(identity, name):
                self._give(identity, _with_digest(name, identity))

    def _unnamed(self, identities: list[Identity]) -> list[Identity]:
        return [identity for identity in identities if identity.key not in self._by_key]

    def _give_if_free(self, identity: Identity, case: str) -> bool:
        is_free = (case, identity.hardware, identity.metric) not in self._taken
        if is_free:
            self._give(identity, case)
        return is_free

    def _give(self, identity: Identity, case: str) -> None:
        self._by_key[identity.key] = case
        self._by_configuration.setdefault(identity.configuration, case)
        self._taken.add((case, identity.hardware, identity.metric))


def _new_names(identities: list[Identity], recorded: list[Identity]) -> dict[Identity, str]:
    """Name each identity by what tells it from the others of its name."""
    siblings = defaultdict(list)
    for identity in [*recorded, *identities]:
        siblings[identity.name].append(identity)
    varying = varying_settings([*recorded, *identities])
    shown = {name: _less_needless_lengths(varying[name], group) for name, group in siblings.items()}
    folders = {name: {identity.folder for identity in group if identity.folder} for name, group in siblings.items()}
    common_folder = {name: os.path.commonpath(list(paths)) for name, paths in folders.items() if len(paths) > 1}

    names = {}
    for identity in identities:
        parts = [f"{key}={value}" for key, value in identity.settings if key in shown[identity.name]]
        if identity.folder and identity.name in common_folder:
            parts.insert(0, f"folder={os.path.relpath(identity.folder, common_folder[identity.name])}")
        names[identity] = f"{identity.name}[{','.join(parts)}]" if parts else identity.name
    return names


def _less_needless_lengths(keys: set[str], siblings: list[Identity]) -> set[str]:
    """Leave an approximate length out of the names if they differ without it, as it would change from run to run."""

    def count_names(shown: set[str]) -> int:
        return len({frozenset(pair for pair in sibling.settings if pair[0] in shown) for sibling in siblings})

    for length in LENGTH_TOLERANCE:
        if length in keys:
            is_approximate = any(dict(one.settings).get(length, "").startswith(APPROXIMATELY) for one in siblings)
            if is_approximate and count_names(keys - {length}) == count_names(keys):
                keys = keys - {length}
    return keys


def _with_digest(name: str, identity: Identity) -> str:
    """Make a name unique that is too long, or that another identity spells in the same way."""
    configuration = identity.configuration
    described = repr((configuration.name, configuration.folder, sorted(configuration.settings)))
    suffix = f"[#{hashlib.sha256(described.encode()).hexdigest()[:12]}]"
    return name[: LONGEST_NAME - len(suffix)] + suffix


def _before_brackets(name: str) -> str:
    return name.partition("[")[0]


def _fits(case: str, identity: Identity) -> bool:
    """Say whether a case name is this identity's name, with none or some of its settings in brackets."""
    for name in filter(None, (identity.name, identity.former_name)):
        if case == name:
            return True
        if case.startswith(f"{name}[") and case.endswith("]"):
            unmatched = f",{case[len(name) + 1 : -1]},"
            for key, value in identity.settings:
                # Release 0.1.0 kept a whole number as it was written, such as "1,024" or "1024.0".
                spellings = ",?".join(value) + r"(\.0+)?" if value.isdecimal() else re.escape(value)
                unmatched = re.sub(f",{re.escape(key)}={spellings},", ",", unmatched, count=1)
            if unmatched == ",":
                return True
    return False


def _with_settled_lengths(identities: Sequence[Identity], recorded: list[Identity]) -> list[Identity]:
    """Replace each approximate length by the first one seen that is within its tolerance."""

    def lengths_of(identity: Identity) -> dict[str, str]:
        return {key: value for key, value in identity.settings if key in LENGTH_TOLERANCE}

    def is_exact(identity: Identity) -> bool:
        return not any(value.startswith(APPROXIMATELY) for value in lengths_of(identity).values())

    if all(map(is_exact, [*recorded, *identities])):
        return list(identities)

    seen: dict[Configuration, list[dict[str, str]]] = defaultdict(list)
    settled = {}
    # Approximate ones go first, since a mean that happens to be whole must not start a case of its own among them.
    for identity in [*recorded, *sorted(identities, key=is_exact)]:
        others = tuple(pair for pair in identity.settings if pair[0] not in LENGTH_TOLERANCE)
        earlier = seen[identity._replace(settings=others).configuration]
        lengths = lengths_of(identity)
        if lengths not in earlier:
            lengths = next((known for known in earlier if _same_lengths(known, lengths)), lengths)
        if lengths not in earlier:
            earlier.append(lengths)
        settings = tuple((key, lengths.get(key, value)) for key, value in identity.settings)
        settled[identity] = identity._replace(settings=settings)
    return [settled[identity] for identity in identities]


def _same_lengths(one: dict[str, str], other: dict[str, str]) -> bool:
    return one.keys() == other.keys() and all(_same_length(one[key], other[key], LENGTH_TOLERANCE[key]) for key in one)


def _same_length(one: str, other: str, tolerance: float) -> bool:
    numbers = [text.removeprefix(APPROXIMATELY) for text in (one, other)]
    both_exact = numbers == [one, other]
    if both_exact or not all(re.fullmatch(r"\d+(\.\d+)?", number) for number in numbers):
        return one == other
    return math.isclose(float(numbers[0]), float(numbers[1]), rel_tol=tolerance)
