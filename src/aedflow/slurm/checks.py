"""Validate the request of each kind of job with Slurm, without running any."""

import logging
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal

from snakemake_executor_plugin_slurm import ExecutorSettings
from snakemake_interface_common.exceptions import WorkflowError

from aedflow.config.site import ClusterConfig
from aedflow.errors import InputError
from aedflow.slurm.client import (
    SlurmError,
    format_clusters_option,
    join_lines,
    query_user_jobs,
    run_slurm_command,
)
from aedflow.slurm.messages import is_permanently_blocked, is_transient_error
from aedflow.slurm.profile import read_profile
from aedflow.slurm.submission import build_sbatch_command, parse_submission, run_sbatch

logger = logging.getLogger(__name__)

JobKind = Literal["gpu", "cpu", "dft"]
_MEMORY_MB = 1000  # per rank; less than any real job requests
_EMPTY_SCRIPT = "#!/bin/sh\n"
_IGNORED_OPTION_PREFIXES = ("slurm-status-", "slurm-array-")  # no effect under either prefix


def validate_slurm_requests(
    cluster_config: ClusterConfig, job_kinds: Collection[JobKind], settings: Any
) -> list[str]:
    """Return an error for each of `job_kinds` that Slurm would reject at `site.max_minutes`.

    `settings` are the executor's.
    """
    if not shutil.which("sbatch"):
        return ["sbatch was not found; is this a login node of a Slurm cluster?"]
    size = {"runtime": cluster_config.max_minutes, "mem_mb": _MEMORY_MB}
    gpu_resources = cluster_config.get_queue_resources(gpu=True) | size
    cpu_resources = cluster_config.get_queue_resources(gpu=False) | size
    rank_count = cluster_config.dft_tasks
    dft_resources = cpu_resources | cluster_config.get_mpi_resources(rank_count)
    dft_resources["mem_mb"] = _MEMORY_MB * rank_count
    requests = {
        "gpu": ("a job with a GPU", gpu_resources, cluster_config.model_cpus or 1),
        "cpu": ("a job without a GPU", cpu_resources, cluster_config.model_cpus or 1),
        "dft": (f"a DFT job of {rank_count} ranks", dft_resources, 1),
    }

    errors = []
    for job_kind, (description, resources, threads) in requests.items():
        if job_kind not in job_kinds:
            continue
        request = {name: value for name, value in resources.items() if value is not None}
        try:
            command = build_sbatch_command(
                request, threads, "aedflow", "check", "/dev/null", ".", settings
            )
            _validate_request(command)
        except WorkflowError as error:
            errors.append(f"the site's flags for {description}: {join_lines(str(error))}")
        except SlurmError as error:
            if is_transient_error(error):
                logger.warning("Slurm is unavailable to validate %s: %s", description, error)
            else:
                errors.append(f"Slurm would refuse {description}: {error}")
    return errors


def _validate_request(command: str) -> None:
    """Raise SlurmError if Slurm would not queue the job that the sbatch `command` requests."""
    try:
        run_sbatch(f"{command} --test-only", _EMPTY_SCRIPT)
    except SlurmError as error:
        if "node configuration is not available" not in str(error):
            raise
        # --test-only also reports this for drained nodes, for which a submitted job is queued.
        # It is neither held nor deferred, since Slurm then skips some of its checks.
        job_id, cluster = parse_submission(run_sbatch(command, _EMPTY_SCRIPT))
        try:
            job = query_user_jobs(cluster).get(job_id)
        finally:
            run_slurm_command(["scancel", job_id, *format_clusters_option(cluster)])
        if job and is_permanently_blocked(job.reason):
            raise SlurmError(f"{error} ({job.reason})") from None


def read_executor_settings(profile: Path) -> Any:
    """Return the executor settings that affect a request, or None if `profile` is not for Slurm."""
    options = read_profile(profile)
    executor = options.get("executor")
    if executor not in ("aedflow", "slurm"):
        return None
    if executor == "aedflow" and (keys := find_official_options(options)):
        raise InputError(
            f"the profile {profile}: `executor: aedflow` ignores {', '.join(keys)}; "
            f"use {', '.join(keys.values())}"
        )
    return ExecutorSettings(
        qos=options.get(f"{executor}-qos"), reservation=options.get(f"{executor}-reservation")
    )


def find_official_options(options: Collection[str]) -> dict[str, str]:
    """Map the official Slurm plugin's keys in a profile's `options` to our plugin's keys."""
    return {
        key: key.replace("slurm-", "aedflow-", 1)
        for key in options
        if key.startswith("slurm-") and not key.startswith(_IGNORED_OPTION_PREFIXES)
    }
