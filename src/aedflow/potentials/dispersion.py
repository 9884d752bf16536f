"""Decide from the `model` settings whether a study has dispersion, and with which parameters."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

# From either size, D3 reaches 1 eV of an adsorption energy on metals (see docs/how-to/models.md).
MIN_LARGE_ATOM_COUNT = 6
MIN_LARGE_HEAVY_ATOM_COUNT = 4

_OTHER_DISPERSION_PATTERN = re.compile(
    r"[-+ ](d[24]?|ts|xdm|ddsc)\b|vdw|vv10|mbd|-v\b", re.IGNORECASE
)


@dataclass(frozen=True)
class D3Parameters:
    """The name of a published parameter set of the `dftd3` library."""

    method: str
    damping: Literal["zero", "rational"] = "zero"

    @property
    def suffix(self) -> str:
        """The suffix of the functional's name, as in RPBE-D3."""
        return "-D3" if self.damping == "zero" else "-D3(BJ)"


# Zero damping is OC25's (IVDW = 11 in VASP). SCAN and r2SCAN use their Becke-Johnson sets.
D3_PARAMETERS = {
    "RPBE": D3Parameters("rpbe"),
    "PBE": D3Parameters("pbe"),
    "PBE+U": D3Parameters("pbe"),
    "revPBE": D3Parameters("revpbe"),
    "PBEsol": D3Parameters("pbesol"),
    "SCAN": D3Parameters("scan", "rational"),
    "r2SCAN": D3Parameters("r2scan", "rational"),
}


def find_d3_parameters(functional: str) -> D3Parameters | None:
    """Return the parameters of `functional`, in any letter case, or None if it has none."""
    if functional == "EMT":  # has no functional, and only tests the workflow
        return D3_PARAMETERS["PBE"]
    by_name = {name.lower(): parameters for name, parameters in D3_PARAMETERS.items()}
    return by_name.get(functional.strip().lower())


def has_d3(theory: str) -> bool:
    """Return whether a level of theory, such as "RPBE-D3", includes D3."""
    return "d3" in theory.lower()


def has_dispersion(theory: str) -> bool:
    """Return whether a level of theory includes D3 or another dispersion term, as BEEF-vdW does."""
    return has_d3(theory) or bool(_OTHER_DISPERSION_PATTERN.search(theory))


def is_large_adsorbate(symbols: Sequence[str]) -> bool:
    """Return whether an adsorbate of these atoms requires an explicit `model.dispersion`."""
    heavy_atom_count = sum(symbol != "H" for symbol in symbols)
    return len(symbols) >= MIN_LARGE_ATOM_COUNT or heavy_atom_count >= MIN_LARGE_HEAVY_ATOM_COUNT


def validate_dispersion(dispersion: str | None, theory: str) -> list[str]:
    """List the conflicts of `model.dispersion` with the `theory` that the model learned."""
    if dispersion == "none" and has_dispersion(theory):
        return [
            f"dispersion='none' is impossible: the model learned {theory}, whose dispersion cannot "
            "be removed. Remove `dispersion`, or choose a model or task without it, such as oc20"
        ]
    if dispersion != "d3" or has_d3(theory) or find_d3_parameters(theory):
        return []
    if has_dispersion(theory):
        return [
            f"dispersion='d3' would count dispersion twice: the model learned {theory}, which "
            "includes it. Remove `dispersion`"
        ]
    return [
        f"dispersion='d3' requires the functional that the model learned, but theory is "
        f"{theory!r}. D3 parameters are available for {', '.join(D3_PARAMETERS)}; for your own "
        "model, set `theory` to its functional"
    ]


def describe_dispersion(model: Mapping[str, Any]) -> str:
    """Write the methods' sentence on dispersion, from a `ModelCard.description`."""
    theory = model["theory"]
    if model.get("d3") == "added":
        damping = "Becke–Johnson" if theory.endswith("(BJ)") else "zero"
        return (
            f"Grimme's D3 dispersion correction (two-body, {damping} damping; the dftd3 library) "
            "was added to all energies and forces of the potential."
        )
    if has_dispersion(theory):
        return f"Dispersion was included as the potential learned it ({theory}), and not added."
    return "No dispersion correction was added to the potential."
