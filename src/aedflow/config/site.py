"""Describe the cluster that a study runs on, and derive job resources from it."""

import math
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ConfigDict, Field, field_validator, model_validator

from aedflow.potentials.settings import ModelSettings
from aedflow.settings_base import SettingsSection

if TYPE_CHECKING:  # imports NumPy, which a run without DFT does not need
    from aedflow.dft.cost.estimates import ResourceEstimate

SLURM_PROFILE = Path("slurm")
RUNTIME_SAFETY_FACTOR = 3  # on estimated times
SNAKEMAKE_MEMORY_MB = 500  # Snakemake runs inside each cluster job
DFT_DRIVER_MEMORY_MB = 600  # the Python process that starts the DFT program and reads its output
DFT_MEMORY_SAFETY_FACTOR = 2

Resources = dict[str, int | str | None]


class ClusterConfig(SettingsSection):
    """The `site` block of a profile."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    account: str | None = None
    """The Slurm account."""
    gpu_cluster: str | None = None
    """The cluster of jobs that ask for a GPU, as for `sbatch --clusters`."""
    cpu_cluster: str | None = None
    """The cluster of all other jobs. By default, both are the login node's."""
    gpu_partition: str | None = None
    """For jobs that ask for a GPU. By default, the cluster's."""
    cpu_partition: str | None = None
    """For all other jobs."""
    gpu_qos: str | None = None
    """The QOS of jobs that ask for a GPU."""
    cpu_qos: str | None = None
    """The QOS of all other jobs."""
    gpu_constraint: str | None = None
    """The node features that jobs with a GPU need, as for `sbatch --constraint`."""
    cpu_constraint: str | None = None
    """The node features that all other jobs need."""
    gpu_flags: str | None = None
    """Further options of sbatch for jobs that ask for a GPU, such as `--reservation=mine`."""
    cpu_flags: str | None = None
    """Further options of sbatch for all other jobs."""
    gpus: bool = True
    """Whether the model may run on a GPU."""
    gpu_type: str | None = None
    """Such as a100, as `sinfo -o %G` spells it."""
    gres: str | None = None
    """For `sbatch --gres` in jobs that ask for a GPU. One like `gpu:a100:1` replaces `--gpus`."""
    model_cpus: int | None = Field(None, ge=1)
    """Cores of a job that runs the model. By default 1, or up to 4 with SevenNet on a GPU."""
    dft_tasks: int = Field(1, ge=1)
    """The maximum MPI ranks of a DFT job. A small system gets fewer."""
    cores_per_node: int | None = Field(None, ge=1)
    """The maximum ranks on one node. By default, the partition's most common core count."""
    mpi: str = "mpirun"
    """The MPI launcher, such as `srun --mpi=pmix`. Unused with `dft_tasks: 1`."""
    model_modules: list[str] = Field(default_factory=list)
    """Environment modules to load for the model."""
    dft_modules: list[str] = Field(default_factory=list)
    """Environment modules to load for DFT."""
    max_minutes: int = Field(1440, ge=1)
    """The longest time limit that a job asks for."""

    @model_validator(mode="before")
    @classmethod
    def _drop_unset(cls, raw_config: Any) -> Any:
        # Snakemake passes a profile's values as strings.
        if isinstance(raw_config, dict):
            raw_config = {
                key: value for key, value in raw_config.items() if value not in (None, "None", "")
            }
            list_keys = [key for key in raw_config if key.endswith("_modules")]
            raw_config |= {
                key: raw_config[key].split()
                for key in list_keys
                if isinstance(raw_config[key], str)
            }
        return raw_config

    @field_validator("mpi", "gpu_flags", "cpu_flags")
    @classmethod
    def _quote_arguments(cls, text: str) -> str:
        """Requote `text`, so that the shell passes each argument literally."""
        if not text.strip():
            raise ValueError("is blank")
        return shlex.join(shlex.split(text))

    def can_use_gpu(self, model: ModelSettings) -> bool:
        """Return whether both the cluster and `model` allow a GPU."""
        return self.gpus and model.device != "cpu" and model.name != "emt"

    def get_queue_resources(self, gpu: bool) -> Resources:
        """Return the Snakemake resources that select the GPU or the CPU queue."""
        return {
            "slurm_account": self.account,
            "cluster": self.gpu_cluster if gpu else self.cpu_cluster,
            "slurm_partition": self.gpu_partition if gpu else self.cpu_partition,
            "qos": self.gpu_qos if gpu else self.cpu_qos,
            "constraint": self.gpu_constraint if gpu else self.cpu_constraint,
            "slurm_extra": self.gpu_flags if gpu else self.cpu_flags,
            "gres": self.gres if gpu else None,
            "gpu": 1 if gpu else None,
            "gpu_model": self.gpu_type if gpu else None,
        }

    def get_mpi_resources(self, rank_count: int) -> Resources:
        """Return the Snakemake resources of a job with `rank_count` MPI ranks."""
        mpi = self.mpi if self.dft_tasks > 1 else None
        return {"tasks": rank_count, "mpi": mpi, "cores_per_node": self.cores_per_node}

    def get_dft_resources(self, estimate: "ResourceEstimate", attempt: int) -> Resources:
        """Return a DFT job's resources. The executor splits `mem_mb` and ranks among nodes."""
        rank_count = min(self.dft_tasks, estimate.max_ranks)
        memory_mb = (
            SNAKEMAKE_MEMORY_MB
            + DFT_DRIVER_MEMORY_MB
            + DFT_MEMORY_SAFETY_FACTOR * rank_count * estimate.get_rank_memory_mb(rank_count)
        )
        limits = {
            "runtime": self.get_runtime_limit(estimate.core_minutes / rank_count, attempt),
            "mem_mb": math.ceil(memory_mb * (1 + attempt) / 2),
        }
        return self.get_queue_resources(gpu=False) | self.get_mpi_resources(rank_count) | limits

    def get_runtime_limit(self, minutes: float, attempt: int) -> int:
        """Return the time limit in minutes for an estimate, doubled with each further attempt."""
        return min(
            self.max_minutes, math.ceil(10 + RUNTIME_SAFETY_FACTOR * minutes) * 2 ** (attempt - 1)
        )
