"""Result and error types of DFT calculations."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from aedflow.dft.settings import DftCode

# A molecule has a wide gap and no dispersion, so these need not be those of the slabs.
SLAB_ONLY_SETTINGS = {
    "kpts",
    "occupations",
    "KPOINTS",
    "ISMEAR",
    "SIGMA",
    "IDIPOL",
    "LDIPOL",
    "DIPOL",
    "ELECTRONIC_TEMPERATURE",
}
_SPIN_SETTINGS = {"ISPIN", "spinpol"}
UNCONVERGED_SCF = "Unconverged SCF"  # in the message of a failure whose SCF ran out of steps
UNCONVERGED_IONS = "Unconverged ions"  # the same for a relaxation


class DftError(RuntimeError):
    """A calculation failed or did not converge. The message names the retained run directory."""


class ConvergenceError(DftError):
    """The program ran, but did not converge to a usable result."""


class StepLimitError(ConvergenceError):
    """A relaxation used up its steps. A run with a higher limit can continue it."""


class SinglePoint(BaseModel):
    """A converged total energy and how it was obtained."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    code: DftCode | Literal["cp2k", "model"]
    energy: float
    """eV, extrapolated to zero smearing."""

    molecule: bool = False
    used: dict[str, JsonValue]
    """The final settings that the energy depends on, under the code's names."""

    potentials: dict[str, str] = Field(default_factory=dict)
    """The PAW dataset of each element."""

    corrections: list[str] = Field(default_factory=list)
    """The errors that were corrected during the run."""

    forces: list[tuple[float, float, float]] | None = None
    """eV/Å, in the input atom order. None for CP2K and in results of format 1."""

    moments: list[float] | None = None
    """μB, in the input atom order. None without spin and in results of format 1."""

    memory_mb: float | None = None
    """The peak memory of one rank, as the program reports it."""

    def get_shared_settings(self, molecule: bool) -> dict[str, Any]:
        """Return the settings that a slab or `molecule` must share for a valid difference."""
        exempt = SLAB_ONLY_SETTINGS if molecule or self.molecule else set()
        exempt = exempt | {"MAGMOM"}  # only the initial guess; `moments` holds the result
        return {name: value for name, value in self.used.items() if name not in exempt}

    def with_spin_of(self, molecule: "SinglePoint") -> "SinglePoint":
        """Return a copy with the spin setting of `molecule`, whose closed shell is unaffected."""
        spin = {name: molecule.used[name] for name in _SPIN_SETTINGS & molecule.used.keys()}
        other_settings = {
            name: value for name, value in self.used.items() if name not in _SPIN_SETTINGS
        }
        return self.model_copy(update={"used": other_settings | spin})


class Relaxation(SinglePoint):
    """The converged last step of the relaxation of a slab or molecule."""

    positions: list[tuple[float, float, float]]
    """Å, in the input atom order and continuous with the input positions."""

    step_count: int
    """Force evaluations, including the first and those of jobs that were killed."""

    includes_single_point: bool = True
    """Whether the first step was the single point of the input, which otherwise runs separately."""


def find_settings_mismatch(first: SinglePoint, second: SinglePoint) -> str | None:
    """Return the reason why two energies cannot be subtracted, or None if they can."""
    if first.code != second.code:
        return f"one energy is from {first.code} and the other from {second.code}"
    first_settings = first.get_shared_settings(second.molecule)
    second_settings = second.get_shared_settings(first.molecule)
    for element in first.potentials.keys() & second.potentials.keys():
        first_settings[f"potential of {element}"] = first.potentials[element]
        second_settings[f"potential of {element}"] = second.potentials[element]
    differences = [
        f"{name} {first_settings.get(name, 'unset')} against {second_settings.get(name, 'unset')}"
        for name in sorted(first_settings.keys() | second_settings.keys())
        if first_settings.get(name) != second_settings.get(name)
    ]
    return f"the settings differ: {', '.join(differences)}" if differences else None
