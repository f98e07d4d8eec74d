"""`nightbench up`, `down` and `worker`."""

from contextlib import suppress
from typing import Annotated

import typer

from pipeline.cli.common import JsonOption, SuiteOption, console, print_json
from pipeline.errors import InputError

app = typer.Typer()


@app.command()
def up(
    suite_file: SuiteOption = None,
    port: Annotated[int, typer.Option(min=1, max=65535, envvar="NIGHTBENCH_PORT")] = 8080,
    host: Annotated[str, typer.Option(envvar="NIGHTBENCH_HOST", help="The address to listen on.")] = "127.0.0.1",
    foreground: Annotated[bool, typer.Option("--foreground", help="Stay, as systemd and Docker want.")] = False,
    control: Annotated[bool, typer.Option(help="With Celery, also run the control worker here.")] = True,
    as_json: JsonOption = False,
) -> None:
    """Start Postgres, Airflow and the dashboard. With NIGHTBENCH_BROKER_URL set, GPU hosts can join in."""
    from pipeline.scheduler import services, settings
    from pipeline.suite import load_suite

    suite = load_suite(suite_file)
    if foreground:
        with suppress(KeyboardInterrupt):
            services.serve(suite, host, port, control)
        return
    services.check(suite, host, port)
    console(stderr=True).print("Starting Postgres and Airflow")
    options = ["--host", host, "--port", str(port), "--control" if control else "--no-control"]
    running = services.detach(["up", "--foreground", *options, *(["--suite", str(suite.path)] if suite.path else [])])
    said = {
        "airflow": running.url,
        "dashboard": f"{running.url}/plugin/nightbench",
        "user": settings.USER,
        "password_file": settings.password_file(),
        "log": settings.log_file(),
    }
    if as_json:
        print_json(said)
    else:
        console().print("\n".join(f"{name.replace('_', ' ').capitalize():<15}{value}" for name, value in said.items()))


@app.command()
def down() -> None:
    """Stop what `up` started."""
    from pipeline.scheduler import services

    console().print("Stopped." if services.stop() else "Nothing was running.")


@app.command()
def worker(
    executors: Annotated[
        list[str] | None, typer.Option("--executor", help="Which of the suite's executors this host is. Repeatable.")
    ] = None,
    control: Annotated[bool, typer.Option("--control", help="Take the tasks that need the database.")] = False,
    api: Annotated[str, typer.Option(envvar="NIGHTBENCH_API_URL", help="Airflow's address.")] = "http://127.0.0.1:8080",
    suite_file: SuiteOption = None,
) -> None:
    """Take tasks from the Redis at NIGHTBENCH_BROKER_URL. A GPU host needs no database."""
    from pipeline.scheduler import services
    from pipeline.suite import load_suite

    if not executors and not control:
        raise InputError("say what this host is, with --executor NAME or --control")
    with suppress(KeyboardInterrupt):
        services.work(load_suite(suite_file), api, executors or [], control)
