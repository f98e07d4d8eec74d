"""The keys of `nightbench.toml`."""

import itertools
import math
import re
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, JsonValue, model_validator

from pipeline import masking
from pipeline.errors import InputError, nearest
from pipeline.globs import matching_names
from pipeline.results import LOCAL, MIN_CHANGE, STALE_AFTER, Document, Params, now
from pipeline.suite.clusters import Kubernetes, SlurmOptions
from pipeline.suite.images import ImageName, MountText, RuntimeName
from pipeline.suite.references import referenced
from pipeline.suite.targets import Target, target_of

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)\s*"

DEFAULT_INTERVAL = 0.01


def seconds(value: object) -> float:
    """A number of seconds, or text such as "90s", "10m" or "1h30m"."""
    text = str(value).strip()
    if re.fullmatch(f"({_PART})+", text):
        total = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
    else:
        total = float(text) if re.fullmatch(r"\d+(\.\d*)?(e[-+]?\d+)?", text) else math.nan
    if not 0 < total < math.inf:
        raise ValueError(f'{value!r} is not a duration; write it like "90s", "10m" or "6h"')
    return total


def share(value: object) -> float:
    """A fraction, or text such as "2%"."""
    text = str(value).strip()
    fraction = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 0 < fraction < 1:
        raise ValueError(f'{value!r} is not a share below 100%; write it like "2%" or 0.02')
    return fraction


def _zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        raise ValueError(f'{name!r} is not a time zone; write it like "Europe/Berlin"') from None


Duration = Annotated[float, BeforeValidator(seconds)]
Share = Annotated[float, BeforeValidator(share)]
Choices = dict[str, Annotated[list[JsonValue], Field(min_length=1)]]
Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Table(Document):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


class Source(Table):
    repository: str
    branch: str = "HEAD"
    build: list[str] = []  # a command that leaves wheels; without one the checkout itself is installed
    wheels: str = "dist/*.whl"


class Environment(Table):
    """With no key set, it is the interpreter that runs nightbench."""

    name: str = "nightbench"
    python: Path | None = None
    python_version: str | None = None
    requirements: list[str] = []
    indexes: list[str] = []
    prerelease: bool = False
    upgrade: bool = False
    source: Source | None = None
    image: ImageName | None = None  # with it, `python` is a program in the image
    runtime: RuntimeName | None = None  # None: the first that is installed
    mounts: list[MountText] = []
    gpu: "Environment | None" = None  # the keys set here replace those above on a machine with a GPU

    @model_validator(mode="after")
    def _one_way_to_get_it(self) -> Self:
        if self.python and (self.requirements or self.upgrade or self.source):
            raise ValueError("`python` is used as it is, so it cannot go with `requirements`, `upgrade` or `source`")
        return self

    @model_validator(mode="after")
    def _image_is_used_as_it_is(self) -> Self:
        tables: list[Environment] = [self, self.gpu] if self.gpu else [self]
        if not any(table.image for table in tables):
            return self
        for key in ("python_version", "requirements", "indexes", "prerelease", "upgrade", "source"):
            if any(getattr(table, key) for table in tables):
                raise ValueError(f"`image` is used as it is, so it cannot go with `{key}`; build that into the image")
        return self


class Executor(Table):
    name: str = LOCAL
    queue: str = "default"
    gpus: int | None = Field(None, ge=0)  # None: as many as the machine has
    window: Duration = 8 * 3600  # bounds the whole night
    tuning_budget: Duration = 1800  # shared by a night's tunings
    explain_budget: Duration = 1800  # shared by a night's bisections
    slurm: SlurmOptions | None = None
    kubernetes: Kubernetes | None = None

    @property
    def on_slurm(self) -> bool:
        return self.slurm is not None  # an empty table takes the cluster's defaults

    @property
    def on_cluster(self) -> bool:
        return self.on_slurm or self.kubernetes is not None

    @model_validator(mode="after")
    def _one_cluster(self) -> Self:
        if self.on_slurm and self.kubernetes:
            raise ValueError("give either `slurm` or `kubernetes`")
        return self


