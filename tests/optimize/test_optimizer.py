"""The optimizer finds the same minima as ASE's BFGS, in no more force calls."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import fcc111, molecule
from ase.calculators.emt import EMT
from ase.cluster import Icosahedron
from ase.constraints import FixAtoms
from ase.neighborlist import neighbor_list
from ase.optimize import BFGS
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from support.crystals import prepare_slab
from support.models import get_relaxer

from aedflow.optimize.batch import run_batched
from aedflow.optimize.hessian_terms import NO_ATOM_INDEX, build_hessian_terms
from aedflow.optimize.model_hessian import (
    apply_curvilinear_step,
    build_model_hessian,
    compute_local_coordinates,
)
from aedflow.optimize.optimizer import TrustRegionOptimizer
from aedflow.optimize.relaxation import relax_structure
from aedflow.optimize.surrogate_surface import build_surrogate, predict_derivatives
from aedflow.potentials.base import Prediction
from aedflow.structures.adsorbate.molecule import resolve_adsorbate
from aedflow.structures.tags import build_tagged_atoms


@pytest.fixture(scope="module")
def emt():
    return get_relaxer("emt").potential


def relax(atoms, potential, fmax=0.01):
    [(_, result)] = run_batched([(0, relax_structure(atoms, fmax, 300))], potential)
    assert result.max_force < fmax
    return result


def build_adslab(adsorbate, metal="Cu"):
    slab = prepare_slab(fcc111(metal, (2, 2, 3), vacuum=6), 12)
    adslab = slab + adsorbate
    adslab.positions[len(slab) :] += slab.positions[-1] + [1.2, 0.9, 1.5]
    return build_tagged_atoms(
        adslab.numbers, adslab.positions, slab.cell, [*slab.get_tags(), *[2] * len(adsorbate)]
    )


def build_rattled_slab():
    slab = prepare_slab(fcc111("Al", (1, 2, 4), vacuum=6), 12)
    slab.rattle(0.1, seed=1)
    return slab


def build_cluster(fixed_count, **cell_options):
    atoms = Icosahedron("Cu", 2)
    atoms += Atoms("H", [1.45 * atoms.positions[[1, 2, 9]].mean(axis=0)])
    tags = [0] * fixed_count + [1] * (13 - fixed_count) + [2]
    return Atoms(
        atoms.numbers,
        atoms.positions,
        tags=tags,
        constraint=FixAtoms(range(fixed_count)),
        **cell_options,
    )


def build_gas(name):
    atoms = molecule(name, vacuum=6, pbc=True)
    atoms.set_tags(2)
    atoms.positions -= 6  # across the corner of its box
    atoms.wrap()
    return atoms


STRUCTURES = {
    "O on a slab": build_adslab(Atoms("O")),
    "H on a soft metal": build_adslab(Atoms("H"), "Al"),
    "a slab one atom wide": build_rattled_slab(),
    "a free cluster with no cell": build_cluster(0),
    "a cluster in a box": build_cluster(1, cell=[20] * 3),
    "H on a fixed cluster": build_cluster(13, cell=[20] * 3, pbc=True),
    "N2": build_gas("N2"),
    "H2": build_gas("H2"),
}


@pytest.mark.parametrize("name", STRUCTURES)
def test_minimum_matches_ase_bfgs_in_no_more_force_calls(emt, name):
    atoms = STRUCTURES[name].copy()

    result = relax(atoms, emt, fmax=0.003)

    atoms.calc = EMT()
    optimizer = BFGS(atoms, logfile=None)
    optimizer.run(0.003)
    assert result.energy == pytest.approx(atoms.get_potential_energy(), abs=2e-4)
    assert result.force_calls <= optimizer.nsteps + 3


def test_fully_fixed_structure_takes_one_force_call(emt):
    assert relax(Atoms("Cu2", [(0, 0, 0), (0, 0, 2)]), emt).force_calls == 1


def test_result_is_invariant_to_periodic_image(emt):
    atoms = build_adslab(resolve_adsorbate("OH").atoms)
    moved = atoms.copy()
    moved.positions[-1] += 3 * atoms.cell[0]

    original, shifted = relax(atoms, emt), relax(moved, emt)

    assert shifted.force_calls == original.force_calls
    assert shifted.energy == pytest.approx(original.energy, abs=1e-6)


@pytest.mark.parametrize("noise", [1e-4, 1e-2], ids=["float32", "forces predicted directly"])
def test_optimizer_converges_with_noisy_energies(emt, noise):
    rng = np.random.default_rng(0)

    class NoisyPotential:
        batch_atoms = 1

        def evaluate(self, structures):
            [exact] = emt.evaluate(structures)
            return [Prediction(exact.energy + rng.normal(0, noise), exact.forces)]

    assert relax(STRUCTURES["O on a slab"], NoisyPotential()).force_calls < 60


def test_jacobian_matches_finite_differences():
    atoms = build_adslab(resolve_adsorbate("OCHO").atoms)
    model = build_model_hessian(atoms)
    assert (
        build_hessian_terms(atoms).atom_indices[:, 3] != NO_ATOM_INDEX
    ).sum() == 1  # the planar carbon
    rng = np.random.default_rng(0)
    x = model.origin + rng.normal(0, 0.05, len(model.origin))
    displacement = rng.normal(0, 1e-6, len(x))
    term_displacements = displacement[model.coordinate_offsets.clip(0)[..., None] + np.arange(3)]
    term_displacements[model.coordinate_offsets < 0] = 0

    predicted = (compute_local_coordinates(model, x).jacobian * term_displacements).sum(axis=(1, 2))

    finite_difference = (
        compute_local_coordinates(model, x + displacement / 2).values
        - compute_local_coordinates(model, x - displacement / 2).values
    )
    assert_allclose(finite_difference, predicted, atol=1e-11)


def test_curvilinear_step_preserves_bond_length():
    model = build_model_hessian(Atoms("OH", [(0, 0, 0), (0, 0, 1)], tags=[2, 2]))

    coordinates = compute_local_coordinates(model, model.origin)
    step = np.array([0, 0, 0, 0.6, 0, 0])

    first, second = apply_curvilinear_step(model, coordinates, step).reshape(2, 3)

    assert np.linalg.norm(second - first) == pytest.approx(1, abs=1e-3)
    assert (second - first)[0] > 0.5


def test_surrogate_finds_minimum_despite_wrong_model_hessian():
    hessian, expected_minimum = np.array([[2.0, 0.5], [0.5, 0.3]]), np.array([0.01, -0.02])
    points = np.array([[0.02, 0.01], [-0.01, -0.02], [0.0, 0.0]])
    gradients = (points - expected_minimum) @ hessian
    energies = ((points - expected_minimum) * gradients).sum(axis=1) / 2

    surrogate = build_surrogate(points, energies, gradients, 2, 0.8 * np.eye(2))
    minimum = minimize(lambda x: predict_derivatives(surrogate, x)[:2], np.zeros(2), jac=True)

    assert_allclose(minimum.x, expected_minimum, atol=0.002)
    assert -minimum.fun == pytest.approx(energies[2], rel=0.1)


def test_decoupled_surrogate_matches_full_covariance_matrix():
    rng = np.random.default_rng(0)
    points, gradients, energies = np.zeros((3, 5)), rng.normal(size=(3, 5)), rng.normal(size=3)
    points[:2, :2] = rng.normal(size=(2, 2))
    rotation = np.linalg.qr(rng.normal(size=(5, 5)))[0]  # leaves no dimension without a point
    position = rng.normal(size=5)

    decoupled = build_surrogate(points, energies, gradients, 2, np.eye(5))
    full = build_surrogate(points @ rotation, energies, gradients @ rotation, 2, np.eye(5))

    energy, gradient, _ = predict_derivatives(decoupled, position)
    expected_energy, expected_gradient, _ = predict_derivatives(full, position @ rotation)
    assert energy == pytest.approx(expected_energy, rel=1e-8)
    assert_allclose(gradient @ rotation, expected_gradient, rtol=1e-8)


@pytest.mark.parametrize("name", ["a slab one atom wide", "a free cluster with no cell"])
def test_slab_terms_join_same_neighbors_as_ase(name):
    atoms = STRUCTURES[name][:13]
    if atoms.pbc.any():
        atoms.cell[1] += 2 * atoms.cell[0]  # the same lattice, in a skewed cell
    first, second, lengths = neighbor_list("ijd", atoms, 5.0)
    spacing = np.array([lengths[first == index].min() for index in range(len(atoms))])
    is_free = atoms.get_tags() != 0
    is_expected = (first < second) & (is_free[first] | is_free[second])
    is_expected &= lengths < (spacing[first] + spacing[second]) / 2 + 1.2

    terms = build_hessian_terms(atoms)

    ends = atoms.positions[terms.atom_indices[:, :2]] + terms.shifts[:, :2]
    actual_lengths = np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1)
    assert_allclose(np.sort(actual_lengths), np.sort(lengths[is_expected]))


@pytest.mark.parametrize("force", [1e200, np.inf, np.nan])
def test_step_without_finite_result_raises_and_keeps_positions(force):
    atoms = STRUCTURES["O on a slab"].copy()

    with pytest.raises(np.linalg.LinAlgError):
        TrustRegionOptimizer(atoms).apply_step(0.0, np.full((len(atoms), 3), force))

    assert atoms == STRUCTURES["O on a slab"]


def test_step_rejects_forces_of_wrong_shape():
    with pytest.raises(ValueError, match=r"forces have shape \(1, 3\), expected \(2, 3\)"):
        TrustRegionOptimizer(STRUCTURES["N2"].copy()).apply_step(0.0, np.ones((1, 3)))
