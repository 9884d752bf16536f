"""Provide the `params` of the rules' commands.

Each command is `PYTHON -m aedflow.engine MODULE:CLASS ARGUMENTS`. The parameters follow the job's
final threads and resources, and therefore `--set-threads` and `--set-resources` too.
"""

import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import aedflow
from aedflow.config.site import ClusterConfig
from aedflow.engine.environment_modules import format_module_load_prefix
from aedflow.engine.fork_server import PRELOAD_VARIABLE
from aedflow.engine.task import Task
from aedflow.store.layout import WORK_DIRECTORY

if TYPE_CHECKING:
    from aedflow.snakemake_adapter.session import Session

# Contains only a link to aedflow, for the interpreter of a conda environment.
LIBRARY_DIRECTORY = WORK_DIRECTORY / "lib"


class JobCommands:
    """The `params` functions: an interpreter and JSON arguments for each compute kind."""

    def __init__(self, session: "Session") -> None:
        self._session = session

    def get_python(self, wildcards: Any, threads: int) -> str:
        """Return the interpreter command of a job that runs neither the model nor DFT."""
        uses_conda = self._session.uses_conda
        python = get_python_command(uses_conda)
        if uses_conda or threads > 1:
            return python
        return self._format_fork_server_prefix() + python

    def get_model_python(self, wildcards: Any, resources: Any, threads: int) -> str:
        """Return the interpreter command of a model job. Modules or a GPU need a new process."""
        modules = self._session.run.site.model_modules
        if modules or self._get_device(resources) == "cuda":
            return format_module_load_prefix(modules) + get_python_command(self._session.uses_conda)
        return self.get_python(wildcards, threads)

    def get_dft_python(self, wildcards: Any) -> str:
        """Return the interpreter command of a DFT job. Conda supplies only the DFT program."""
        cluster_config = self._session.run.site
        prefix = get_dft_command_prefix(cluster_config)
        if not cluster_config.dft_modules:
            settings = self._session.settings
            codes = sorted({settings.bulk.relax, settings.validation.code} & {"vasp", "gpaw"})
            prefix += self._format_fork_server_prefix(*(f"aedflow.dft.{c}.jobs" for c in codes))
        return prefix + get_python_command()

    def get_validation_python(self, wildcards: Any, resources: Any, threads: int) -> str:
        """Return the interpreter command of a job that runs `validation.code`."""
        if self._session.settings.second_model:
            return self.get_model_python(wildcards, resources, threads)
        return self.get_dft_python(wildcards)

    def format_arguments(self, wildcards: Any) -> str:
        """Format the wildcards of a job that runs neither the model nor DFT."""
        return _format_arguments(wildcards)

    def format_model_arguments(self, wildcards: Any, resources: Any, threads: int) -> str:
        """Format a model job's wildcards, device and thread count."""
        return _format_arguments(wildcards, device=self._get_device(resources), threads=threads)

    def format_dft_arguments(self, wildcards: Any, resources: Any) -> str:
        """Format a DFT job's wildcards and MPI launcher, such as `srun -n 32`."""
        rank_count = resources.get("tasks", 1)
        mpi = resources.get("mpi")
        if not mpi and rank_count > 1:  # set by --set-resources, with site.dft_tasks=1
            mpi = self._session.run.site.mpi
        if not mpi:
            return _format_arguments(wildcards)
        return _format_arguments(wildcards, launcher=[*shlex.split(mpi), "-n", str(rank_count)])

    def format_validation_arguments(self, wildcards: Any, resources: Any, threads: int) -> str:
        """Format the arguments of a job that runs `validation.code`."""
        if self._session.settings.second_model:
            return self.format_model_arguments(wildcards, resources, threads)
        return self.format_dft_arguments(wildcards, resources)

    def _get_device(self, resources: Any) -> str:
        gpu_count = resources.get("gpu")
        if gpu_count is not None:
            return "cuda" if gpu_count else "cpu"
        if "gpu" in resources.get("gres", ""):
            return "cuda"
        # An explicit model.device=cuda must fail without a GPU, and not fall back to the CPU.
        if self._session.settings.model.device == "cuda" and not self._session.run.gpu:
            return "cuda"
        return "cpu"

    def _format_fork_server_prefix(self, *preloaded_modules: str) -> str:
        if not self._session.workflow.is_main_process:  # a cluster node has no fork server
            return ""
        return f"{PRELOAD_VARIABLE}={shlex.quote(' '.join(preloaded_modules))} "


def _format_arguments(wildcards: Any, **runtime_options: Any) -> str:
    arguments = {"wildcards": dict(wildcards.items()), **runtime_options}
    return shlex.quote(json.dumps(arguments, ensure_ascii=False))


def format_task_command(task_class: type[Task]) -> str:
    """Format the command that runs a local task without wildcards outside of Snakemake."""
    stage = f"{task_class.__module__.removeprefix('aedflow.')}:{task_class.__name__}"
    return (
        f"{PRELOAD_VARIABLE}= {get_python_command()} -m aedflow.engine {stage} "
        f"{_format_arguments({})} &> {task_class.LOG}"
    )


def link_library() -> None:
    """Make aedflow importable in conda environments. Call this before the first job."""
    LIBRARY_DIRECTORY.mkdir(parents=True, exist_ok=True)
    (LIBRARY_DIRECTORY / "aedflow").unlink(missing_ok=True)
    (LIBRARY_DIRECTORY / "aedflow").symlink_to(Path(aedflow.__file__).parent)


def get_python_command(uses_conda: bool = False) -> str:
    """Return the command for the interpreter of the rule's conda environment, or of Snakemake."""
    if uses_conda:  # by absolute path, since a module may put another Python first on PATH
        return f'PYTHONPATH={LIBRARY_DIRECTORY} "$CONDA_PREFIX/bin/python" -P'
    return f"{shlex.quote(sys.executable)} -P"


def get_dft_command_prefix(cluster_config: ClusterConfig) -> str:
    """Return the shell text that precedes the interpreter in a DFT job."""
    return f"{format_module_load_prefix(cluster_config.dft_modules)}OMP_NUM_THREADS=1 "