class Mute(Table):
    until: date
    why: str


class Limit(Table):
    min: float | None = None
    max: float | None = None


class Expectation(Table):
    """Any Great Expectations type with its arguments, run over tonight's readings of the case."""

    type: str
    metric: str | None = None  # only this metric's rows
    kwargs: dict[str, JsonValue] = {}


class Service(Table):
    command: list[str] = Field(min_length=1)
    ready: str | None = None  # a path that answers 200 once it is up; without one, an open port will do
    timeout: Duration = 600
    runs: int = Field(1, ge=1)  # of the command, that one server serves
    reset: str | None = None  # a path to POST to between two runs, which empties the server's caches


class Settings(Table):
    """The keys that a case has both in the file and after loading."""

    workload: str | None = None
    params: dict[str, JsonValue] = {}
    env: dict[str, str] = {}
    items: str | Annotated[float, Field(gt=0)] | None = None

    command: list[str] = []
    format: str | None = None
    output: str | None = None  # the file to read, in place of standard output
    pattern: str | None = None
    units: dict[str, str] = {}
    # These three name columns of a table, or groups of the pattern, that could be read either way.
    settings: Names = []  # they tell the command's benchmarks apart
    values: Names = []  # they hold measurements
    ignore: Names = []
    service: Service | None = None

    gpus: int = Field(1, ge=0)  # on each node
    nodes: int = Field(1, ge=1)
    exclusive: bool = False
    priority: int = 0  # higher goes first
    timeout: Duration = 600
    interval: Share = DEFAULT_INTERVAL  # measuring stops once the 95% interval is this narrow on either side
    min_steps: int | None = Field(None, gt=0)  # that one launch must see

    min_change: Share = MIN_CHANGE  # of any metric that `min_changes` does not name
    min_changes: dict[str, Share] = {}  # by metric. A suite file writes both as one table, under `min_change`
    limits: dict[str, Limit] = {}
    expectations: list[Expectation] = []
    speedup_over: str | None = None  # another case; the ratio is shown and never alerts
    previous_names: Names = []
    mute: Mute | None = None
    owner: str = ""
    tags: Names = []
    notify: Names = []  # Apprise URLs that hear of this case, besides the suite's

    tune: Choices | Literal[False] = {}  # empty: a built-in's own knobs; false: nothing may be tuned
    auto_tune: bool = True
    tune_limits: dict[str, float] = {}  # the most that a winner may have of a metric, such as peak_memory

    def min_change_of(self, metric: str) -> float:
        """The smallest change of this metric that is worth reporting."""
        return self.min_changes.get(metric, self.min_change)

    @model_validator(mode="before")
    @classmethod
    def _split_min_change(cls, keys: Any) -> Any:
        if not isinstance(keys, dict) or not isinstance(keys.get("min_change"), dict):
            return keys
        by_metric = dict(keys["min_change"])
        return keys | {"min_change": by_metric.pop("default", MIN_CHANGE), "min_changes": by_metric}

    @model_validator(mode="after")
    def _one_thing_to_run(self) -> Self:
        if bool(self.workload) == bool(self.command):
            raise ValueError("give either `workload` or `command`")
        return self

    @model_validator(mode="after")
    def _can_be_measured_as_asked(self) -> Self:
        if self.min_steps and self.command:
            raise ValueError("`min_steps` has no effect on a command, which decides itself how many steps it takes")
        meets_its_own_requests = self.service and self.service.runs > 1 and not self.service.reset
        if meets_its_own_requests and not any("{run}" in argument for argument in self.command):
            raise ValueError(
                "a service that stays up would answer later runs from its cache; give it a `reset` path, "
                "or put {run} in the command so that each run sends other requests, as in --seed={run}"
            )
        return self


class CaseTable(Settings):
    environment: str | None = None
    executor: Names = []
    matrix: Choices = {}


