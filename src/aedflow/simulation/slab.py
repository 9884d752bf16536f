"""Relax the terminations of a facet and choose those on which to adsorb."""

from dataclasses import replace
from itertools import islice

import numpy as np
from ase import Atoms

from aedflow.optimize.relaxation import RelaxationResult
from aedflow.optimize.runner import RelaxationError, Relaxer, copy_with_positions
from aedflow.optimize.settings import SLAB_ENERGY_TOLERANCE
from aedflow.potentials.loader import ensure_extensive
from aedflow.simulation.bulk import (
    build_thin_and_thick_slabs,
    compute_energy,
    compute_incremental_bulk_energy,
)
from aedflow.simulation.metastable_slab import replace_metastable_slab
from aedflow.simulation.results import Termination
from aedflow.structures.bulk.crystal import Crystal
from aedflow.structures.settings import Miller, SlabSettings
from aedflow.structures.surface.slab import apply_free_depth, build_supercell
from aedflow.structures.surface.terminations import find_distinct_terminations
from aedflow.structures.tags import FIXED

RATTLE_COUNT = 3  # random displacements of a clean slab
RATTLE_STDEV = 0.1  # Å


def choose_terminations(
    crystal: Crystal,
    miller: Miller,
    settings: SlabSettings,
    relaxer: Relaxer,
    seen_bulks: bool,
    strain: float = 0.0,
    skin: str = "",
) -> list[Termination]:
    """Relax the terminations of a facet, and return the selected ones, lowest first.

    They are compared in the primitive surface cell, which is cheap. `seen_bulks` is whether the
    model was trained on bulks; if not, the bulk energy comes from two slab thicknesses. `strain`
    and `skin` are applied after the selection, so that they do not change the terminations.
    """
    terminations = find_distinct_terminations(crystal, miller)
    slab_pairs = [
        termination.build_slabs(settings.min_thickness, settings.vacuum)
        for termination in terminations
    ]
    test_structures = [slab_pairs[0][0], crystal.primitive] if seen_bulks else [slab_pairs[0][0]]
    potential = ensure_extensive(relaxer.potential, test_structures)
    all_slabs = [side for pair in slab_pairs for side in pair]
    results = iter(replace(relaxer, potential=potential).relax(all_slabs, is_reference=True))
    if seen_bulks:
        bulk_energy_per_atom = compute_energy(crystal.primitive, potential) / len(crystal.primitive)
    else:
        slabs = build_thin_and_thick_slabs(terminations[0], settings.min_thickness, settings.vacuum)
        bulk_energy_per_atom = compute_incremental_bulk_energy(*slabs, potential)
    ranked: list[tuple[float, int, float, Atoms, RelaxationResult]] = []
    for index, pair in enumerate(slab_pairs):
        relaxed = list(islice(results, len(pair)))
        if failure := next((result.failure for result in relaxed if result.failure), ""):
            raise RelaxationError(f"a termination could not be relaxed: {failure}")
        # Each side relaxes while the other is fixed, and the two relaxation energies add up.
        unrelaxed_energy = compute_energy(pair[0], potential)
        both_relaxed = relaxed[0].energy + relaxed[-1].energy - unrelaxed_energy
        area = np.linalg.norm(np.cross(*pair[0].cell[:2]))
        surface_energy = float((both_relaxed - len(pair[0]) * bulk_energy_per_atom) / (2 * area))
        for side, result in zip(pair, relaxed, strict=True):
            ranked.append((surface_energy, index, result.energy, side, result))
    ranked.sort(key=lambda entry: entry[:3])
    count = {"lowest": 1, "both_faces": len(slab_pairs[ranked[0][1]]), "all": len(ranked)}
    chosen = []
    for surface_energy, termination_index, _, side, result in ranked[
        : count[settings.terminations]
    ]:
        released = apply_free_depth(side, settings.free_depth)
        relaxed_positions = relaxer.require_converged(result, "the clean slab").positions
        displaced = copy_with_positions(
            released,
            np.where(released.get_tags()[:, None] == FIXED, side.positions, relaxed_positions),
        )
        unrelaxed_slab, slab = (
            build_supercell(atoms, settings.image_distance) for atoms in (side, displaced)
        )
        termination = Termination(unrelaxed_slab, slab, termination_index, surface_energy)
        termination = relax_termination(termination.apply_modification(strain, skin), relaxer)
        lowest_slab = replace_metastable_slab(termination.ideal, termination.relaxed, relaxer)
        chosen.append(replace(termination, relaxed=lowest_slab))
    return chosen


def relax_termination(termination: Termination, relaxer: Relaxer) -> Termination:
    """Return a copy of `termination` whose slab `relaxed` is at a minimum."""
    return replace(termination, relaxed=relax_with_rattling(termination.relaxed, relaxer))


def relax_with_rattling(slab: Atoms, relaxer: Relaxer) -> Atoms:
    """Relax `slab`, and rattle it off any symmetry-imposed saddle point, as on Zn(110)."""
    is_free = (slab.get_tags() != FIXED)[:, None]
    displacements = (
        np.random.default_rng(0).normal(0, RATTLE_STDEV, (RATTLE_COUNT, len(slab), 3)) * is_free
    )
    initial_structures = [
        slab,
        *(
            copy_with_positions(slab, slab.positions + displacement)
            for displacement in displacements
        ),
    ]
    unrattled, *rattled = relaxer.relax(initial_structures, is_reference=True)
    max_energy = (
        relaxer.require_converged(unrattled, "the clean slab").energy - SLAB_ENERGY_TOLERANCE
    )
    lower = [
        result for result in rattled if relaxer.is_converged(result) and result.energy < max_energy
    ]
    lowest = min(lower, key=lambda result: result.energy, default=unrattled)
    return copy_with_positions(slab, lowest.positions)
