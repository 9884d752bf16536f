"""Provide the `threads` and `resources` of the rules."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from snakemake.exceptions import IncompleteCheckpointException

from aedflow.config.site import ClusterConfig
from aedflow.engine.batching import read_batch_members
from aedflow.engine.task import Task
from aedflow.snakemake_adapter.dag import cache_signature

if TYPE_CHECKING:
    from aedflow.snakemake_adapter.session import Session

LOCAL_JOB_MEMORY_MB = 1000  # nominal; only Snakemake's local scheduler counts it
CACHED_JOB_MEMORY_MB = 2000  # for a job that finds its results in the store


class JobResources:
    """The functions that Snakemake evaluates for each job's threads and resources."""

    def __init__(self, session: "Session") -> None:
        self._session = session

    def get_model_threads(self, wildcards: Any) -> int:
        """Return the threads of a model job that runs in one process."""
        return self._session.run.site.model_cpus or 1

    def make_batch_threads_function(self, task_class: type[Task]) -> Callable:
        """Return the `threads` function of a rule whose jobs may lead a batch on a GPU."""

        def get_threads(wildcards: Any) -> int:
            session = self._session
            if session.run.gpu:
                task = session.context.get(task_class, **wildcards)
                # From the batch's file, since a cluster node evaluates this function again.
                if members := read_batch_members(task):
                    workload: Any = replace(task.workload, task_count=1 + len(members))
                    return int(workload.count_cores(session.run.site, gpu=True))
            return self.get_model_threads(wildcards)

        return get_threads

    def get_dft_threads(self, wildcards: Any) -> int:
        """Return one core per MPI rank on a single machine. Slurm counts ranks as `tasks`."""
        return 1 if self._session.on_cluster else self._session.run.site.dft_tasks

    def get_validation_threads(self, wildcards: Any) -> int:
        """Return the threads of a job that runs `validation.code`."""
        if self._session.settings.second_model:
            return self.get_model_threads(wildcards)
        return self.get_dft_threads(wildcards)

    def make_threads_function(self, task_class: type[Task]) -> Callable:
        """Return the `threads` function of a rule that runs neither the model nor DFT."""
        return lambda wildcards: task_class.cluster_cpus if self._session.on_cluster else 1

    def estimate(self, task_class: type[Task], name: str) -> Callable:
        """Return a function that estimates the resource `name` from a job's workload and attempt.

        Its value is None where the job does not need the resource, as for `gpu` with EMT.
        """
        return cache_signature(partial(self._get_resource, task_class, name))

    def select_queue(self, task_class: type[Task]) -> dict[str, Callable]:
        """Return the functions for the site's account, partition, QOS and other sbatch options.

        Their values depend on whether the job requests a GPU.
        """
        names = ClusterConfig().get_queue_resources(gpu=False)
        return {name: self.estimate(task_class, name) for name in names if name != "gpu"}

    def _get_resource(self, task_class: type[Task], name: str, wildcards: Any, attempt: int) -> Any:
        session = self._session
        task = session.context.get(task_class, **wildcards)
        cluster_config = session.run.site
        with suppress(IncompleteCheckpointException):  # evaluated again after the checkpoint
            if attempt > 1 or not task.is_cached:
                workload: Any = session.batch_workloads.get(task.manifest_file, task.workload)
                if task.compute_kind == "dft":
                    return workload.get_resources(cluster_config, attempt).get(name)
                return workload.get_resources(cluster_config, session.run.gpu, attempt).get(name)
        minimal_resources = cluster_config.get_queue_resources(gpu=False) | {
            "mem_mb": CACHED_JOB_MEMORY_MB,
            "runtime": cluster_config.get_runtime_limit(0, 1),
        }
        return minimal_resources.get(name)
