"""Cache paths of a material's relaxed bulk, slabs and adsorptions.

Each filename contains a hash of everything that determines the file: the method version of its
stage, its settings and the key of its input. The adsorbate label in a filename is informative only:
a file is identified by its hash, and keeps the label under which it was first computed.
"""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from aedflow.config.study import Settings
from aedflow.io.atomic_files import compute_cache_key
from aedflow.screening.planning.plan import PlannedMaterial, ScreeningPlan
from aedflow.store.layout import STORE_DIRECTORY, list_filenames
from aedflow.structures.settings import Miller, SlabSettings

# Increment a version with any change to its stage's results. Upstream stages are not rerun.
BULK_VERSION = 1
SLAB_VERSION = 2
ADSORPTION_VERSION = 3
LOW_STATES_VERSION = 1  # of the shorter search for the further species of a reaction
SEGREGATION_VERSION = 1
MODIFICATION_VERSION = 1  # of how a strain and a skin are applied
HOST_SITES_VERSION = 1  # of the selection of host configurations in a doped material's table

# The groups identify a result: its stage or facet, its hash, and its suffix. Two stages can share a
# hash. The start of a journal's name matches too, so that an interrupted result is resumed.
_CACHE_FILENAME_PATTERN = re.compile(r"([^.-]*)-.*-([0-9a-f]{16})\.(json|parquet)")


@dataclass(frozen=True)
class FacetFiles:
    """The cache files of one facet."""

    miller: Miller
    terminations_file: Path
    adsorption_files: list[Path]  # in the order of `ScreeningPlan.species`
    host: "FacetFiles | None" = None  # if doped: the files of the undoped facet
    segregation_file: Path | None = None  # if doped: the segregation energies

    @property
    def files(self) -> list[Path]:
        """The files that the facet's task writes, which excludes those of `host`."""
        files = [self.terminations_file, *self.adsorption_files]
        if self.segregation_file:
            files.append(self.segregation_file)
        return files


def needs_lattice_fit(material: PlannedMaterial, settings: Settings) -> bool:
    """Return whether `material` is a random alloy whose lattice constant the model must fit."""
    keeps_input_lattice = settings.bulk.relax == "none" and material.crystal.get("is_measured")
    return material.is_random_alloy and not keeps_input_lattice


