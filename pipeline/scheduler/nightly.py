"""`nightbench_nightly`: its tasks, where they run, and their order."""

from functools import partial
from typing import Any

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, CronTriggerTimetable, TaskGroup
from airflow.sdk.definitions.param import ParamsDict

from pipeline.scheduler import forms, placement, tasks, timekeeper
from pipeline.scheduler.placement import added_key, case_key, key
from pipeline.scheduler.stage import Stage, stage
from pipeline.suite import Case, Executor, Suite

FIRST = 2**20  # a priority above any case's


def build(suite: Suite, only_task: str | None, **common: Any) -> DAG:
    """Build the DAG. A task that is about to run parses it again, and as `only_task` is spared the other cases."""
    cases = [case for case in suite.cases if not only_task or only_task.partition(".")[2] == case_key(case)]
    with DAG(
        placement.NIGHTLY,
        description="Did anything get slower, is it real, and what caused it?",
        schedule=CronTriggerTimetable(suite.schedule, timezone=suite.timezone),
        max_active_runs=1,
        max_active_tasks=1024,  # the pools are the limit
        **common,
    ) as dag:
        groups = {name: TaskGroup(name) for name in ("measure", "load", "confirm", "explain", "verdict")}
        once = partial(stage, suite=suite, priority_weight=FIRST)

        def each(work: Any, subject: Case | Executor, name: str, label: str, **options: Any) -> Stage:
            """The task of one case or executor, in the group that is named like its function."""
            options |= {"task_group": groups[work.__name__], "task_display_name": f"{work.__name__} {label}"}
            return stage(name, partial(work, subject), suite, **options)

        def add_measuring(subject: Case | Executor, name: str, label: str, **on_the_gpu: Any) -> None:
            measure = each(tasks.measure, subject, name, label, on=subject, **on_the_gpu)
            load = each(tasks.load, subject, name, label, trigger_rule="none_skipped")
            plan >> measure >> load >> validate
            final >> each(tasks.verdict, subject, name, label)

        plan = once("plan", tasks.plan)
        validate = once("validate", tasks.validate, trigger_rule="all_done")
        final = once("validate_final", tasks.validate_final, trigger_rule="all_done")
        for case in cases:
            label = f"{case.name} on {case.executor.name}" if len(suite.executors) > 1 else case.name
            add_measuring(case, case_key(case), label, priority_weight=case.priority)
        for executor in placement.executors_of(suite.cases):
            if suite.checkout:  # the branch may have cases that the folder, from which this DAG is built, lacks
                label = f"added cases on {executor.name}"
                add_measuring(executor, added_key(executor.name), label, pool_slots=executor.gpus or 1)
            confirm = each(tasks.confirm, executor, key(executor.name), executor.name, on=executor)
            explain = each(tasks.explain, executor, key(executor.name), executor.name, on=executor)
            validate >> confirm >> explain >> final
        plan >> once("timekeeper", timekeeper.watch)
        final >> once("notify", tasks.notify, trigger_rule="all_done")
        orders = final >> once("order_tuning", tasks.order_tuning)
        TriggerDagRunOperator.partial(
            task_id="trigger_tuning", trigger_dag_id=placement.TUNE, logical_date=None, skip_when_already_exists=True
        ).expand_kwargs(orders.output)
        # A run takes its colour from its last tasks, and those run whatever came before.
        watched = dag.tasks
        watched >> once("watcher", tasks.watcher, trigger_rule="one_failed")

    # Last, or each task would get a copy, and Airflow would take seconds to check them all at every parse.
    dag.params = ParamsDict(forms.nightly_form(suite))
    return dag
