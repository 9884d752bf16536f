"""Result types of the relaxations on a facet. Reading them does not import the optimizer."""

from dataclasses import dataclass, field

import numpy as np
from ase import Atoms

from aedflow.optimize.settings import DuplicateSettings
from aedflow.simulation.adsorption.binding import (
    BindingSite,
    classify_binding_site,
    compute_coordination_numbers,
)
from aedflow.simulation.adsorption.classification import find_distinct_configurations
from aedflow.structures.surface.lattice import SurfaceSymmetry
from aedflow.structures.surface.metadata import SurfaceMetadata
from aedflow.structures.surface.modification import apply_strain, find_top_layer
from aedflow.structures.surface.surface_atoms import get_exposed_substrate_mask
from aedflow.structures.tags import ADSORBATE, build_tagged_atoms


@dataclass(frozen=True)
class Termination:
    """One termination of a facet. For a random alloy, only the lattice of its random slabs."""

    ideal: Atoms  # the unrelaxed supercell; the tag SURFACE marks the atoms that have sites
    relaxed: Atoms  # here that tag marks the atoms that move
    cut: int = 0
    surface_energy: float | None = None  # eV/Å², the mean over both sides of the slab
    scope: SurfaceMetadata = field(default_factory=SurfaceMetadata)
    host: int | None = None  # with a dopant: the index of the host's termination
    strain: float = 0.0  # biaxial, in the surface plane; included in both slabs
    skin: str = ""  # the element at `skin_indices`
    skin_indices: list[int] = field(default_factory=list)

    def count_surface_atoms(self) -> int:
        """Count the exposed atoms of the substrate, which define a coverage of one monolayer.

        The tag SURFACE would also count the second layer of fcc(100), if its depth is below 2 Å.
        """
        return int(get_exposed_substrate_mask(self.ideal, self.scope.cover).sum())

    def apply_modification(self, strain: float, skin: str) -> "Termination":
        """Return a copy with `strain` and a `skin`, whose slab `relaxed` has yet to be relaxed.

        It has no surface energy, which requires a slab with the bulk's lattice and composition.
        """
        if not (strain or skin):
            return self
        ideal, relaxed = apply_strain(self.ideal, strain), apply_strain(self.relaxed, strain)
        skin_indices = []
        if skin:
            skin_indices = find_top_layer(self.ideal, self.scope.cover)
            ideal.symbols[skin_indices] = relaxed.symbols[skin_indices] = skin
        return Termination(
            ideal, relaxed, self.cut, None, self.scope, self.host, strain, skin, skin_indices
        )


@dataclass(frozen=True)
class Configuration:
    """The result of relaxing one initial configuration."""

    start_site: str
    status: str  # kept, an anomaly, unconverged or failed; duplicate only if stopped early
    reason: str
    energy: float  # adsorption energy, eV
    force_calls: int
    positions: np.ndarray


@dataclass(frozen=True)
class Adsorption:
    """All configurations of one adsorbate on one slab."""

    slab: Atoms  # the lowest clean slab found, to which the energies refer
    slab_energy: float
    gas_energy: float
    numbers: np.ndarray  # of the adsorbate's atoms
    symmetry: SurfaceSymmetry
    configurations: list[Configuration]
    weight: float = 1.0  # per configuration in the AED; below 1 if a reconstruction added sites

    def get_structure(self, start: int) -> Atoms:
        """Return the relaxed adslab of the configuration with the index `start`."""
        return build_tagged_atoms(
            np.concatenate([self.slab.numbers, self.numbers]),
            self.configurations[start].positions,
            self.slab.cell[:],
            np.concatenate([self.slab.get_tags(), [ADSORBATE] * len(self.numbers)]),
        )

    def find_lowest_index(self) -> int | None:
        """Return the index of the lowest kept configuration, or None if none was kept."""
        return min(
            self._get_kept_indices(),
            key=lambda index: self.configurations[index].energy,
            default=None,
        )

    def get_distinct_energies(self, duplicates: DuplicateSettings) -> list[float]:
        """Return the adsorption energies (eV) of the distinct kept configurations."""
        return [
            self.configurations[index].energy for index in self._compute_site_densities(duplicates)
        ]

    def to_rows(
        self, duplicates: DuplicateSettings, termination: Termination | None = None
    ) -> list[dict]:
        """Return one table row per initial configuration, with duplicates marked.

        `copies` is per surface atom of `termination` before its relaxation, or else of `self.slab`.
        """
        densities = self._compute_site_densities(duplicates)
        coordination = compute_coordination_numbers(self.slab)
        termination = termination or Termination(self.slab, self.slab)
        area_per_atom = self.slab.cell.area(2) / termination.count_surface_atoms()
        rows = []
        for index, configuration in enumerate(self.configurations):
            status = configuration.status
            if status == "kept" and index not in densities:
                status = "duplicate"
            if status == "failed":
                site = BindingSite("")
            else:
                site = classify_binding_site(self.get_structure(index), coordination)
            rows.append(
                {
                    "start": index,
                    "start_site": configuration.start_site,
                    "energy": configuration.energy,
                    "force_calls": configuration.force_calls,
                    "status": status,
                    "reason": configuration.reason,
                    **vars(site),
                    "weight": self.weight,
                    "site_density": densities.get(index, np.nan),
                    "copies": densities.get(index, np.nan) * area_per_atom,
                }
            )
        return rows

    def _get_kept_indices(self) -> list[int]:
        return [
            index
            for index, configuration in enumerate(self.configurations)
            if configuration.status == "kept"
        ]

    def _compute_site_densities(self, duplicates: DuplicateSettings) -> dict[int, float]:
        """Map the index of each distinct configuration to its site density, in 1/Å²."""
        kept = self._get_kept_indices()
        distinct = find_distinct_configurations(
            [self.get_structure(index) for index in kept],
            [self.configurations[index].energy for index in kept],
            self.symmetry,
            duplicates,
        )
        return {kept[index]: density for index, density in distinct.items()}


@dataclass(frozen=True)
class Segregation:
    """The energy with a dopant in the surface minus that with it subsurface, in eV.

    A negative value favors the surface. None if it could not be computed.
    """

    clean: float | None = None
    adsorbed: float | None = None
    strongest: int | None = None  # index of the most strongly bound adsorbate, used for `adsorbed`
