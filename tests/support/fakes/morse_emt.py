"""EMT plus a weak Morse potential: a cheap second model, with other minima than EMT's."""

import numpy as np

from aedflow.structures.neighbors import build_neighbor_list
from support.vectorized_emt import VectorizedEMT

MODEL_SETTINGS = {
    "calculator": "support.fakes.morse_emt:MorseEMT",
    "energy": "total",
    "hubbard_u": False,
}
DEPTH = 0.04  # eV
DISTANCE = 2.3  # Å
DECAY = 1.5  # 1/Å
CUTOFF = 6.5  # Å, where a pair's energy is 0.1 meV


class MorseEMT(VectorizedEMT):
    def calculate(self, atoms=None, *arguments, **options):
        super().calculate(atoms, *arguments, **options)
        first, _, vectors = build_neighbor_list(self.atoms, CUTOFF)
        distances = np.linalg.norm(vectors, axis=1)
        decays = np.exp(-DECAY * (distances - DISTANCE))
        energy = DEPTH * (decays**2 - 2 * decays).sum() / 2
        slopes = 2 * DEPTH * DECAY * (decays - decays**2)
        forces = self.results["forces"].copy()
        np.add.at(forces, first, (slopes / distances)[:, None] * vectors)
        energy += self.results["energy"]
        self.results |= {"energy": energy, "free_energy": energy, "forces": forces}
