"""Tells `doctor` whether this machine can run a case in its image. Nothing is pulled, as that may take an hour."""

from typing import NamedTuple

from pipeline.containers.runtimes import find_runtime
from pipeline.environments import builder, images
from pipeline.errors import SetupError
from pipeline.faults import Fault
from pipeline.formatting import count
from pipeline.gpus import discovery
from pipeline.launchers import container
from pipeline.suite import Case
from pipeline.time_limit import TimeLimit


class ImageReport(NamedTuple):
    has_run: bool  # false where there was no image to try yet
    sentence: str


def examine(case: Case) -> ImageReport:
    """Start the case's container, with its mounts and one card. It is a SetupError if a night would fail."""
    cards = discovery.visible()[:1] if case.gpus_to_request and discovery.gpu_count() else []
    environment = builder.for_machine(case.environment, gpu=bool(cards))
    if not (name := environment.image):
        return ImageReport(False, "its image is for machines with a GPU, and this one has none")
    runtime = find_runtime(environment.runtime, name)
    version = runtime.check()
    container.declared_mounts(environment, case.root)
    if cards and (problem := runtime.gpu_problem()):
        raise SetupError(problem)
    if not (stored_as := runtime.find(name, case.root)):
        return ImageReport(False, f"{version} works, and {name} is pulled when a night needs it")

    contents = images.look_into(runtime, stored_as, environment.python, name)
    box = container.container_for(images.Image(name, runtime, stored_as, contents), environment, case, case.root)
    variables = {"CUDA_VISIBLE_DEVICES": ",".join(str(card.index) for card in cards)}
    try:
        process = container.spawn(box, [contents.python, "-V"], variables=variables, cwd=case.root, limit=TimeLimit())
    except Fault as fault:
        raise SetupError(fault.reason) from None
    process.stop()
    packages = count(len(contents.packages), "package")
    return ImageReport(True, f"{version} runs {name}, with Python {contents.version} and {packages}")
