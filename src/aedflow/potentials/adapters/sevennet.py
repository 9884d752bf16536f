"""Adapt SevenNet's batched torch model, for cases that the fused kernels do not support."""

import numpy as np
import sevenn._keys as keys
import torch
from ase import Atoms
from sevenn.atom_graph_data import AtomGraphData
from sevenn.util import load_checkpoint
from torch_geometric.data import Batch
from typing_extensions import override

from aedflow.potentials.base import InputCheckingPotential, Prediction
from aedflow.potentials.devices import convert_memory_errors
from aedflow.potentials.registry.model_card import ModelCard
from aedflow.structures.neighbors import build_neighbor_list

VOIGT_ORDER = [0, 1, 2, 4, 5, 3]  # SevenNet's is xx, yy, zz, xy, yz, zx


class SevenNetPotential(InputCheckingPotential):
    """A potential that evaluates batches with the SevenNet library."""

    def __init__(self, card: ModelCard, task: str | None, device: str, threads: int) -> None:
        super().__init__(card.elements)
        torch.set_num_threads(threads)
        self.model = load_checkpoint(str(card.path)).build_model().to(device).eval()
        self.model.requires_grad_(False)
        self.model.set_is_batch_data(True)
        self._task, self._device = task, device

    def _build_graph(self, atoms: Atoms) -> AtomGraphData:
        receivers, senders, vectors = build_neighbor_list(atoms, self.model.cutoff)
        graph = AtomGraphData.from_numpy_dict(
            {
                keys.NODE_FEATURE: atoms.numbers,
                keys.ATOMIC_NUMBERS: atoms.numbers,
                keys.POS: atoms.positions,
                keys.EDGE_IDX: np.array([receivers, senders], dtype=np.int64),
                keys.EDGE_VEC: vectors,
                keys.CELL_VOLUME: np.array(atoms.cell.volume),
                keys.NUM_ATOMS: np.array(len(atoms)),
            }
        )
        if self._task:
            graph[keys.DATA_MODALITY] = self._task
        return graph

    def _run_model(self, structures: list[Atoms]) -> list[np.ndarray]:
        batch = Batch.from_data_list([self._build_graph(atoms) for atoms in structures])
        output = self.model(batch.to(self._device))
        output_keys = (keys.ATOMIC_ENERGY, keys.PRED_FORCE, keys.PRED_STRESS)
        return [output[key].detach().cpu().numpy().astype(float) for key in output_keys]

    @override
    def _predict(self, structures: list[Atoms], stress: bool) -> list[Prediction]:
        with convert_memory_errors():
            energies, forces, stresses = self._run_model(structures)
        split_indices = np.cumsum([len(atoms) for atoms in structures])[:-1]
        return [
            Prediction(
                float(atomic_energies.sum()),
                structure_forces,
                -virial[VOIGT_ORDER] if stress else None,
            )
            for atomic_energies, structure_forces, virial in zip(
                np.split(energies, split_indices),
                np.split(forces, split_indices),
                stresses,
                strict=True,
            )
        ]
