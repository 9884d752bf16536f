"""Run GPAW as an atomate2 job, in a subprocess so that only GPAW runs on every MPI rank."""

import json
import shutil
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from atomate2.ase.jobs import AseMaker
from atomate2.ase.schemas import AseResult, AseTaskDoc
from jobflow import job
from pymatgen.core import Structure
from typing_extensions import override

from aedflow.dft.flows import (
    CalculationAttempt,
    RelaxationOutcome,
    RelaxationRequest,
    run_atomate2_job,
)
from aedflow.dft.kpoints import get_bulk_kpoint_mesh, get_slab_kpoint_mesh
from aedflow.dft.magnetism import get_initial_moments
from aedflow.dft.process import run_program
from aedflow.dft.results import (
    UNCONVERGED_IONS,
    ConvergenceError,
    DftError,
    SinglePoint,
    StepLimitError,
)
from aedflow.dft.settings import (
    D3_KEYWORD,
    RETRY_CUTOFF_STEP,
    GpawSettings,
    filter_physical_keywords,
)
from aedflow.optimize.model_hessian import compute_hessian_matrix
from aedflow.structures.tags import FIXED

_SCRIPT = Path(__file__).with_name("run_script.py")
_RELAX_OPTIONS = {"fmax": 0.02, "steps": 60}
# GPAW's default mixer diverged on a Cu(111) slab, and this one did not.
_SLAB_MIXER = {"backend": "pulay", "beta": 0.04, "nmaxold": 10, "weight": 100}
_CAUTIOUS_MIXER = {"backend": "pulay", "beta": 0.02, "nmaxold": 5, "weight": 100}
_MAX_SCF_STEPS = 150  # below GPAW's 333, so that a diverging run leaves time for the second attempt
# Between the last SCF steps in a relaxation. At a density change of 1e-3, H on Au oscillated.
_MAX_DENSITY_CHANGE = 1e-4  # per valence electron; GPAW's default
_FORCE_CHANGE_FRACTION = 0.2  # of fmax


@dataclass
class GpawMaker(AseMaker):
    """A maker for a single point or, with `relax`, a relaxation of the cell and atoms."""

    name: str = "GPAW"
    command: list[str] = field(default_factory=list)
    relax: dict[str, Any] | None = None
    relax_positions: dict[str, Any] | None = None
    """The options of a relaxation in a fixed cell, in the place of `relax`."""

    moments: list[float] | None = None
    d3_functional: str | None = None
    """The functional whose D3 correction a relaxation includes."""

    @job
    def make(self, structure: Structure) -> Any:
        """Create the job that runs GPAW on `structure` and returns an ASE task document."""
        return AseTaskDoc.to_mol_or_struct_metadata_doc(
            "GPAW",
            self.run_ase(structure),
            steps=self.relax["steps"] if self.relax else None,
            relax_cell=bool(self.relax),
        )

    @override
    def run_ase(self, structure: Structure, prev_dir: Path | None = None) -> AseResult:
        start_time = time.perf_counter()
        atoms = structure.to_ase_atoms(msonable=False)
        if self.relax and self.d3_functional:
            from aedflow.dft.gpaw.d3_script import relax_with_d3  # loads the dftd3 library

            run_step = partial(self._run_gpaw, request={"relax": None, "stress": True})
            result = relax_with_d3(atoms, run_step, self.d3_functional, **self.relax)
        elif self.relax_positions and self.d3_functional:
            from aedflow.dft.gpaw.d3_script import relax_positions_with_d3

            run_step = partial(self._run_gpaw, request={"relax": None})
            result = relax_positions_with_d3(
                atoms, run_step, self.d3_functional, **self.relax_positions
            )
            Path("result.json").write_text(json.dumps(result))  # now with D3
        else:
            request = {"relax": self.relax, "relax_positions": self.relax_positions}
            result = self._run_gpaw(atoms, request)
        final_structure = Structure(
            result["cell"], structure.species, result["positions"], coords_are_cartesian=True
        )
        if result["moments"]:
            final_structure.add_site_property("magmom", result["moments"])
        return AseResult(
            final_mol_or_struct=final_structure,
            final_energy=result["energy"],
            converged=True,
            dir_name=str(Path.cwd()),
            elapsed_time=time.perf_counter() - start_time,
        )

    def _run_gpaw(self, atoms: Atoms, request: dict[str, Any]) -> dict[str, Any]:
        """Run run_script.py on `atoms`, with the options in `request`, and return its result."""
        self._write_request(atoms, request)
        Path("result.json").unlink(missing_ok=True)  # of the previous step
        exit_code = run_program([*self.command, "python", _SCRIPT.name], Path("gpaw.out"))
        if exit_code or not Path("result.json").exists():
            raise DftError(f"GPAW stopped with exit code {exit_code} and no result (see gpaw.out)")
        result = json.loads(Path("result.json").read_text())
        if not result["converged"]:
            if self.relax_positions and result["energy"] is not None:
                raise StepLimitError(UNCONVERGED_IONS)
            raise ConvergenceError(f"GPAW: {result['reason']}")
        return result

    def _write_request(self, structure: Atoms, options: dict[str, Any]) -> None:
        symbols = structure.get_chemical_symbols()
        atoms = {
            "symbols": symbols,
            "cell": structure.cell.tolist(),
            "positions": structure.positions.tolist(),
        }
        if self.calculator_kwargs.get("spinpol"):  # from zero, the moments would stay zero
            default_moments = get_initial_moments(symbols)
            atoms["magmoms"] = self.moments or [
                default_moments.get(symbol, 0.0) for symbol in symbols
            ]
        request = {"atoms": atoms, "parameters": self.calculator_kwargs} | options
        Path("request.json").write_text(json.dumps(request, indent=1))
        shutil.copyfile(_SCRIPT, _SCRIPT.name)


