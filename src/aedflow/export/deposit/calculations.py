"""Collect the structures and total energies from which each adsorption energy follows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from aedflow.api.study import Study
from aedflow.dft.settings import FUNCTIONAL_KEYS
from aedflow.errors import InputError
from aedflow.optimize.runner import Relaxer, copy_with_positions
from aedflow.optimize.settings import RelaxSettings
from aedflow.potentials.loader import load_potential
from aedflow.potentials.registry.weights import resolve_model_card
from aedflow.potentials.settings import ModelSettings
from aedflow.simulation.gas_references import build_gas_molecule, relax_gas_molecules
from aedflow.structures.gas_stoichiometry import (
    compute_gas_reference_energy,
    get_gas_stoichiometry,
)

GAS_ENERGY_TOLERANCE = 0.005  # eV, between the study's gases and those that are relaxed again


@dataclass(frozen=True)
class Calculation:
    """One adsorption energy at one level of theory. Each structure has its total energy."""

    row: dict[Any, Any]  # of the configurations table
    code: str
    functional: str
    is_refined: bool
    adslab: Atoms
    slab: Atoms
    gases: dict[str, Atoms]


def iter_calculations(study: Study, rows: pd.DataFrame) -> Iterator[Calculation]:
    """Yield the model's calculation of each of `rows`, then its DFT relaxation if it has one."""
    model = study.provenance["model"]
    model_gases = _compute_model_gases(study, _list_gas_names(study, rows))
    for row in rows.to_dict("records"):
        adsorption, start = study.store.find_adsorption(row)
        adslab, slab = adsorption.get_structure(start), adsorption.slab
        symbols = list(adslab.symbols[len(slab) :])
        gases = {name: model_gases[name] for name in get_gas_stoichiometry(symbols)}
        _require_gas_energy(study, symbols, gases, adsorption.gas_energy)
        reference_energy = adsorption.slab_energy + adsorption.gas_energy
        yield Calculation(
            row,
            model["name"],
            model["theory"],
            False,
            attach_energy(adslab, reference_energy + adsorption.configurations[start].energy),
            attach_energy(slab, adsorption.slab_energy),
            gases,
        )
        if record := study.store.read_relaxation(row):
            yield Calculation(
                row,
                *_get_validation_method(study.provenance),
                True,
                _restore_structure(adslab, record["positions"], record["total_energy"]),
                _restore_structure(slab, record["slab_positions"], record["slab_energy"]),
                {
                    name: _restore_structure(build_gas_molecule(name), **gas)
                    for name, gas in record["gases"].items()
                },
            )


def attach_energy(atoms: Atoms, energy: float) -> Atoms:
    """Return a copy of `atoms` whose potential energy is `energy`, in eV."""
    atoms = atoms.copy()
    atoms.calc = SinglePointCalculator(atoms, energy=energy)
    return atoms


def _restore_structure(atoms: Atoms, positions: list[list[float]], energy: float) -> Atoms:
    return attach_energy(copy_with_positions(atoms, np.array(positions)), energy)


def _list_gas_names(study: Study, rows: pd.DataFrame) -> list[str]:
    names: set[str] = set()
    for row in rows.drop_duplicates("adsorbate").to_dict("records"):
        adsorption, start = study.store.find_adsorption(row)
        symbols = adsorption.get_structure(start).symbols[len(adsorption.slab) :]
        names.update(get_gas_stoichiometry(list(symbols)))
    return sorted(names)


def _compute_model_gases(study: Study, names: list[str]) -> dict[str, Atoms]:
    """Compute the gases again, since a study stores only their sum for each adsorbate."""
    stored = study.provenance["settings"]
    settings = ModelSettings.model_validate(stored["model"] | {"device": "auto"})
    if settings.path:
        settings = settings.model_copy(update={"path": study.directory / settings.path})
    card = resolve_model_card(settings)
    if references := card.atom_references:
        molecules = {name: build_gas_molecule(name) for name in names}
        return {
            name: attach_energy(atoms, sum(references[symbol] for symbol in atoms.symbols))
            for name, atoms in molecules.items()
        }
    relaxer = Relaxer(load_potential(card), RelaxSettings.model_validate(stored["relax"]))
    return {
        name: attach_energy(*result) for name, result in relax_gas_molecules(names, relaxer).items()
    }


def _require_gas_energy(
    study: Study, symbols: list[str], gases: dict[str, Atoms], expected: float
) -> None:
    energies = {name: atoms.get_potential_energy() for name, atoms in gases.items()}
    difference = compute_gas_reference_energy(symbols, energies) - expected
    if abs(difference) > GAS_ENERGY_TOLERANCE:
        raise InputError(
            f"{study.results}: the energy of {', '.join(gases)} differs by {difference:.3f} eV "
            f"from the study's, so {study.provenance['model']['name']} is no longer the model "
            "that it ran with"
        )


def _get_validation_method(provenance: dict[str, Any]) -> tuple[str, str]:
    """Return the code and the functional of the study's DFT, or of the model in its place."""
    if model := provenance.get("validation_model"):
        return model["name"], model["theory"]
    code = provenance["settings"]["validation"]["code"]
    suffix = "-D3" if provenance["model"].get("d3") else ""
    return code.upper(), format_dft_functional(
        provenance["settings"], code, "single_point"
    ) + suffix


def format_dft_functional(settings: dict[str, Any], code: str, kind: str) -> str:
    """Name the functional of the DFT calculations of `kind`, as in RPBE, PBE or GGA-PE."""
    overrides = settings[code][f"{kind}_incar" if code == "vasp" else f"{kind}_parameters"]
    functional = "-".join(f"{key}-{overrides[key]}" for key in FUNCTIONAL_KEYS if key in overrides)
    return functional.removeprefix("xc-") or "RPBE"
