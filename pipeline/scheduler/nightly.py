"""`nightbench_nightly`: its tasks, where they run, and their order."""

from functools import partial
from typing import Any

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, CronTriggerTimetable, TaskGroup
from airflow.sdk.definitions.param import ParamsDict

from pipeline.scheduler import forms, placement, tasks, timekeeper
from pipeline.scheduler.placement import case_key, key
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

        def each(work: Any, subject: Case | Executor, **options: Any) -> Stage:
            """The task of one case or executor, in the group that is named like its function."""
            name = case_key(subject) if isinstance(subject, Case) else key(subject.name)
            label = f"{work.__name__} {subject.name}"
            if isinstance(subject, Case) and len(suite.executors) > 1:
                label += f" on {subject.executor.name}"
            group = groups[work.__name__]
            return stage(name, partial(work, subject), suite, task_group=group, task_display_name=label, **options)

        plan = once("plan", tasks.plan)
        validate = once("validate", tasks.validate, trigger_rule="all_done")
        final = once("validate_final", tasks.validate_final, trigger_rule="all_done")
        for case in cases:
            gpu = {"on": case, "priority_weight": case.priority}
            measure = each(tasks.measure, case, **gpu)
            load = each(tasks.load, case, trigger_rule="none_skipped")
            plan >> measure >> load >> validate
            final >> each(tasks.verdict, case)
        for executor in placement.executors_of(suite.cases):
            confirm = each(tasks.confirm, executor, on=executor)
            explain = each(tasks.explain, executor, on=executor)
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