class MaterialCachePaths:
    """The cache paths of one material under the current settings."""

    def __init__(self, settings: Settings, plan: ScreeningPlan, material: PlannedMaterial) -> None:
        self.settings = settings
        self.plan = plan
        self.material = material
        self.directory = STORE_DIRECTORY / material.folder
        relax = settings.bulk.relax
        if material.is_slab:
            relax = "none"
        elif needs_lattice_fit(material, settings):
            relax = "model"
        method: Any = plan.card.bulk_identity if relax == "model" else None
        if relax == "model" and self.lattice_needs_spin:
            method = method | {"magnetic": True}
        if relax == "vasp" or relax == "gpaw":
            dft_settings = settings.get_dft_settings(relax, self.bulk_elements)
            method = dft_settings.get_physical_settings("bulk")
        self.bulk_key = compute_cache_key(BULK_VERSION, material.folder, method)
        self.bulk_file = self.directory / f"bulk-{self.bulk_key}.json"

    @cached_property
    def bulk_elements(self) -> list[str]:
        """The elements that determine the bulk's spin polarization, excluding dopant and skin."""
        if not self.settings.needs_spin(self.material.elements):
            return []
        if self.material.is_random_alloy:
            return sorted(self.material.crystal["shares"])
        from ase.data import chemical_symbols  # imports NumPy

        return [chemical_symbols[number] for number in set(self.material.crystal["numbers"])]

    @property
    def lattice_needs_spin(self) -> bool:
        """Whether the bulk may be magnetic while the model was trained without spin."""
        return self.plan.card.is_oc20 and self.settings.needs_spin(self.bulk_elements)

    @cached_property
    def _names_by_identity(self) -> dict[tuple[str, ...], list[str]]:
        names: dict[tuple[str, ...], list[str]] = {}
        for match in map(_CACHE_FILENAME_PATTERN.match, sorted(list_filenames(self.directory))):
            if match:
                names.setdefault(match.groups(), []).append(match[0])
        return names

    def resolve_path(self, name: str) -> Path:
        """Return the path of `name`, or of the same result under an earlier adsorbate label."""
        match = _CACHE_FILENAME_PATTERN.match(name)
        assert match
        existing_names = self._names_by_identity.get(match.groups(), [name])
        return self.directory / (name if name in existing_names else existing_names[0])

    @cached_property
    def facet_files(self) -> list[FacetFiles]:
        """The cache files of each facet, in plan order."""
        settings, card = self.settings, self.plan.card
        slab_settings = settings.facets.model_dump(include=set(SlabSettings.model_fields))
        slab_method_key = compute_cache_key(
            SLAB_VERSION, card.identity, card.seen_bulks, slab_settings, dict(settings.relax)
        )
        start_settings = dict(settings.starts)
        if self.material.is_random_alloy:
            start_settings |= dict(settings.random_alloys)
        search_method = start_settings, settings.duplicates.can_stop_early, card.atom_references
        adsorbate_keys = {
            adsorbate.label: compute_cache_key(
                ADSORPTION_VERSION, adsorbate.model_dump(exclude={"name", "label"}), search_method
            )
            for adsorbate in self.plan.species
        }
        for species in self.plan.further_species:
            full_search_key = adsorbate_keys[species.label]
            adsorbate_keys[species.label] = compute_cache_key(LOW_STATES_VERSION, full_search_key)

        def make_facet_files(miller: Miller, stem: str, key: str) -> FacetFiles:
            adsorption_files = [
                self.resolve_path(f"{stem}-{label}-{compute_cache_key(key, adsorbate_key)}.parquet")
                for label, adsorbate_key in adsorbate_keys.items()
            ]
            return FacetFiles(miller, self.directory / f"{stem}-{key}.json", adsorption_files)

        files = []
        dopant, strain, skin = self.material.dopant, self.material.strain, self.material.skin
        for facet in self.material.facets:
            key = compute_cache_key(self.bulk_key, facet.miller, slab_method_key)
            if strain or skin:
                key = compute_cache_key(key, MODIFICATION_VERSION, strain, skin)
            host = make_facet_files(facet.miller, facet.label, key)
            if not dopant:
                files.append(host)
                continue
            stem = f"{facet.label}-{dopant}1"
            doped = make_facet_files(facet.miller, stem, compute_cache_key(key, dopant))
            aed_files = doped.adsorption_files[: len(self.plan.adsorbates)]
            segregation_key = compute_cache_key(
                SEGREGATION_VERSION, [file.name for file in aed_files]
            )
            segregation_file = self.directory / f"{stem}-segregation-{segregation_key}.json"
            files.append(replace(doped, host=host, segregation_file=segregation_file))
        return files

    def find_facet_files(self, adsorption_filename: str) -> FacetFiles:
        """Return the files of the facet, or of a dopant's host, with `adsorption_filename`."""
        hosts = [files.host for files in self.facet_files if files.host]
        return next(
            files
            for files in [*self.facet_files, *hosts]
            if adsorption_filename in [path.name for path in files.adsorption_files]
        )

    @cached_property
    def remaining_costs(self) -> list[float]:
        """The cost of the uncached adsorbates on each facet, in atoms times force calls."""
        cached_filenames = list_filenames(self.directory)
        if not cached_filenames:  # avoids computing all cache keys in a new study
            return [self.plan.estimate_facets_cost([facet]) for facet in self.material.facets]
        return [
            sum(
                self.plan.estimate_cost(facet, adsorbate)
                for adsorbate, file in zip(self.plan.species, files.adsorption_files, strict=True)
                if file.name not in cached_filenames
            )
            for facet, files in zip(self.material.facets, self.facet_files, strict=True)
        ]
