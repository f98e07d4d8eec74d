"""Read a suite file, check it, and expand it into cases."""

import hashlib
import itertools
import os
import tomllib
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from pipeline import paths
from pipeline.errors import InputError, nearest
from pipeline.masking import MASK, mask_params, mask_text, matrix_label
from pipeline.results import LOCAL, Params
from pipeline.suite import clusters, model
from pipeline.suite.model import Case, CaseTable, Environment, Executor, Suite, SuiteFile
from pipeline.suite.references import referenced
from pipeline.workloads import catalog

MOST_BYTES = 4 * 2**20
MOST_CASES = 20_000
LONGEST_NAME = 1000  # bytes; names are keys of Postgres indexes, whose rows hold about 2,700
_KEPT_OF_LONG_VALUE = 40  # characters

# The table that stands at each key, for suggesting the nearest right key inside it.
_TABLES: dict[str, type[BaseModel]] = {
    "cases": CaseTable,
    "environments": Environment,
    "executors": Executor,
    "gpu": Environment,
    "source": model.Source,
    "checkout": model.Checkout,
    "mute": model.Mute,
    "limits": model.Limit,
    "expectations": model.Expectation,
    "service": model.Service,
    "kubernetes": clusters.Kubernetes,
    "tolerations": clusters.Toleration,
}


def load_suite(path: Path | None = None) -> Suite:
    """The suite at `path`, else at NIGHTBENCH_SUITE, else in ./nightbench.toml, else the built-in one."""
    if path is None and (os.environ.get("NIGHTBENCH_SUITE") or Path("nightbench.toml").exists()):
        path = Path(os.environ.get("NIGHTBENCH_SUITE") or "nightbench.toml")
    if path is None:
        return _expand(SuiteFile.model_validate(catalog.default_suite()), None)
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"a suite file may hold {MOST_BYTES // 2**20} MiB at most")
        return _expand(SuiteFile.model_validate(tomllib.loads(path.read_text("utf-8-sig"))), path.resolve())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: this is not UTF-8 text; save it as UTF-8") from None
    except ValidationError as error:
        raise InputError(mask_text("\n".join(f"{path}: {_describe(fault)}" for fault in error.errors()))) from None
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(mask_text(f"{path}: {error}")) from None


def _describe(fault: Any) -> str:
    """One of pydantic's errors, as the key that is wrong and what is wrong with it."""
    # Pydantic also lists the branches of a union as if they were keys.
    keys = [str(key) for key in fault["loc"] if "[" not in str(key)]
    if fault["type"] == "extra_forbidden":
        table = next((_TABLES[key] for key in reversed(keys[:-1]) if key in _TABLES), SuiteFile)
        return f"{'.'.join(keys)}: unknown key; {nearest(keys[-1], list(table.model_fields))}"
    return f"{'.'.join(keys)}: {fault['msg'].removeprefix('Value error, ')}"


def _expand(file: SuiteFile, path: Path | None) -> Suite:
    """Turn each table under `cases` into self-contained cases."""
    root = path.parent if path else Path.cwd()
    pinned = _pinned_environments()
    declared = {name: Environment.model_validate(table) for name, table in pinned.items()} | file.environments
    environments = {name: _anchored(environment.but(name=name), root) for name, environment in declared.items()}
    executors = {name: executor.but(name=name) for name, executor in (file.executors or {LOCAL: Executor()}).items()}

    notify_urls = [*file.notify, *(url for table in file.cases.values() for url in table.notify)]
    secret_variables = sorted(referenced(notify_urls))

    cases: list[Case] = []
    for name, table in file.cases.items():
        try:
            for case in _cases(name, table, root, environments, executors):
                cases.append(case.but(suite=path, secret_variables=secret_variables))
                cases[-1].remember_secrets()
                _check_nodes(case)
                _check_image(case)
                if len(cases) > MOST_CASES:
                    raise InputError(f"matrix: a suite may hold {MOST_CASES:,} cases at most")
        except InputError as error:
            raise InputError(f"cases.{name}.{error}") from None
    _check_names(cases)
    return Suite(**dict(file) | {"environments": environments, "executors": executors, "cases": cases, "path": path})


@cache
def _pinned_environments() -> dict[str, Any]:
    return tomllib.loads(paths.shipped("pyproject.toml").read_text("utf-8"))["tool"]["nightbench"]["environments"]


def _anchored(environment: Environment, root: Path) -> Environment:
    """The environment, with a relative path to its interpreter taken from the suite's folder."""
    # Not resolved: a virtual environment's interpreter is a link that must be run by its own path.
    python = environment.python
    return environment.but(python=root / python.expanduser()) if python and len(python.parts) > 1 else environment


