"""Group small jobs on a GPU, or of a second model, into batches, in Snakemake's main process.

Loading a model can take longer than computing a small material, which also underfills the GPU.
So small jobs that are ready together form a batch, and only its leader starts. The leader also
computes the cached results of the members, which are held back until it has ended. They then find
their results in the store and need no GPU. After a failure, each member retries on its own.
"""

from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from aedflow.engine.batching import get_batch_members_path
from aedflow.engine.resources import count_gpu_processes, get_min_chunk_cost, partition_by_cost
from aedflow.engine.task import Task
from aedflow.io.atomic_files import write_json

if TYPE_CHECKING:
    from aedflow.snakemake_adapter.dag import StudyDAG


class JobBatcher:
    """The job batches of one run. A `job` is Snakemake's object, and a `task` is ours."""

    def __init__(self, dag: "StudyDAG") -> None:
        self._dag = dag
        self._members_by_leader: dict[Any, list[Any]] = {}
        self._assigned_jobs: set[Any] = set()  # a job joins at most one batch

    def select_ready_jobs(self, ready_jobs: set[Any], running_jobs: set[Any]) -> set[Any]:
        """Return the subset of `ready_jobs` that may start now."""
        for leader in list(self._members_by_leader):
            if leader not in running_jobs and (leader not in ready_jobs or leader.attempt > 1):
                self._release_members(leader)
        small_jobs_by_rule = defaultdict(list)
        for job in ready_jobs - self._assigned_jobs:
            if not job.is_group() and job.attempt == 1 and should_batch(self._dag.get_task(job)):
                small_jobs_by_rule[job.rule].append(job)
            else:
                self._assigned_jobs.add(job)
        startable_jobs = ready_jobs.difference(
            *small_jobs_by_rule.values(), *self._members_by_leader.values()
        )
        for rule, jobs in small_jobs_by_rule.items():
            jobs.sort(key=lambda job: list(job.output))
            tasks = [self._get_task(job) for job in jobs]
            cost = sum(task.workload.atom_evaluation_count for task in tasks)
            is_underfilled = cost < _get_min_batch_cost(tasks[0])
            if is_underfilled and self._dag.has_downstream_job(rule, startable_jobs | running_jobs):
                continue  # wait for more jobs of this rule
            for indices in partition_into_batches(tasks):
                leader, *members = (jobs[index] for index in indices)
                self._create_batch(leader, members)
                startable_jobs.add(leader)
        return startable_jobs

    def _get_task(self, job: Any) -> Task:
        task = self._dag.get_task(job)
        assert task
        return task

    def _create_batch(self, leader: Any, members: list[Any]) -> None:
        self._assigned_jobs.update([leader, *members])
        if not members:
            return
        self._members_by_leader[leader] = members
        leader_task = self._get_task(leader)
        member_tasks = [self._get_task(job) for job in members]
        write_json(
            get_batch_members_path(leader_task),
            {"guests": [task.wildcards for task in member_tasks]},
        )
        workloads = [task.workload for task in (leader_task, *member_tasks)]
        self._dag.session.batch_workloads[leader_task.manifest_file] = replace(
            leader_task.workload,
            atom_evaluation_count=sum(workload.atom_evaluation_count for workload in workloads),
            max_atom_count=max(workload.max_atom_count for workload in workloads),
            task_count=len(workloads),
        )

    def _release_members(self, leader: Any) -> None:
        leader_task = self._get_task(leader)
        get_batch_members_path(leader_task).unlink(missing_ok=True)
        del self._dag.session.batch_workloads[leader_task.manifest_file]
        for member in self._members_by_leader.pop(leader):
            vars(self._get_task(member)).pop("is_cached", None)  # reset the cached property


def should_batch(task: Task | None) -> bool:
    """Return whether `task` is too small for its own job. Forced tasks and repairs run alone."""
    if not (task and task.is_batchable and (task.context.run.gpu or task.runs_second_model)):
        return False
    is_repair = bool(task.rerun_reason and task.rerun_reason.files)
    if task.is_forced_transitively or is_repair or task.is_cached:
        return False
    return bool(task.workload.atom_evaluation_count < _get_min_batch_cost(task))


def partition_into_batches(tasks: list[Task]) -> list[list[int]]:
    """Return the indices into `tasks` of each batch, with the leader first."""
    costs = [task.workload.atom_evaluation_count for task in tasks]
    return partition_by_cost(range(len(tasks)), costs, _get_min_batch_cost(tasks[0]))


def _get_min_batch_cost(task: Task) -> float:
    if task.runs_second_model:  # it evaluates one structure at a time, usually on a CPU
        return get_min_chunk_cost(task.workload.card, gpu=False, total_cost=0)
    card = task.plan.card
    return count_gpu_processes(card) * get_min_chunk_cost(card, True, task.plan.total_cost)