class Case(Settings):
    """One thing to measure on one executor. It carries all that a GPU stage needs."""

    name: str
    root: Path  # the suite file's folder
    suite: Path | None = None  # the file itself, for commands that name the case
    environment: Environment = Environment()
    executor: Executor = Executor()
    secret_variables: list[str] = []  # those that the suite's own settings, such as `notify`, refer to
    image_references: dict[str, str] = {}  # by the id that a command has in their place; see `command_images`

    @property
    def target(self) -> Target:
        """What it runs. Ask this, and do not test `workload` or `command`."""
        return target_of(self)

    @property
    def gpus_to_request(self) -> int:
        """The GPUs that a cluster is asked for, on each node."""
        return 0 if self.executor.gpus == 0 else self.gpus

    def remember_secrets(self, changes: Params | None = None) -> None:
        """Have this process mask the case's secrets, and those in `changes`, in all that it stores or shows."""
        commands = [self.command, self.service.command if self.service else []]
        for settings in (self.params, changes or {}, self.env):
            masking.remember_variables(referenced(settings))
            masking.remember_secrets(settings)
        masking.remember_variables(self.secret_variables)
        for arguments in commands:
            masking.remember_secrets({"arguments": arguments})
            for option, value in itertools.pairwise(arguments):
                if option.startswith("--") and "=" not in option and not value.startswith("-"):
                    masking.remember_secrets({option: value})

    def with_params(self, changes: Params) -> "Case":
        return self.but(params=self.params | changes)

    def muted(self, today: date) -> bool:
        return self.mute is not None and today <= self.mute.until


class Checkout(Table):
    branch: str = Field(min_length=1)  # A night runs its tip, and not the folder as it lies.


class SuiteSettings(Table):
    schedule: str = "0 2 * * *"
    timezone: Annotated[str, AfterValidator(_zone)] = "UTC"
    notify: Names = []  # Apprise URLs; ${NAME} is read from the environment when sending
    url: str | None = None  # where messages link to
    checkout: Checkout | None = None
    stale_after: Duration = STALE_AFTER
    artifacts: str | None = None  # a folder or an fsspec URL; by default under NIGHTBENCH_HOME
    keep_artifacts: Duration = 30 * 86400
    environments: dict[str, Environment] = {}
    executors: dict[str, Executor] = {}


class SuiteFile(SuiteSettings):
    cases: dict[str, CaseTable] = Field(min_length=1)


class Suite(SuiteSettings):
    path: Path | None = None  # None: the built-in suite
    cases: list[Case]

    def today(self) -> date:
        """The date in the suite's time zone, which is the one that a mute's `until` means."""
        return now().astimezone(ZoneInfo(self.timezone)).date()

    def placed(self) -> dict[tuple[str, str], Case]:
        """The cases, by name and executor."""
        return {(case.name, case.executor.name): case for case in self.cases}

    def select(self, patterns: list[str] | None = None, tags: list[str] | None = None) -> list[Case]:
        """The cases that any pattern names, or all of them; with `tags`, only those that have one of these.

        Brackets are literal, as matrix names hold them.
        """
        names = list(dict.fromkeys(case.name for case in self.cases))
        chosen = matching_names(names, patterns or ["*"])
        named = [case for case in self.cases if case.name in chosen]
        return self._with_tags(named, tags) if tags else named

    def _with_tags(self, cases: list[Case], tags: list[str]) -> list[Case]:
        known = sorted({tag for case in self.cases for tag in case.tags})
        for tag in tags:
            if tag not in known:
                hint = nearest(tag, known) if known else "give cases their `tags` in the suite file"
                raise InputError(f"no case has the tag {tag!r}; {hint}")
        tagged = [case for case in cases if not set(tags).isdisjoint(case.tags)]
        if not tagged:
            raise InputError(f"none of the named cases has the tag {' or '.join(map(repr, tags))}")
        return tagged

    def case(self, name: str, executor: str | None = None) -> Case:
        """Exactly one case."""
        found = [case for case in self.select([name]) if executor in (None, case.executor.name)]
        found = [case for case in found if case.name == name] or found
        if len(found) != 1:
            listed = ", ".join(f"{case.name} on {case.executor.name}" for case in found or self.select([name]))
            raise InputError(f"{name!r} must name one case on one executor; choose from {listed}")
        return found[0]
