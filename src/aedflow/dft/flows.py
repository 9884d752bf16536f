"""Run one atomate2 job in the current process, without a database."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from jobflow import Job, JobStore, run_locally
from maggma.stores import MemoryStore

from aedflow.dft.cost.system_size import SystemSize
from aedflow.dft.process import MpiCommand
from aedflow.dft.results import SinglePoint
from aedflow.structures.tags import FIXED


@dataclass(frozen=True)
class CalculationAttempt:
    """The inputs of one attempt at a calculation, other than the structure and settings."""

    system: SystemSize
    command: MpiCommand
    directory: Path
    failures: list[str]
    """The error message of each previous attempt."""

    moments: list[float] | None = None
    """Initial moment of each atom in a spin-polarized run, in μB. By default, set by element."""


@dataclass(frozen=True)
class RelaxationRequest:
    """What one run that relaxes a slab or molecule needs in addition to a single point."""

    atoms: Atoms
    """The initial geometry with its tags, in the order of the run."""

    fmax: float  # eV/Å
    max_steps: int  # force evaluations
    d3_functional: str | None

    @property
    def is_free(self) -> np.ndarray:
        """Whether each atom may move."""
        return np.asarray(self.atoms.get_tags() != FIXED)


class RelaxationOutcome(NamedTuple):
    """The result of a converged run, in its own atom order."""

    last: SinglePoint
    fractions: np.ndarray  # (atoms, 3), of the last step
    first: SinglePoint | None  # None if the first step differs from a single point


def run_atomate2_job(job: Job, directory: Path) -> Any:
    """Run `job` in a new subdirectory of `directory`, and return its task document."""
    # In memory, so that a database in the user's jobflow.yaml is neither required nor written to.
    store = JobStore(MemoryStore(), additional_stores={"data": MemoryStore()})
    responses = run_locally(
        job,
        log=False,
        store=store,
        root_dir=directory,
        create_folders=True,
        ensure_success=True,
        raise_immediately=True,
    )
    return responses[job.uuid][1].output
