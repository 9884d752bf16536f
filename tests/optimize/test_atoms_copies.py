"""The fast copies of `Atoms` leave the original unchanged."""

import pickle

from ase import Atoms
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms, FixCartesian

from aedflow.optimize.atoms_copies import build_force_request, copy_atoms
from aedflow.potentials.base import ONLY_FREE_FORCES_KEY


def build_dimer():
    constraints = [FixAtoms([0]), FixCartesian(1)]
    return Atoms("CuH", cell=[5, 6, 7], tags=[0, 2], constraint=constraints, info={"sites": [1]})


def test_copy_equals_ase_copy_and_shares_no_data():
    atoms = build_dimer()
    atoms.calc = EMT()
    expected = pickle.dumps(atoms.copy().todict())

    clone = copy_atoms(atoms)

    assert pickle.dumps(clone.todict()) == expected
    assert clone.calc is None
    clone.positions += 1
    clone.cell[0, 0], clone.pbc[0], clone.numbers[0] = 9, True, 1
    clone.info["sites"].append(2)
    for constraint in clone.constraints:
        constraint.index += 1
    assert pickle.dumps(atoms.copy().todict()) == expected
    assert atoms.calc is not None


def test_force_request_has_own_positions_and_info():
    atoms = build_dimer()

    request = build_force_request(atoms, atoms.positions + 1)
    request.positions += 1

    assert (request.positions == 2).all()
    assert request.info[ONLY_FREE_FORCES_KEY]
    assert atoms == build_dimer()
    assert atoms.info == {"sites": [1]}
