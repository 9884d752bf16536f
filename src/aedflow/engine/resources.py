"""Estimate the resources of tasks, calibrated by finished jobs, and partition work into jobs."""

import json
import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING

from aedflow.config.site import SNAKEMAKE_MEMORY_MB, ClusterConfig, Resources
from aedflow.potentials.registry.model_card import ModelCard
from aedflow.store.layout import DFT_COSTS_FILE, STORE_DIRECTORY

if TYPE_CHECKING:
    from aedflow.dft.cost.estimates import CostHistory, ResourceEstimate
    from aedflow.dft.cost.system_size import SystemSize


MODEL_COSTS_FILE = STORE_DIRECTORY / "model_costs.jsonl"
MAX_TIMING_COUNT = 50  # the most recent jobs that calibrate an estimate
# Keyed by whether the job uses a GPU, which is also idle while a job exits.
MAX_STARTUP_FRACTION = {False: 0.15, True: 0.04}
MIN_CPU_SECONDS_FOR_GPU = 600  # for a job that evaluates one structure at a time
MAX_CHUNK_COUNT = 1000  # in addition to one per material
GPU_STARTUP_SECONDS = 8  # to import torch and initialize CUDA, in addition to the card's startup
# SevenNet's kernels are several times faster than one core can step their structures.
FUSED_GPU_PROCESS_COUNT = 4


def get_nominal_seconds_per_atom(card: ModelCard, gpu: bool) -> float:
    """Return the card's time of one force evaluation per atom, on a GPU or on one core."""
    return card.gpu_seconds_per_atom if gpu else card.cpu_seconds_per_atom


def count_gpu_processes(card: ModelCard) -> int:
    """Count the processes, each with one core and one copy of the model, that fill a GPU."""
    return FUSED_GPU_PROCESS_COUNT if card.family == "sevennet" and card.accelerate else 1


def _estimate_startup_seconds(card: ModelCard, gpu: bool) -> float:
    return card.startup_seconds + (GPU_STARTUP_SECONDS if gpu else 0)


def estimate_seconds_per_atom(card: ModelCard, gpu: bool) -> float:
    """Estimate the time of one force evaluation per atom from this study's finished jobs.

    The median includes the nominal value in `card`, which limits the effect of one outlier.
    """
    path = MODEL_COSTS_FILE.absolute()
    timings = (
        _read_model_timings(path, path.stat().st_size, card.name, gpu) if path.exists() else []
    )
    return median([get_nominal_seconds_per_atom(card, gpu), *timings])


def record_model_timing(
    card: ModelCard, gpu: bool, seconds: float, atom_evaluation_count: float
) -> None:
    """Record a job's time after loading the model, per planned atom evaluation."""
    with suppress(OSError), MODEL_COSTS_FILE.open("a") as stream:  # must not fail the job
        print(
            json.dumps({"model": card.name, "gpu": gpu, "pace": seconds / atom_evaluation_count}),
            file=stream,
        )


@lru_cache(maxsize=4)
def _read_model_timings(path: Path, file_size: int, model: str, gpu: bool) -> list[float]:
    """Read the latest timings. `file_size` invalidates the cached value when the file grows."""
    timings = []
    for line in path.read_bytes().splitlines():
        with suppress(ValueError, TypeError, KeyError):  # on NFS, two jobs can corrupt a line
            record = json.loads(line)
            if (record["model"], record["gpu"]) == (model, gpu):
                timings.append(record["pace"])
    return timings[-MAX_TIMING_COUNT:]


@dataclass(frozen=True)
class ModelWorkload:
    """The size of a job that evaluates the model."""

    card: ModelCard
    atom_evaluation_count: float  # atoms times force calls
    max_atom_count: int  # of the largest structure
    task_count: int = 1  # in the job batch
    fills_batches: bool = True

    def count_cores(self, cluster_config: ClusterConfig, gpu: bool) -> int:
        """Count the job's cores: by default, one per process that a batch on a GPU can use."""
        if cluster_config.model_cpus:
            return cluster_config.model_cpus
        if gpu and self.fills_batches:
            return min(self.task_count, count_gpu_processes(self.card))
        return 1

    def get_resources(self, cluster_config: ClusterConfig, gpu: bool, attempt: int) -> Resources:
        """Return the Snakemake resources for this attempt; `gpu` says whether one is available."""
        if gpu and not self.fills_batches:
            seconds_per_atom = get_nominal_seconds_per_atom(self.card, gpu=False)
            gpu = self.atom_evaluation_count * seconds_per_atom > MIN_CPU_SECONDS_FOR_GPU
        process_count = min(self.task_count, self.count_cores(cluster_config, gpu))
        seconds = self.atom_evaluation_count * estimate_seconds_per_atom(self.card, gpu)
        if gpu:  # the estimate is for a job with all of its processes
            seconds *= max(1, count_gpu_processes(self.card) / process_count)
        seconds += _estimate_startup_seconds(self.card, gpu)
        # On a GPU, a large structure uses device memory rather than host memory.
        memory_mb = self.card.memory_mb * (1 + self.max_atom_count / (4000 if gpu else 400))
        memory_mb *= process_count  # copies of the model
        return cluster_config.get_queue_resources(gpu) | {
            "runtime": cluster_config.get_runtime_limit(seconds / 60, attempt),
            "mem_mb": math.ceil(SNAKEMAKE_MEMORY_MB + memory_mb) * attempt,
        }


@dataclass(frozen=True)
class DftWorkload:
    """The size of a job of `calculation_count` DFT calculations no larger than `system`."""

    system: "SystemSize"
    calculation_count: float = 1

    @property
    def resource_estimate(self) -> "ResourceEstimate":
        """The estimate, calibrated by the study's finished calculations."""
        return (
            _load_cost_history()
            .estimate_resources(self.system)
            .scale_runtime(self.calculation_count)
        )

    def get_resources(self, cluster_config: ClusterConfig, attempt: int) -> Resources:
        """Return the Snakemake resources for this attempt."""
        return cluster_config.get_dft_resources(self.resource_estimate, attempt)


@cache
def _load_cost_history() -> "CostHistory":
    from aedflow.dft.cost.estimates import CostHistory

    return CostHistory(DFT_COSTS_FILE)


def get_min_chunk_cost(card: ModelCard, gpu: bool, total_cost: float) -> float:
    """Return the atom evaluations that amortize the model's startup and limit the job count."""
    # Uses the nominal timing, since the chunks must stay the same throughout a run.
    job_seconds = _estimate_startup_seconds(card, gpu) / MAX_STARTUP_FRACTION[gpu]
    startup_cost = job_seconds / get_nominal_seconds_per_atom(card, gpu)
    if gpu:  # a job has a chunk for each of its processes
        startup_cost /= count_gpu_processes(card)
    return max(startup_cost, total_cost / MAX_CHUNK_COUNT)


def partition_by_cost(
    indices: Iterable[int], costs: list[float], min_cost: float
) -> list[list[int]]:
    """Split `indices` into consecutive chunks whose summed `costs` are at least `min_cost`.

    A final chunk below `min_cost` is merged into the previous chunk, if there is one.
    """
    chunks: list[list[int]] = []
    chunk_cost = min_cost
    for index in indices:
        if chunk_cost >= min_cost:
            chunks.append([])
            chunk_cost = 0
        chunks[-1].append(index)
        chunk_cost += costs[index]
    if chunk_cost < min_cost and len(chunks) > 1:
        remainder = chunks.pop()
        chunks[-1] += remainder
    return chunks
