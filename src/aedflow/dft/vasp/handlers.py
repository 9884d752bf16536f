"""Custodian's error handlers for VASP.

An SCF that does not converge ends the attempt. Custodian would rerun it up to five times, which
exceeds a job's time limit, and a killed job loses custodian's state, but not aedflow's.
"""

from pathlib import Path
from typing import Any

from custodian.custodian import ErrorHandler
from custodian.vasp import handlers
from custodian.vasp.io import load_vasprun
from typing_extensions import override

from aedflow.dft.results import UNCONVERGED_IONS, UNCONVERGED_SCF

_MAX_UNCONVERGED_IONIC_STEPS = 2  # consecutive


class UnconvergedRunHandler(handlers.UnconvergedErrorHandler):
    """Continues an unfinished relaxation, and ends the attempt if the last SCF is unconverged."""

    @override
    def correct(self, directory: str = "./") -> dict[str, Any]:
        """Return custodian's correction for the ions, or no action for the electrons."""
        if load_vasprun(str(Path(directory, self.output_filename))).converged_electronic:
            return super().correct(directory)
        return {"errors": [UNCONVERGED_SCF], "actions": None}


class StepLimitHandler(handlers.UnconvergedErrorHandler):
    """Ends the attempt at an unconverged run. Custodian would restart it with NSW more steps."""

    @override
    def correct(self, directory: str = "./") -> dict[str, Any]:
        """Return no action, and name what did not converge."""
        run = load_vasprun(str(Path(directory, self.output_filename)))
        error = UNCONVERGED_IONS if run.converged_electronic else UNCONVERGED_SCF
        return {"errors": [error], "actions": None}


class UnconvergedIonicStepsHandler(handlers.NonConvergingErrorHandler):
    """Stops a running relaxation whose last `nionic_steps` SCFs each reached NELM."""

    @override
    def correct(self, directory: str = "./") -> dict[str, Any]:
        """Return no action, which ends the attempt."""
        return {"errors": [UNCONVERGED_SCF], "actions": None}


def create_handlers(is_bulk: bool) -> list[ErrorHandler]:
    """Create the handlers for one job. They count errors, so jobs can't share them.

    These are atomate2's defaults, except those that adjust the smearing or mesh of a successful
    run: OC20's values are fixed, and a slab would rarely get the same adjustment as its adslab.
    """
    return [
        handlers.VaspErrorHandler(),
        handlers.MeshSymmetryErrorHandler(),
        UnconvergedRunHandler() if is_bulk else StepLimitHandler(),
        UnconvergedIonicStepsHandler(nionic_steps=_MAX_UNCONVERGED_IONIC_STEPS),
        handlers.PotimErrorHandler(),
        handlers.PositiveEnergyErrorHandler(),
        handlers.FrozenJobErrorHandler(),
        handlers.StdErrHandler(),
    ]
