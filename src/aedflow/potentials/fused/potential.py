"""Load the fused potential, which is exported once per model and task and verified in each job."""

import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, covalent_radii
from typing_extensions import override

from aedflow.errors import InputError
from aedflow.io.atomic_files import FORMAT_VERSION, compute_cache_key, write_atomically
from aedflow.potentials.base import InputCheckingPotential, Prediction
from aedflow.potentials.fused.architecture import Architecture
from aedflow.potentials.fused.compiler import compute_source_hash
from aedflow.potentials.fused.cpu.network import Network
from aedflow.potentials.registry.cache import get_cache_directory, lock_cache_entry
from aedflow.potentials.registry.model_card import ModelCard

logger = logging.getLogger(__name__)


class FusedPotential(InputCheckingPotential):
    """A CPU potential that evaluates structures separately, so results are batch-independent."""

    def __init__(self, card: ModelCard, network: Network, threads: int) -> None:
        super().__init__(card.elements)
        self._network = network
        self._pool = ThreadPoolExecutor(threads) if threads > 1 else None
        self.batch_atoms = 1000 * threads

    @override
    def _predict(self, structures: list[Atoms], stress: bool) -> list[Prediction]:
        map_function = self._pool.map if self._pool else map
        return list(map_function(lambda atoms: self._network.predict(atoms, stress), structures))


def load_fused_potential(
    card: ModelCard, task: str | None, device: str, threads: int
) -> InputCheckingPotential | None:
    """Load the fused potential; None if unsupported, or if it fails its check on this node."""
    arrays = load_exported_model(card, task)
    try:
        if "unsupported" in arrays:
            raise NotImplementedError(arrays["unsupported"])
        architecture = Architecture.model_validate_json(arrays["architecture"].item())
        potential: InputCheckingPotential
        if device == "cuda":
            from aedflow.potentials.fused.gpu.potential import GpuPotential

            potential = GpuPotential(card, architecture, arrays, device)
        else:
            potential = FusedPotential(card, Network(architecture, arrays), threads)
        [prediction] = potential.evaluate([_build_test_structure(card)])
        if not prediction.is_close_to(Prediction(float(arrays["energy"]), arrays["forces"])):
            raise ArithmeticError("the fused kernels do not reproduce its predictions")
    except InputError:
        raise
    except Exception as error:  # Triton needs a C compiler and a recent GPU, which a node may lack
        logger.warning("%s runs through SevenNet's own, slower code: %s", card.name, error)
        return None
    return potential


def load_exported_model(card: ModelCard, task: str | None) -> dict[str, np.ndarray]:
    """Load the cached export of a model, creating it if necessary.

    It contains the architecture, the weights, and SevenNet's energy and forces of a test structure.
    """
    cache_key = compute_cache_key(card.sha256, task, compute_source_hash())
    path = get_cache_directory() / "models" / f"{cache_key}.npz"
    if not path.exists():
        with lock_cache_entry(path):
            if not path.exists():
                _write_export(card, task, path)
    with np.load(path) as archive:
        return dict(archive)


def _write_export(card: ModelCard, task: str | None, path: Path) -> None:
    from aedflow.potentials.adapters.sevennet import SevenNetPotential
    from aedflow.potentials.fused.export import UnsupportedArchitectureError, export_model

    logger.info("Exporting %s once; the result is cached in %s", card.name, path.parent)
    library_potential = SevenNetPotential(card, task, "cpu", threads=1)
    [expected] = library_potential.evaluate([_build_test_structure(card)])
    try:
        architecture, arrays = export_model(library_potential.model, task)
        arrays["architecture"] = np.array(architecture.model_dump_json().encode())
        arrays |= {"energy": np.array(expected.energy), "forces": expected.forces}
    except UnsupportedArchitectureError as reason:
        arrays = {"unsupported": np.array(str(reason))}
    with write_atomically(path) as temporary_path:
        np.savez(temporary_path, allow_pickle=False, format_version=FORMAT_VERSION, **arrays)


def _build_test_structure(card: ModelCard) -> Atoms:
    """Build eight atoms with no symmetry and distances from a bond length up to any cutoff."""
    preferred = [element for element in ("Cu", "Pt", "O", "H") if element in card.elements]
    numbers = np.resize([atomic_numbers[element] for element in preferred or card.elements], 8)
    spacing = 2 * covalent_radii[numbers].max()
    corners = np.indices((2, 2, 2)).reshape(3, -1).T
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, corners.shape)
    cell = np.diag([2, 2, 4]) * spacing
    return Atoms(numbers=numbers, positions=(corners + noise) * spacing, cell=cell, pbc=True)