def _cases(
    name: str, table: CaseTable, root: Path, environments: dict[str, Environment], executors: dict[str, Executor]
) -> Iterator[Case]:
    """One case for each cell of the table's matrix on each of its executors."""
    builtin = None
    if table.workload and ":" not in table.workload:
        builtin = _look_up("workload", table.workload, catalog.BUILTINS, ', or write "file.py:function"')
    environment_name = table.environment or (builtin.environment if builtin else None)
    environment = _look_up("environment", environment_name, environments) if environment_name else Environment()
    if not table.executor and len(executors) > 1 and LOCAL not in executors:
        raise InputError(f"executor: say which to run on; choose from {', '.join(executors)}")
    placed = table.executor or [LOCAL if LOCAL in executors else next(iter(executors))]
    settings = {key: getattr(table, key) for key in model.Settings.model_fields}

    _check_knobs(table)

    for cell, labels in _matrix_cells(table.matrix):
        params = table.params | cell
        if builtin:
            _check_params(builtin, params, table)
        case_name = _short_name(name, labels)
        previous_names = [_short_name(old, labels) for old in table.previous_names]
        if case_name != _full_name(name, labels):  # a long name that compressed well may have been stored whole
            previous_names.append(_full_name(name, labels))
        for executor in placed:
            yield Case(
                **settings | {"params": params, "previous_names": previous_names},
                name=case_name,
                root=root,
                environment=environment,
                executor=_look_up("executor", executor, executors),
            )


def _matrix_cells(matrix: dict[str, list[Any]]) -> Iterator[tuple[Params, list[str]]]:
    """Each combination of the matrix's values, with their labels for the case's name."""
    axes = [list(zip(values, _labels(key, values), strict=True)) for key, values in matrix.items()]
    for combination in itertools.product(*axes):
        cell = {key: value for key, (value, _) in zip(matrix, combination, strict=True)}
        yield cell, [label for _, label in combination]


def _full_name(stem: str, labels: list[str]) -> str:
    return f"{stem}[{','.join(labels)}]" if labels else stem


def _short_name(stem: str, labels: list[str]) -> str:
    """The case's name. Where that would be too long to store, each long value is cut and gets a digest."""
    name = _full_name(stem, labels)
    if len(name.encode()) <= LONGEST_NAME:
        return name
    return _full_name(stem, [_short_label(label) for label in labels])


def _short_label(label: str) -> str:
    key, _, value = label.partition("=")
    short = f"{value[:_KEPT_OF_LONG_VALUE]}...{hashlib.sha256(value.encode()).hexdigest()[:12]}"
    return f"{key}={min(value, short, key=len)}"


def _labels(key: str, values: list[Any]) -> Iterator[str]:
    """`key=value` for each value, with no secret in it. Values that differ only in a secret are numbered."""
    seen: Counter[str] = Counter()
    for value in values:
        label = matrix_label(key, value)
        seen[label] += 1
        holds_secret = MASK in label
        yield f"{label}{seen[label]}" if holds_secret and seen[label] > 1 else label


def _check_knobs(table: CaseTable) -> None:
    """A tuning's winner is stored masked, so one with a secret in it could not be run again."""
    for knob, values in (table.tune or {}).items():
        if any(mask_params({knob: value})[knob] != value for value in values):
            raise InputError(f"tune.{knob}: a value that holds a secret cannot be tuned; put the secret in `params`")


def _check_params(builtin: catalog.Builtin, params: Params, table: CaseTable) -> None:
    try:
        builtin.resolve(params)
    except ValueError as error:
        raise InputError(f"params: {error}") from None
    for knob in table.tune or {}:
        _look_up("tune", knob, builtin.defaults(params))


def _check_image(case: Case) -> None:
    environment = case.environment
    if not environment.image and not (environment.gpu and environment.gpu.image):
        if environment.runtime or environment.mounts:
            raise InputError(f"environment: {environment.name} has `runtime` or `mounts`, but no `image`")
    elif case.nodes > 1:
        raise InputError("nodes: a case in an `image` runs on one node")
    elif case.executor.kubernetes:
        raise InputError("environment: a pod cannot start a container; give the `image` in the `kubernetes` table")


def _check_nodes(case: Case) -> None:
    if case.nodes == 1:
        return
    if not case.executor.on_slurm:
        raise InputError(f"nodes: several need Slurm, and the executor {case.executor.name} has no `slurm` table")
    if case.service:
        raise InputError("nodes: a case with a `service` runs on one node")
    if case.command:
        return
    if case.workload not in ("torch.pretrain", "paddle.pretrain"):
        raise InputError("nodes: only a command, torch.pretrain and paddle.pretrain can run on several")
    if case.target.ranks(case.params) % case.nodes:
        raise InputError(f"nodes: `data_parallel` counts the ranks of all nodes, so {case.nodes} must divide it")


def _check_names(cases: list[Case]) -> None:
    seen: set[tuple[str, str]] = set()
    names = dict.fromkeys(case.name for case in cases)
    for case in cases:
        for key, name in (("cases", case.name), ("executors", case.executor.name)):
            if len(name.encode()) > LONGEST_NAME:
                raise InputError(f"{key}: the name {name[:60]}... is over {LONGEST_NAME:,} bytes long; shorten it")
        if (case.name, case.executor.name) in seen:
            raise InputError(f"cases: {case.name} stands twice on {case.executor.name}")
        seen.add((case.name, case.executor.name))
        if case.speedup_over:
            _look_up(f"cases.{case.name}.speedup_over", case.speedup_over, names)
        if taken := names.keys() & set(case.previous_names):
            raise InputError(f"cases.{case.name}.previous_names: {min(taken)} is still a case")


def _look_up(key: str, name: str, known: dict[str, Any], otherwise: str = "") -> Any:
    if name not in known:
        raise InputError(f"{key}: {name!r} is unknown; {nearest(name, list(known))}{otherwise}")
    return known[name]
