"""Run VASP as atomate2 jobs, under custodian."""

import json
import re
import shlex
import tarfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from atomate2 import SETTINGS
from atomate2.vasp.jobs.base import BaseVaspMaker
from atomate2.vasp.jobs.core import RelaxMaker, StaticMaker
from custodian.custodian import (
    MaxCorrectionsError,
    MaxCorrectionsPerJobError,
    NonRecoverableError,
    ReturnCodeError,
    ValidationError,
)
from emmet.core.tasks import TaskDoc
from monty.io import zopen
from pymatgen.core import Structure

from aedflow.dft.flows import (
    CalculationAttempt,
    RelaxationOutcome,
    RelaxationRequest,
    run_atomate2_job,
)
from aedflow.dft.results import (
    UNCONVERGED_IONS,
    ConvergenceError,
    DftError,
    SinglePoint,
    StepLimitError,
)
from aedflow.dft.settings import VaspSettings
from aedflow.dft.vasp.handlers import create_handlers
from aedflow.dft.vasp.inputs import (
    VaspInputSetGenerator,
    build_bulk_incar,
    build_relaxation_tags,
    build_single_point_incar,
    choose_retry_strategy,
)
from aedflow.dft.vasp.licensed_files import create_private_directory
from aedflow.dft.vasp.outputs import check_run, read_relaxation, read_single_point
from aedflow.dft.vasp.potcars import read_potcar

# Detect the end of a run within 0.1 s, and check its output every five minutes, the default.
_POLLING_OPTIONS = {"polling_time_step": 0.1, "monitor_freq": 3000}
_IONIC_STEP_PATTERN = re.compile(rb"^ *\d+ F=", re.MULTILINE)  # in OSZICAR


def relax_bulk(
    structure: Structure,
    first_cell: np.ndarray,
    settings: VaspSettings,
    attempt: CalculationAttempt,
) -> Structure:
    """Relax the cell and atoms. `first_cell` is unused: k-points follow the relaxed cell."""
    tags = build_bulk_incar(settings, attempt)
    # Twice, because VASP keeps the plane waves and the k-points of the cell that it started from.
    for _ in range(2):
        document = _run_maker(RelaxMaker, structure, tags, settings, attempt)
        check_run(document, tags)
        structure = document.structure
    return structure


def run_single_point(
    structure: Structure,
    settings: VaspSettings,
    attempt: CalculationAttempt,
    match: SinglePoint | None,
) -> SinglePoint:
    """Run one attempt at a single point, with the physical settings of `match` if given."""
    tags = build_single_point_incar(structure, settings, attempt, match)
    document = _run_maker(StaticMaker, structure, tags, settings, attempt)
    return read_single_point(document, structure, tags, attempt.system.shape == "molecule")


def relax_atoms(
    structure: Structure,
    settings: VaspSettings,
    attempt: CalculationAttempt,
    match: SinglePoint | None,
    request: RelaxationRequest,
) -> RelaxationOutcome:
    """Run one attempt at relaxing a slab or molecule, with the settings of its single point."""
    static_tags = build_single_point_incar(structure, settings, attempt, match)
    tags = static_tags | build_relaxation_tags(request)
    try:
        document = _run_maker(
            RelaxMaker, structure, tags, settings, attempt, request.is_free.tolist()
        )
    except ConvergenceError as error:
        if UNCONVERGED_IONS in str(error):
            raise StepLimitError(str(error)) from error
        raise
    return read_relaxation(
        document, structure, static_tags, attempt.system.shape == "molecule", request
    )


def count_steps(directory: Path) -> int:
    """Count the finished ionic steps in `directory`, and in the runs that custodian restarted."""
    logs = [path.read_bytes() for path in directory.glob("OSZICAR")]
    for backup_path in directory.glob("error.*.tar.gz"):
        # Custodian may be writing it.
        with suppress(tarfile.TarError, EOFError), tarfile.open(backup_path) as tar:
            for member in tar:
                if Path(member.name).name == "OSZICAR" and (stream := tar.extractfile(member)):
                    logs.append(stream.read())
    # Until VASP restarts, the newest backup is a copy of the current file.
    return sum(len(_IONIC_STEP_PATTERN.findall(log)) for log in set(logs))


def can_retry(failures: list[str]) -> bool:
    """Return whether the last of `failures` has a remedy that no attempt has had yet."""
    return choose_retry_strategy(failures) != choose_retry_strategy(failures[:-1])


def _get_maker_options(
    inputs: VaspInputSetGenerator, settings: VaspSettings, attempt: CalculationAttempt
) -> dict[str, Any]:
    """Return explicit values for all options, so that ~/.atomate2.yaml changes no result."""
    return {
        "input_set_generator": inputs,
        "write_input_set_kwargs": {"apply_incar_updates": False},
        "run_vasp_kwargs": {
            "vasp_cmd": shlex.join(attempt.command.arguments),
            "max_errors": settings.max_errors,
            "scratch_dir": None,
            "handlers": create_handlers(is_bulk=attempt.system.shape == "bulk"),
            "vasp_job_kwargs": {"auto_gamma": False, "backup": False},  # it would copy the POTCAR
            "custodian_kwargs": dict(_POLLING_OPTIONS),
        },
        "task_document_kwargs": {"run_bader": False, "run_ddec6": False},
        "stop_children_kwargs": {"handle_unsuccessful": False},  # check_run decides
    }


def _run_maker(
    maker_class: type[BaseVaspMaker],
    structure: Structure,
    tags: dict[str, Any],
    settings: VaspSettings,
    attempt: CalculationAttempt,
    is_free: list[bool] | None = None,
) -> TaskDoc:
    SETTINGS.VASP_ZIP_FILES = False  # it would replace the POTCAR's link with a compressed copy
    potcars = {element: read_potcar(element, settings) for element in structure.symbol_set}
    directory = attempt.directory
    command = attempt.command
    try:
        with create_private_directory(
            directory, command.ranks, settings.scratch
        ) as private_directory:
            inputs = VaspInputSetGenerator(tags, potcars, private_directory, is_free)
            maker = maker_class(**_get_maker_options(inputs, settings, attempt))
            return run_atomate2_job(maker.make(structure), directory)
    except (MaxCorrectionsError, MaxCorrectionsPerJobError, NonRecoverableError) as error:
        cause = f"custodian could not correct VASP's errors (see custodian.json): {error.message}"
        raise ConvergenceError(
            f"{cause.rstrip('.')}; last seen: {_read_last_errors(directory)}"
        ) from error
    except (ReturnCodeError, ValidationError) as error:
        raise DftError("VASP stopped before the end (see vasp.out and std_err.txt)") from error


def _read_last_errors(directory: Path) -> str:
    """Return custodian's names for the last errors of the newest run."""
    newest = max(directory.glob("*/custodian.json*"), key=lambda path: path.stat().st_mtime)
    with zopen(newest, "rt", encoding="utf-8") as stream:
        corrections = json.load(stream)[-1]["corrections"]
    return ", ".join(
        dict.fromkeys(
            str(error) for correction in corrections[-2:] for error in correction["errors"]
        )
    )
