"""Express adsorbates in terms of the gas references H2, H2O, CO and N2, as OC20 does."""

from collections import Counter
from collections.abc import Iterable, Mapping
from fractions import Fraction

from aedflow.errors import InputError

HALF = Fraction(1, 2)
ELEMENT_REFERENCES: dict[str, dict[str, Fraction | int]] = {
    "H": {"H2": HALF},
    "O": {"H2O": 1, "H2": -1},
    "C": {"CO": 1, "H2O": -1, "H2": 1},
    "N": {"N2": HALF},
}
# Positions in Å, near the RPBE bond lengths. DFT single points use them unchanged.
GAS_GEOMETRIES: dict[str, list[tuple[float, float, float]]] = {
    "H2": [(0, 0, 0), (0, 0, 0.747)],
    "H2O": [(0.767, 0, 0.598), (-0.767, 0, 0.598), (0, 0, 0)],
    "CO": [(0, 0, 0), (0, 0, 1.146)],
    "N2": [(0, 0, 0), (0, 0, 1.113)],
}
GAS_CELL = (12.0, 12.5, 13.0)  # Å


def get_gas_stoichiometry(symbols: Iterable[str]) -> dict[str, Fraction]:
    """Return the coefficient of each gas consumed to form `symbols` (negative if released)."""
    coefficients = dict.fromkeys(("CO", "N2", "H2O", "H2"), Fraction(0))
    for symbol, count in Counter(symbols).items():
        if symbol not in ELEMENT_REFERENCES:
            raise InputError(
                f"{symbol} has no gas reference; the supported elements are H, C, N and O"
            )
        for gas, coefficient in ELEMENT_REFERENCES[symbol].items():
            coefficients[gas] += count * coefficient
    return {gas: amount for gas, amount in coefficients.items() if amount}


def compute_gas_reference_energy(
    symbols: Iterable[str], gas_energies: Mapping[str, float]
) -> float:
    """Compute the reference energy of the atoms `symbols` from `gas_energies`, in eV."""
    return sum(
        float(coefficient) * gas_energies[gas]
        for gas, coefficient in get_gas_stoichiometry(symbols).items()
    )


def format_adsorption_reaction(name: str, symbols: Iterable[str]) -> str:
    """Format the reaction that defines the adsorption energy: "H2O + * → *OH + 1/2 H2"."""
    coefficients = get_gas_stoichiometry(symbols)

    def format_side(sign: int) -> list[str]:
        counts = {gas: sign * amount for gas, amount in coefficients.items() if sign * amount > 0}
        return [gas if count == 1 else f"{count} {gas}" for gas, count in counts.items()]

    return " + ".join([*format_side(1), "*"]) + " → " + " + ".join([f"*{name}", *format_side(-1)])
