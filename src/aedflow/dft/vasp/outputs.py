"""Validate VASP task documents and read their results."""

import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from atomate2.utils.path import strip_hostname
from emmet.core.tasks import TaskDoc
from monty.os.path import zpath
from pymatgen.core import Structure
from pymatgen.io.vasp import Incar, Kpoints, Vasprun

from aedflow.dft.flows import RelaxationOutcome, RelaxationRequest
from aedflow.dft.results import ConvergenceError, DftError, SinglePoint
from aedflow.dft.settings import VASP_NUMERICAL_TAGS
from aedflow.dft.vasp.inputs import format_kpoint_mesh

_MAX_DISPLACEMENT = 1e-3  # Å
_ENERGY_TOLERANCE = 1e-5  # eV
_FORCE_TOLERANCE = 1e-3  # eV/Å
# Set for a relaxation, the last one by custodian. They do not change the energy of a geometry.
_RELAXATION_TAGS = ("EDIFFG", "ISIF", "SMASS")


def check_run(document: TaskDoc, tags: dict[str, Any]) -> None:
    """Raise `DftError` if the run is unconverged or not at the level of theory in `tags`."""
    if document.state != "successful" or not np.isfinite(document.output.energy):
        raise ConvergenceError("VASP did not converge")
    parameters = document.input.parameters
    for tag in ("GGA", "ISPIN"):
        if tag in tags and str(parameters.get(tag)).upper() != str(tags[tag]).upper():
            raise DftError(f"VASP's output shows {tag} = {parameters.get(tag)}, not {tags[tag]}")
    if str(tags.get("ISPIN")) == "2" and "magmom" not in document.structure.site_properties:
        raise DftError("VASP's output lacks the atoms' magnetic moments")


def check_geometry_unchanged(
    final: Structure, initial: Structure, is_free: np.ndarray | None = None
) -> None:
    """Raise `DftError` if the cell of `final`, or an atom that is not free, left `initial`."""
    if final.atomic_numbers != initial.atomic_numbers:
        raise DftError("VASP's output is for other atoms than it was given")
    shifts = final.frac_coords - initial.frac_coords
    displacements = np.linalg.norm((shifts - np.round(shifts)) @ initial.lattice.matrix, axis=1)
    if is_free is not None:
        displacements[is_free] = 0
    # By lengths and angles, since pymatgen inverts a left-handed cell for VASP.
    strain = np.abs(np.subtract(final.lattice.parameters, initial.lattice.parameters))
    if max(displacements.max(), strain.max()) > _MAX_DISPLACEMENT:
        calculation = "a single point" if is_free is None else "spite of the constraints"
        raise DftError(f"VASP's output shows that the atoms or the cell moved in {calculation}")


def read_single_point(
    document: TaskDoc, initial: Structure, tags: dict[str, Any], molecule: bool
) -> SinglePoint:
    """Validate `document` against the `initial` structure and `tags`, and return its result."""
    check_run(document, tags)
    step = document.calcs_reversed[0].output.ionic_steps[-1]
    check_geometry_unchanged(step.structure, initial)
    forces = transform_forces(initial, step.forces, step.structure)
    return _build_result(document, tags, molecule, forces)


def read_relaxation(
    document: TaskDoc,
    initial: Structure,
    static_tags: dict[str, Any],
    molecule: bool,
    request: RelaxationRequest,
) -> RelaxationOutcome:
    """Validate and read a relaxation. `static_tags` are those of the equivalent single point."""
    check_run(document, static_tags)
    run = _parse_vasprun(zpath(Path(strip_hostname(document.dir_name), "vasprun.xml")))
    first_step, last_step = run.ionic_steps[0], run.ionic_steps[-1]
    check_geometry_unchanged(last_step["structure"], initial, request.is_free)
    check_forces_converged(last_step["forces"], request.is_free, request.fmax)
    forces = transform_forces(initial, last_step["forces"], last_step["structure"])
    last = _build_result(document, static_tags, molecule, forces)
    used = {tag: value for tag, value in last.used.items() if tag not in _RELAXATION_TAGS}
    used |= {tag: static_tags[tag] for tag in _RELAXATION_TAGS if tag in static_tags}
    last = last.model_copy(update={"used": used})
    first = None
    is_first_scf_converged = len(first_step["electronic_steps"]) < run.parameters["NELM"]
    # A correction may restart VASP at a later geometry, and only the last step has moments.
    if is_first_scf_converged and not last.corrections and not last.moments:
        first_forces = transform_forces(initial, first_step["forces"], first_step["structure"])
        first = last.model_copy(
            update={"energy": get_step_energy(first_step), "forces": list(map(tuple, first_forces))}
        )
    return RelaxationOutcome(last, last_step["structure"].frac_coords, first)