def relax_bulk(
    structure: Structure,
    first_cell: np.ndarray,
    settings: GpawSettings,
    attempt: CalculationAttempt,
) -> Structure:
    """Relax the cell and atoms. The k-points come from `first_cell`, so a restart keeps them."""
    kpts = {"size": get_bulk_kpoint_mesh(first_cell, settings.bulk_kspacing), "gamma": True}
    parameters = _build_parameters(
        settings.bulk_cutoff, {"kpts": kpts} | settings.bulk_parameters, attempt
    )
    if attempt.failures:
        mode = parameters["mode"]
        parameters["mode"] = mode | {"ecut": mode["ecut"] + RETRY_CUTOFF_STEP}
    d3_functional = parameters.pop(D3_KEYWORD, None)
    maker = GpawMaker(
        calculator_kwargs=parameters,
        command=attempt.command.arguments,
        relax=_RELAX_OPTIONS,
        d3_functional=d3_functional,
    )
    return run_atomate2_job(maker.make(structure), attempt.directory).structure


def run_single_point(
    structure: Structure,
    settings: GpawSettings,
    attempt: CalculationAttempt,
    match: SinglePoint | None,
) -> SinglePoint:
    """Run one attempt at a single point, with the physical settings of `match` if given."""
    parameters = _build_single_point_parameters(structure, settings, attempt, match)
    return _build_result(_run_maker(structure, parameters, attempt), parameters, attempt)


def relax_atoms(
    structure: Structure,
    settings: GpawSettings,
    attempt: CalculationAttempt,
    match: SinglePoint | None,
    request: RelaxationRequest,
) -> RelaxationOutcome:
    """Run one attempt at relaxing a slab or molecule, with the settings of its single point."""
    parameters = _build_single_point_parameters(structure, settings, attempt, match)
    run_parameters = parameters | {
        # GPAW raises an error at a step that breaks the symmetry of the initial geometry.
        "symmetry": {"point_group": False},
        "convergence": _tighten_convergence(parameters.get("convergence", {}), request.fmax),
    }
    options = {
        "fmax": request.fmax,
        "steps": request.max_steps - 1,  # ASE does not count the first evaluation
        "is_free": request.is_free.tolist(),
        "hessian": build_initial_hessian(request.atoms).round(6).tolist(),
    }
    result = _run_maker(
        structure,
        run_parameters,
        attempt,
        relax_positions=options,
        d3_functional=request.d3_functional,
    )
    first = None
    if result["first_step"]:
        first = _build_result(result | result["first_step"], parameters, attempt)
    fractions = structure.lattice.get_fractional_coords(result["positions"])
    return RelaxationOutcome(_build_result(result, parameters, attempt), fractions, first)


