"""One run: its verdicts as they were that night, its commit, and its neighbours."""

from pipeline.snapshots.remotes import commit_link
from pipeline.states import RunKind
from pipeline.store.pages import cases, incidents, runs
from pipeline.store.pages.versus import Axis
from pipeline.web import commands, headline
from pipeline.web.case_table import case_table, tally
from pipeline.web.site import Site, Versus


def render(site: Site, name: str) -> str:
    run = runs.find(site.db, name)
    assert run
    rows = cases.of_run(site.db, name)
    previous = runs.previous(site.db, run)
    snapshots = runs.snapshots(site.db, name)
    leaves_a_mark = run.kind != RunKind.TRIAL
    return site.render(
        "run",
        run=run,
        headline=headline.of_run(run, rows),
        tally=tally(rows),
        previous=previous,
        following=runs.following(site.db, run),
        versus_link=previous and site.versus_link(Versus(Axis.NIGHT, previous.run, name)),
        commits=[(files, commit_link(files.remote, files.commit)) for files in snapshots],
        gpu_seconds=runs.gpu_seconds(site.db, name),
        table=case_table(site, rows, incidents.open_at(site.db, run.started_at) if run.in_baseline else []),
        offers=[commands.exclude_or_include(run)] if leaves_a_mark else [],
    )