def check_forces_converged(forces: Any, is_free: np.ndarray, fmax: float) -> None:
    """Raise `ConvergenceError` above `fmax`: pymatgen only checks that NSW was not reached."""
    max_force = np.linalg.norm(np.array(forces)[is_free], axis=1).max(initial=0.0)
    if max_force > fmax + _FORCE_TOLERANCE:
        raise ConvergenceError(f"VASP ended the relaxation at a force of {max_force:.3f} eV/Å")


def get_step_energy(step: dict[str, Any]) -> float:
    """Return an ionic step's energy at zero smearing, which VASP 5 mislabels in vasprun.xml."""
    last_scf_step = step["electronic_steps"][-1]
    return float(step["e_fr_energy"] + last_scf_step["e_0_energy"] - last_scf_step["e_fr_energy"])


def _parse_vasprun(path: Path | str) -> Vasprun:
    return Vasprun(path, parse_dos=False, parse_eigen=False, parse_potcar_file=False)


def _build_result(
    document: TaskDoc, tags: dict[str, Any], molecule: bool, forces: Any
) -> SinglePoint:
    titles = [spec.titel for spec in document.input.potcar_spec]
    return SinglePoint(
        code="vasp",
        energy=document.output.energy,
        molecule=molecule,
        used=_read_final_settings(Path(strip_hostname(document.dir_name)), tags),
        potentials={title.split()[1].split("_")[0]: title for title in titles},
        corrections=[
            str(error)
            for run in document.custodian
            for correction in run.corrections
            for error in correction["errors"]
        ],
        forces=forces,
        moments=document.structure.site_properties.get("magmom"),
        memory_mb=get_peak_memory_mb(document),
    )


def read_archived_forces(archive: Path, initial: Structure, energy: float) -> Any:
    """Read the forces of the run in `archive` with the final `energy`, or return None."""
    with tarfile.open(archive) as tar, TemporaryDirectory() as directory:
        for member in tar:
            extracted_path = Path(directory, Path(member.name).name)
            if extracted_path.name.startswith("vasprun.xml") and (
                stream := tar.extractfile(member)
            ):
                extracted_path.write_bytes(stream.read())
                run = _parse_vasprun(extracted_path)
                if abs(run.final_energy - energy) < _ENERGY_TOLERANCE:
                    step = run.ionic_steps[-1]
                    check_geometry_unchanged(step["structure"], initial)
                    return transform_forces(initial, step["forces"], step["structure"])
    return None


def get_peak_memory_mb(document: TaskDoc) -> float | None:
    """Return the peak memory per rank, or None if VASP did not report it."""
    memory_kb = document.calcs_reversed[0].output.run_stats.max_memory
    return memory_kb / 1024 if memory_kb else None


def transform_forces(initial: Structure, forces: Any, computed: Structure) -> Any:
    """Transform `forces` from `computed` to `initial`; pymatgen inverts a left-handed cell."""
    return (np.array(forces) @ computed.lattice.inv_matrix @ initial.lattice.matrix).tolist()


def _read_final_settings(directory: Path, tags: dict[str, Any]) -> dict[str, Any]:
    """Read the inputs after custodian's corrections; vasprun.xml has only some of the tags."""
    used = {
        # Keep per-element values as dicts: the expanded lists differ between slab and adslab.
        tag: tags[tag] if isinstance(tags.get(tag), dict) else value
        for tag, value in Incar.from_file(zpath(directory / "INCAR")).items()
        if tag not in VASP_NUMERICAL_TAGS
    }
    if "KPOINTS" in tags:
        kpoints = Kpoints.from_file(zpath(directory / "KPOINTS"))
        used["KPOINTS"] = format_kpoint_mesh(kpoints.style.name, [int(n) for n in kpoints.kpts[0]])
    return used
