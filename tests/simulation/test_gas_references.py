"""Gas-phase reference energies of adsorbates."""

import pytest
from ase.calculators.emt import EMT
from ase.optimize import BFGS
from support.models import get_relaxer

from aedflow.errors import InputError
from aedflow.potentials.registry.catalog import OC20_REFERENCES
from aedflow.simulation.gas_references import build_gas_molecule, compute_reference_energies
from aedflow.structures.adsorbate.molecule import resolve_adsorbate
from aedflow.structures.gas_stoichiometry import format_adsorption_reaction


def get_symbols(name):
    return list(resolve_adsorbate(name).atoms.symbols)


@pytest.mark.parametrize(
    ("name", "energy", "equation"),
    [
        ("H", -3.477, "1/2 H2 + * → *H"),
        ("OH", -10.681, "H2O + * → *OH + 1/2 H2"),
        ("OCH3", -24.917, "CO + 3/2 H2 + * → *OCH3"),
        ("OCHO", -25.167, "CO + H2O + * → *OCHO + 1/2 H2"),
        ("NH2", -15.037, "1/2 N2 + H2 + * → *NH2"),
    ],
)
def test_oc20_references_give_expected_energies_and_reactions(name, energy, equation):
    energies = compute_reference_energies({name: get_symbols(name)}, None, OC20_REFERENCES)
    assert energies == pytest.approx({name: energy})
    assert format_adsorption_reaction(name, get_symbols(name)) == equation


@pytest.mark.parametrize("atom_references", [OC20_REFERENCES, None])
def test_element_without_reference_raises_input_error(atom_references):
    with pytest.raises(InputError, match="S has no gas reference"):
        compute_reference_energies({"SH": "SH"}, None, atom_references)


def test_model_without_atom_references_relaxes_gas_molecules():
    def relax_with_ase(name):
        gas = build_gas_molecule(name)
        gas.calc = EMT()
        BFGS(gas, logfile=None).run(0.001)
        return gas.get_potential_energy()

    relaxer = get_relaxer("emt")
    expected = relax_with_ase("CO") + relax_with_ase("N2") / 2 + relax_with_ase("H2") / 2
    energies = compute_reference_energies({"HNCO": "HNCO", "H": "H"}, relaxer, None)
    assert energies == pytest.approx({"HNCO": expected, "H": relax_with_ase("H2") / 2}, abs=1e-3)
