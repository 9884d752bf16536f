"""ASE's EMT without its Python loops over atoms, which take most of the time of a small study."""

import numpy as np
from ase.calculators.calculator import Calculator, all_changes
from ase.calculators.emt import EMT, beta

from aedflow.structures.neighbors import build_neighbor_list


class VectorizedEMT(EMT):
    """Equal to `EMT` up to rounding, and independent of the previously evaluated structure."""

    def check_state(self, atoms, tol=None):
        """List what has changed. ASE's comparison would take as long as the calculation."""
        names = ["numbers", "positions", "cell", "pbc"]
        if self.atoms is None:
            return names
        return [
            name
            for name in names
            if not np.array_equal(getattr(atoms, name), getattr(self.atoms, name))
        ]

    def calculate(self, atoms=None, properties=None, system_changes=all_changes):
        Calculator.calculate(self, atoms, properties, system_changes)
        if "numbers" in system_changes:
            self.initialize(self.atoms)
        atom_count = len(self.atoms)
        parameters = {name: values[self.ia2iz] for name, values in self.par.items()}
        eta2, kappa = parameters["eta2"], parameters["kappa"]

        first, second, vectors = build_neighbor_list(self.atoms, self.rc_list)
        distances = np.linalg.norm(vectors, axis=1)
        weights, weight_log_slopes = self._calc_theta(distances)
        densities = self._calc_dsigma1(first, second, distances, weights)[0]
        pair_energies = self._calc_dsigma2(first, second, distances, weights)[0]
        pair_energies *= parameters["neghalfv0overgamma2"][first]
        embedding_energy, embedding_slopes = _compute_embedding(
            np.bincount(first, densities, atom_count), parameters
        )
        energy = embedding_energy + pair_energies.sum() - parameters["E0"].sum()

        slopes = embedding_slopes[first] * densities * (weight_log_slopes - eta2[second])
        slopes += pair_energies * (weight_log_slopes - kappa[second] / beta)
        pair_forces = (slopes / distances)[:, None] * vectors
        forces = np.zeros((atom_count, 3))
        np.add.at(forces, first, pair_forces)
        np.subtract.at(forces, second, pair_forces)
        self.results = {"energy": energy, "free_energy": energy, "forces": forces}
        if self.atoms.cell.rank == 3:
            stress = vectors.T @ pair_forces / self.atoms.get_volume()
            self.results["stress"] = stress.flat[[0, 4, 8, 5, 2, 1]]


def _compute_embedding(densities, parameters):
    """Return the total embedding energy, and its derivative by each atom's density."""
    has_neighbors = densities > 0
    densities = np.where(has_neighbors, densities, 1)
    decay_rates = beta * parameters["eta2"]
    expansions = -np.log(densities * parameters["inv12gamma1"]) / decay_rates
    exponents = parameters["lambda"] * expansions
    cohesion = parameters["E0"] * np.exp(-exponents)
    repulsion = 6 * parameters["V0"] * np.exp(-parameters["kappa"] * expansions)
    energies = cohesion * (1 + exponents) + repulsion
    slopes = cohesion * parameters["lambda"] * exponents + parameters["kappa"] * repulsion
    return energies[has_neighbors].sum(), slopes / (decay_rates * densities)