def _tighten_convergence(convergence: dict[str, Any], fmax: float) -> dict[str, Any]:
    """Return SCF criteria under which noise in the forces does not mislead the optimizer."""
    limits = {"density": _MAX_DENSITY_CHANGE, "forces": _FORCE_CHANGE_FRACTION * fmax}
    return convergence | {
        name: min(limit, convergence.get(name, limit)) for name, limit in limits.items()
    }


def build_initial_hessian(atoms: Atoms) -> np.ndarray:
    """Build the model Hessian of all atoms in eV/Å², from which BFGS needs far fewer steps."""
    is_free = (atoms.get_tags() != FIXED).repeat(3)
    hessian = np.eye(3 * len(atoms))  # fixed atoms have no force, so any value serves
    hessian[np.ix_(is_free, is_free)] = compute_hessian_matrix(atoms)
    return hessian


def count_steps(job_directory: Path) -> int:
    """Count the finished steps of the relaxation in `job_directory`, which may be running."""
    return sum(path.read_text().count("BFGS:") for path in job_directory.glob("relax.log"))


def can_retry(failures: list[str]) -> bool:
    """Return whether the attempt with the cautious mixer has not run yet."""
    return len(failures) == 1


def _run_maker(
    structure: Structure, parameters: dict[str, Any], attempt: CalculationAttempt, **options: Any
) -> dict[str, Any]:
    """Run a `GpawMaker` with `options`, and return the content of its result.json."""
    maker = GpawMaker(
        calculator_kwargs=parameters,
        command=attempt.command.arguments,
        moments=attempt.moments,
        **options,
    )
    document = run_atomate2_job(maker.make(structure), attempt.directory)
    return json.loads(Path(document.dir_name, "result.json").read_text())


def _build_result(
    result: dict[str, Any], parameters: dict[str, Any], attempt: CalculationAttempt
) -> SinglePoint:
    field_names = ("energy", "potentials", "forces", "moments", "memory_mb")
    return SinglePoint(
        code="gpaw",
        molecule=attempt.system.shape == "molecule",
        used=filter_physical_keywords(parameters),
        **{name: result[name] for name in field_names},
    )


def _build_single_point_parameters(
    structure: Structure,
    settings: GpawSettings,
    attempt: CalculationAttempt,
    match: SinglePoint | None,
) -> dict[str, Any]:
    molecule = attempt.system.shape == "molecule"
    overrides: dict[str, Any] = settings.single_point_parameters
    if molecule:
        overrides = overrides | {
            "kpts": [1, 1, 1],
            "occupations": {"name": "fermi-dirac", "width": 0.01},
        }
    else:
        mesh = get_slab_kpoint_mesh(structure.lattice.matrix, settings.kpoint_length)
        overrides = {"kpts": mesh, "mixer": _SLAB_MIXER} | overrides
    if match:
        overrides |= match.get_shared_settings(molecule)
    return _build_parameters(settings.cutoff, overrides, attempt)


def _build_parameters(
    cutoff: float, overrides: dict[str, Any], attempt: CalculationAttempt
) -> dict[str, Any]:
    parameters: dict[str, Any] = {
        "mode": {"name": "pw", "ecut": float(cutoff)},
        "xc": "RPBE",
        "spinpol": False,
        "occupations": {"name": "methfessel-paxton", "order": 1, "width": 0.2},  # OC20's
        "maxiter": _MAX_SCF_STEPS,
    } | overrides
    if attempt.failures:
        parameters |= {
            "mixer": _CAUTIOUS_MIXER,
            "maxiter": 3 * (parameters["maxiter"] or _MAX_SCF_STEPS),
        }
    return {name: value for name, value in parameters.items() if value is not None}
