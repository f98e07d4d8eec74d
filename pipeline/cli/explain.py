"""`diff` and `bisect`: where the time went, and which change took it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.common import JsonOption, console, print_json, print_table
from pipeline.wording import percent, quantity

if TYPE_CHECKING:
    from pipeline.explain import KernelDiff

app = typer.Typer()

MOST_CAUSES = 15


@app.command()
def diff(
    before: Annotated[Path, typer.Argument(help="A Chrome trace from PyTorch or Paddle, gzipped or not.")],
    after: Annotated[Path, typer.Argument(help="The trace to hold against it.")],
    as_json: JsonOption = False,
) -> None:
    """Say what got slower between two profiler traces."""
    from pipeline.explain import diff_profiles
    from pipeline.formats.traces import read_trace

    found = diff_profiles(read_trace(before), read_trace(after))
    if as_json:
        print_json(found)
    else:
        print_diff(found)


def print_diff(found: "KernelDiff") -> None:
    def signed(ms: float) -> str:
        return f"{ms:+,.2f} ms" if abs(ms) >= 0.1 else f"{ms * 1e3:+.0f} µs"

    times = " to ".join(quantity(ms / 1e3, "s") for ms in (found.before_ms, found.after_ms))
    share = f" ({percent(found.after_ms / found.before_ms - 1)})" if found.before_ms else ""
    for warning in found.warnings:
        console().print(warning, style="yellow")
    console().print(f"A step went from {times}{share}: {found.summary or 'nothing changed beyond noise'}.")
    console().print("By kind: " + ", ".join(f"{kind} {signed(ms)}" for kind, ms in found.split.items()), style="dim")
    rows = [
        (
            cause.name[:60],
            cause.kind,
            cause.change,
            signed(cause.delta_ms),
            f"{cause.calls_before:,.0f} → {cause.calls_after:,.0f}",
            cause.phase if cause.kind != "idle" else "",
            " → ".join(name[:44] for name in (cause.kernel_before, cause.kernel_after) if name and name != cause.name),
        )
        for cause in found.causes[:MOST_CAUSES]
    ]
    if rows:
        print_table(["cause", "kind", "change", ">a step", ">calls", "phase", "kernels"], rows)
    if len(found.causes) > MOST_CAUSES:
        console().print(f"--json lists {len(found.causes) - MOST_CAUSES} more.", style="dim")
