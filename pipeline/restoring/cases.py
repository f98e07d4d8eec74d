"""A case as it was: record the keys that define it, and make a case of them again, or of an earlier suite file."""

import json
import os
from pathlib import Path
from typing import Any

from pipeline import snapshots
from pipeline.environments import command_images
from pipeline.environments.building import digest
from pipeline.errors import InputError, SetupError
from pipeline.masking import MASK, Mask, mask_params, mask_text
from pipeline.processes.variables import to_record
from pipeline.results.software import CaseDefinition, Snapshot, Software
from pipeline.suite import Case, Environment, Suite, load_suite
from pipeline.suite.model import Service
from pipeline.suite.targets import FunctionTarget

_PLAIN_KEYS = ("workload", "items", "format", "output", "pattern", "units")


def definition_of(case: Case, root: Path | None, has_local_packages: bool) -> CaseDefinition:
    """Record a case whose tree starts at `root`."""
    definition = CaseDefinition(
        **case.model_dump(include={"params", *_PLAIN_KEYS}),
        command=command_images.as_recorded(case, case.command),
        service=command_images.as_recorded(case, case.service.command) if case.service else [],
        ready=case.service.ready if case.service else None,
        uses_files=root is not None and uses_files(case, root, has_local_packages),
        outside_hash=outside_hash(case, root),
    )
    return definition.without_secrets()


def uses_files(case: Case, root: Path, has_local_packages: bool) -> bool:
    """Whether anything can lead the case into the tree at `root`."""
    return case.target.runs_user_code or has_local_packages or _names_a_file(case, root)


def _names_a_file(case: Case, root: Path) -> bool:
    """Whether a parameter or a variable may lead into the tree. A built-in has no other way there."""
    search_path = case.env.get("PYTHONPATH", os.environ.get("PYTHONPATH", "")).split(os.pathsep)
    for text in filter(None, [*_texts_in(case.params), *case.env.values(), *search_path]):
        path = Path(os.path.expanduser(os.path.expandvars(text)))  # noqa: PTH111 (pathlib refuses an unknown user)
        if path.is_relative_to(root) if path.is_absolute() else os.path.lexists(case.root.joinpath(*path.parts[:1])):
            return True
    return False


def _texts_in(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        return [text for each in (value.values() if isinstance(value, dict) else value) for text in _texts_in(each)]
    return [value] if isinstance(value, str) else []


def outside_hash(case: Case, root: Path | None) -> str:
    """The hash of the workload's file, if that lies outside the tree."""
    target = case.target
    if root and isinstance(target, FunctionTarget) and target.file.is_file():
        file = target.file.resolve()
        return "" if file.is_relative_to(root) else digest(file.read_bytes())
    return ""


def as_recorded(case: Case, software: Software, keeps_params: bool) -> Case:
    """Today's case, with what the software recorded in place of its own keys. Secrets are always today's."""
    recordable = to_record(case.env, case.env)
    secret_variables = {name: value for name, value in case.env.items() if name not in recordable}
    case = case.but(env=secret_variables | software.variables)
    if not (definition := software.definition):
        return case

    todays_texts = [*case.command, *([*case.service.command, case.service.ready or ""] if case.service else [])]
    service = None
    if definition.service:
        [ready] = _with_secrets([definition.ready], todays_texts) if definition.ready else [None]
        service = (case.service or Service(command=definition.service)).but(
            command=_with_secrets(definition.service, todays_texts), ready=ready
        )
    params = case.params if keeps_params else _params_with_secrets(definition.params, case.params)
    # A command's knobs are its parameters, and one that it did not have yet would be refused.
    knobs = {name: values for name, values in (case.tune or {}).items() if name in params or not definition.command}
    today = definition_of(case, None, has_local_packages=False)
    return case.but(
        # A key that has not changed is taken from today, since a part of it may have been masked.
        **{key: getattr(definition, key) for key in _PLAIN_KEYS if getattr(definition, key) != getattr(today, key)},
        command=_with_secrets(definition.command, todays_texts),
        service=service,
        params=params,
        tune=knobs,
    )


def _with_secrets(recorded: list[str], today: list[str]) -> list[str]:
    """Replace each masked text by that text of today's case which is masked alike. Like ones go in their order."""
    unused = list(today)
    texts = []
    for text in recorded:
        match = next((each for each in unused if mask_text(each) == text), None)
        if match is not None:
            unused.remove(match)
        elif MASK in text:
            raise SetupError(f"cannot restore the argument {text}: its secret was not stored, and the suite lacks it")
        texts.append(text if match is None else match)
    return texts


def _params_with_secrets(recorded: dict[str, Any], today: dict[str, Any]) -> dict[str, Any]:
    masked_today = mask_params(today)
    params = {}
    for name, value in recorded.items():
        if MASK not in json.dumps(value):
            params[name] = value
        elif masked_today.get(name) == value:
            params[name] = today[name]
        elif isinstance(value, dict) and isinstance(today.get(name), dict):
            params[name] = _params_with_secrets(value, today[name])
        else:
            raise SetupError(f"cannot restore the parameter {name}: its secret was not stored, and the suite has none")
    return params


def converted(software: Software, case: Case) -> Software:
    """Software of the first release, with a snapshot in place of the text of its modules. Any other stays as it is.

    The texts are laid over today's files, so store the outcome and do not convert twice.
    """
    if not software.sources:
        return software
    if lacking := [path for path, text in software.sources.items() if text.startswith("sha256:")]:
        raise SetupError(f"cannot restore {lacking[0]}: it came from an export, which holds no source text")
    mask = Mask(case.env)
    texts = {path: mask.unmasked(text) for path, text in software.sources.items()}
    return software.but(files=snapshots.convert(texts, case.root), sources={})


def suite_at(snapshot: Snapshot, path: Path) -> Suite:
    """The suite at `path` as a snapshot has it. Its paths start at the user's folder, as today's do."""
    if snapshots.has_same_file(snapshot, path):  # as is usual; then no checkout is needed
        return load_suite(path)
    with snapshots.restore(snapshot, path.parent) as checkout:
        return suite_in(checkout.suite_folder, path)


def suite_in(folder: Path, path: Path) -> Suite:
    """The version of the suite file at `path` that a checkout has in `folder`. An uncommitted one has only today's."""
    file = folder / path.name
    if not file.exists() or file.resolve() == path:
        return load_suite(path)
    try:
        suite = load_suite(file)
    except InputError as error:
        raise InputError(str(error).replace(str(file), f"the earlier {path.name}")) from None

    def anchored(environment: Environment) -> Environment:
        python = environment.python
        if python and python.is_relative_to(folder):  # an interpreter is in no snapshot
            return environment.but(python=path.parent / python.relative_to(folder))
        return environment

    cases = [case.but(root=path.parent, suite=path, environment=anchored(case.environment)) for case in suite.cases]
    environments = {name: anchored(environment) for name, environment in suite.environments.items()}
    return suite.but(path=path, cases=cases, environments=environments)


def same_case_in(suite: Suite, case: Case) -> Case | None:
    """The case as another version of its suite has it, perhaps under an earlier name. It keeps today's place."""
    by_name = {each.name: each for each in suite.cases}
    found = next((by_name[name] for name in (case.name, *case.previous_names) if name in by_name), None)
    return found and found.but(name=case.name, executor=case.executor, nodes=case.nodes, timeout=case.timeout)
