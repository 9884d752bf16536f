"""Replace a nearly unstable clean slab by the lower one to which a test adsorbate drives it.

Some adsorbates trigger such a reconstruction and others do not, so they would otherwise refer to
different slabs. The test adsorbate is fixed, so the slab does not depend on a study's adsorbates.
"""

import logging

import numpy as np
from ase import Atoms

from aedflow.optimize.atoms_copies import build_force_request
from aedflow.optimize.curvature import FINITE_DIFFERENCE_STEP
from aedflow.optimize.model_hessian import compute_hessian_matrix
from aedflow.optimize.runner import Relaxer, copy_with_positions
from aedflow.simulation.adsorption.low_states import LowStateLimits
from aedflow.simulation.adsorption.search import (
    NEW_SLAB_ENERGY_THRESHOLD,
    SearchOptions,
    search_adsorption_minima,
)
from aedflow.structures.adsorbate.molecule import Adsorbate
from aedflow.structures.settings import StartSettings
from aedflow.structures.surface.metadata import SurfaceMetadata
from aedflow.structures.tags import FIXED

logger = logging.getLogger(__name__)

# A slab is nearly unstable if the curvature of its softest mode is below both limits.
MAX_UNSTABLE_CURVATURE = 0.2  # eV/Å²
MAX_UNSTABLE_CURVATURE_RATIO = 0.15  # to the model Hessian's, which allows for a soft metal
# Oxygen displaces metal atoms more than H or OH do, and needs no orientations.
TEST_ADSORBATE = Adsorbate("O", Atoms("O"), [0], [])
TEST_OPTIONS = SearchOptions(
    StartSettings(every_site=False),
    metadata=SurfaceMetadata(keeps_frozen=True),
    low_states=LowStateLimits(screening_force_calls=4, fraction=0.25, min_count=2),
)


def replace_metastable_slab(unrelaxed_slab: Atoms, slab: Atoms, relaxer: Relaxer) -> Atoms:
    """Return a much lower minimum than the relaxed `slab` if one is found, and otherwise `slab`."""
    [clean_result] = relaxer.relax([slab], is_reference=True)
    relaxer.require_converged(clean_result, "the clean slab")
    clean_slab = copy_with_positions(slab, clean_result.positions)
    if not _is_nearly_unstable(clean_slab, clean_result.forces, relaxer):
        return slab
    adsorption = search_adsorption_minima(
        TEST_ADSORBATE, unrelaxed_slab, slab, 0.0, relaxer, TEST_OPTIONS
    )
    energy_decrease = clean_result.energy - adsorption.slab_energy
    if energy_decrease < NEW_SLAB_ENERGY_THRESHOLD:
        return slab
    logger.info("the clean slab was metastable; using one %.2f eV lower", energy_decrease)
    return adsorption.slab


def _is_nearly_unstable(slab: Atoms, forces: np.ndarray, relaxer: Relaxer) -> bool:
    """Return whether the softest mode of `slab` is nearly flat. `forces` are on its free atoms."""
    # The relaxer caches these modes, so concurrent adsorbates do not each compute them.
    mode_forces = relaxer.get_soft_mode_forces(slab, forces)
    if not len(mode_forces):
        return False
    mode = np.linalg.solve(compute_hessian_matrix(slab), mode_forces[0])  # of unit length
    is_free = slab.get_tags() != FIXED
    positions = slab.positions.copy()
    positions[is_free] += FINITE_DIFFERENCE_STEP * mode.reshape(-1, 3)
    [prediction] = relaxer.potential.evaluate([build_force_request(slab, positions)])
    curvature = (forces - prediction.forces[is_free]).ravel() @ mode / FINITE_DIFFERENCE_STEP
    model_curvature = mode_forces[0] @ mode
    limit = min(MAX_UNSTABLE_CURVATURE, MAX_UNSTABLE_CURVATURE_RATIO * model_curvature)
    return bool(curvature < limit)
