"""Tell a winner's owner what to change in a real job in order to get its gain."""

import json
import shlex
import textwrap
from typing import Any

from pipeline.results import Params
from pipeline.suite import Case
from pipeline.suite.targets import PLACEHOLDER, FunctionTarget, fill_placeholders
from pipeline.worker import runtime_knobs

# What a knob's value makes a built-in training workload do, as a training script would write it.
_TORCH_LINES: dict[tuple[str, Any], str] = {
    ("precision", "tf32"): "torch.backends.cuda.matmul.allow_tf32 = True",
    ("precision", "bf16"): 'with torch.autocast("cuda", torch.bfloat16): ...  # the forward pass',
    ("precision", "fp16"): 'with torch.autocast("cuda", torch.float16): ...  # the forward pass; use a GradScaler',
    ("compile", True): "model = torch.compile(model, fullgraph=True, dynamic=False)",
    ("max_autotune", True): 'torch.compile(..., mode="max-autotune-no-cudagraphs")',
    ("cuda_graph", True): "with torch.cuda.graph(graph): ...  # one whole step; from then on, graph.replay()",
    ("fused_attention", True): 'model.set_attn_implementation("sdpa")',
    ("fused_optimizer", True): "optimizer = torch.optim.AdamW(..., fused=True)",
}
_PADDLE_LINES: dict[tuple[str, Any], str] = {
    ("precision", "tf32"): "\n".join(runtime_knobs.KNOBS["paddle-tf32"].effects[True].lines),
    ("precision", "bf16"): 'with paddle.amp.auto_cast(dtype="bfloat16"): ...  # the forward pass',
    ("precision", "fp16"): 'with paddle.amp.auto_cast(dtype="float16"): ...  # the forward pass; use a GradScaler',
    ("mode", "static"): "model = paddle.jit.to_static(model, full_graph=True, backend=None)",
    ("mode", "cinn"): 'model = paddle.jit.to_static(model, full_graph=True, backend="CINN")',
}
_TRAINING_LINES = {
    "torch.train_step": _TORCH_LINES,
    "torch.pretrain": _TORCH_LINES,
    "paddle.train_step": _PADDLE_LINES,
    "paddle.pretrain": _PADDLE_LINES,
}


def adoption(case: Case, tuned: Params) -> str:
    """The instructions for adopting the changes `tuned`: a few sentences, each followed by its indented lines."""
    effect = runtime_knobs.effect_of(tuned)
    variables = _filled_variables(case, tuned) | dict(effect.variables)
    exports = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    sections = {
        "Set before the job starts:": exports,
        "Run once the model is built, before its first step:": list(effect.lines),
        "Call the function with:": _arguments(case, tuned),
        "Run the service as:": _filled_command(case.service.command if case.service else [], case, tuned),
        "Run the command as:": _filled_command(case.command, case, tuned),
        "Set in the case's `params`:": _builtin_params(case, tuned),
        "In a training script of your own, that takes:": _training_lines(case, tuned),
    }
    paragraphs = [
        heading + "\n" + textwrap.indent("\n".join(lines), " " * 4) for heading, lines in sections.items() if lines
    ]
    return "\n".join(paragraphs)


def _holds_a_change(text: str, tuned: Params) -> bool:
    return any(name in tuned for name in PLACEHOLDER.findall(text))


def _filled_variables(case: Case, tuned: Params) -> dict[str, str]:
    params = case.params | tuned
    return {name: fill_placeholders(text, params) for name, text in case.env.items() if _holds_a_change(text, tuned)}


def _filled_command(command: list[str], case: Case, tuned: Params) -> list[str]:
    if not any(_holds_a_change(argument, tuned) for argument in command):
        return []
    return [shlex.join(fill_placeholders(argument, case.params | tuned) for argument in command)]


def _arguments(case: Case, tuned: Params) -> list[str]:
    target = case.target
    if not isinstance(target, FunctionTarget):
        return []
    named = target.signature.names if target.signature else []
    only_in_env = set(target.params_in_env()) - set(named)
    passed = [name for name in tuned if name not in runtime_knobs.KNOBS and name not in only_in_env]
    return [", ".join(f"{name}={tuned[name]!r}" for name in passed)] if passed else []


def _builtin_params(case: Case, tuned: Params) -> list[str]:
    if case.target.runs_user_code:
        return []
    return [", ".join(f"{name} = {json.dumps(value)}" for name, value in tuned.items())]


def _training_lines(case: Case, tuned: Params) -> list[str]:
    known = _TRAINING_LINES.get(case.workload or "", {})
    return [line for (name, value), line in known.items() if tuned.get(name) == value]
