"""The screening plan: everything that is known before any calculation runs."""

from functools import cached_property
from typing import Any

from pydantic import BaseModel

from aedflow.errors import InputError
from aedflow.potentials.registry.model_card import ModelCard
from aedflow.structures.gas_stoichiometry import get_gas_stoichiometry
from aedflow.structures.settings import Miller, format_miller

ATOMS_PER_SITE = 2  # average over top, bridge and hollow sites
# The search for a further species' low states: every start is relaxed briefly, and a few fully.
SCREENING_FORCE_CALLS = 4
MIN_LOW_STATE_COUNT = 2  # per slab
LOW_STATE_FRACTION = 0.25  # of the starts; about one monolayer of sites
MAX_LABELS_SHOWN = 30  # in an error message


class PlannedAdsorbate(BaseModel):
    """An adsorbate in serializable form. Its field names are hashed into cache keys."""

    name: str
    label: str = ""  # path-safe form of `name`
    symbols: list[str]
    positions: list[list[float]]
    anchors: list[int]  # `Adsorbate.binding_indices`
    together: list[int]  # `Adsorbate.multidentate_indices`

    @property
    def gases(self) -> list[str]:
        """The formulas of the gas references."""
        return list(get_gas_stoichiometry(self.symbols))

    @property
    def starts_per_site(self) -> float:
        """The estimated number of initial configurations per site and orientation."""
        if len(self.together) > 2:
            return len(self.anchors) + 2
        if len(self.symbols) > 1:
            return len(self.anchors) + 0.5
        return len(self.anchors)

    @property
    def force_calls_per_start(self) -> float:
        """The estimated number of force calls per relaxation on a metal facet."""
        return 9 + 2 * len(self.symbols)


class PlannedFacet(BaseModel):
    """A facet with its estimated atom and site counts."""

    miller: Miller
    atoms: int
    sites: int
    is_doped: bool = False  # if so, a site has one start per substituted atom
    dopant_sites: int = 0  # counted on a user's slab; otherwise estimated from `sites`
    force_call_factor: float = 1.0  # force calls per start, relative to a metal's facet

    @cached_property
    def label(self) -> str:
        """The Miller indices as they appear in paths and wildcards."""
        return format_miller(self.miller).strip("()")


class PlannedMaterial(BaseModel):
    """A material with its facets and the tasks that it shares with other materials."""

    name: str
    formula: str = ""
    label: str = ""  # path-safe form of `name`
    folder: str = ""  # store directory; derived from the crystal, so `name` may change
    # Labels of the materials whose tasks it shares. Each may equal `label`.
    computed_as: str = ""  # the first material that differs only in name
    relaxed_as: str = ""  # has the union of the facets of all with this surface and dopant
    host: str = ""  # the undoped equivalent, with the same strain and skin
    bulk_owner: str = ""  # has the bulk task; empty if that is `host`
    elements: list[str] = []
    crystal: dict[str, Any] = {}  # or the slab, or a random alloy's lattice
    dopant: str = ""
    strain: float = 0.0  # biaxial, in the surface plane
    skin: str = ""  # the element that replaces the top layer
    is_oxide: bool = False
    is_alloy: bool = False  # several metals, counting a skin but no dopant, and no nonmetal
    notes: list[str] = []  # messages for the user on how the input was interpreted
    facets: list[PlannedFacet] = []
    has_own_facets: bool = False  # whether its table row overrides the `facets` settings
    exclusion: str = ""  # the reason, if it is excluded
    fully_validated: bool = False

    @property
    def surface_key(self) -> tuple[str, float, str]:
        """The values that, with the Miller indices, determine an undoped slab."""
        return self.folder, self.strain, self.skin

    @property
    def is_slab(self) -> bool:
        """Whether the source is a user slab."""
        return "ideal" in self.crystal

    @property
    def is_random_alloy(self) -> bool:
        """Whether the source is a random alloy."""
        return "shares" in self.crystal


class ScreeningPlan(BaseModel):
    """The model, adsorbates and materials from which all screening tasks are derived."""

    card: ModelCard
    validation_card: ModelCard | None = None  # of the second model, with `validation.code: model`
    adsorbates: list[PlannedAdsorbate]
    further_species: list[PlannedAdsorbate] = []  # the reaction's others, which have no AED
    notes: list[str] = []  # messages for the user on species that are not computed
    materials: list[PlannedMaterial]
    shared: list[PlannedMaterial] = []  # unlisted dependencies, such as a dopant's host
    orientations: int = 1

    @property
    def species(self) -> list[PlannedAdsorbate]:
        """All that is adsorbed: `adsorbates`, followed by `further_species`."""
        return self.adsorbates + self.further_species

    def is_further_species(self, species: PlannedAdsorbate) -> bool:
        """Return whether only the low states of `species` are searched."""
        return any(species.name == further.name for further in self.further_species)

    @cached_property
    def included_materials(self) -> dict[str, PlannedMaterial]:
        """The materials that are not excluded, by label."""
        return {material.label: material for material in self.materials if not material.exclusion}

    @property
    def relaxed_materials(self) -> list[PlannedMaterial]:
        """The materials that have relaxation tasks. No two of them write the same file."""
        return [
            material
            for label, material in self.materials_by_label.items()
            if material.relaxed_as == label
        ]

    @cached_property
    def materials_by_label(self) -> dict[str, PlannedMaterial]:
        """All materials that have tasks, including `shared`."""
        return self.included_materials | {material.label: material for material in self.shared}

    def get_material(self, label: str) -> PlannedMaterial:
        """Return the material with `label`; raise InputError if it is excluded or unknown."""
        if label in self.materials_by_label:
            return self.materials_by_label[label]
        for material in self.materials:
            if material.label == label:
                raise InputError(f"{material.name} is excluded: {material.exclusion}")
        labels = ", ".join(list(self.included_materials)[:MAX_LABELS_SHOWN])
        if len(self.included_materials) > MAX_LABELS_SHOWN:
            labels += ", …"
        raise InputError(f"the study has no material {label}; in paths, its materials are {labels}")

    def estimate_start_count(self, facet: PlannedFacet, adsorbate: PlannedAdsorbate) -> float:
        """Estimate the number of initial configurations of `adsorbate` on `facet`."""
        sites = facet.sites
        if facet.is_doped:
            sites = facet.dopant_sites or facet.sites * ATOMS_PER_SITE
        return sites * adsorbate.starts_per_site * self.orientations

    def estimate_cost(self, facet: PlannedFacet, adsorbate: PlannedAdsorbate) -> float:
        """Estimate the cost of `adsorbate` on `facet`, in atoms times force calls."""
        force_calls = adsorbate.force_calls_per_start * facet.force_call_factor
        start_count = self.estimate_start_count(facet, adsorbate)
        if self.is_further_species(adsorbate):
            relaxed_count = max(MIN_LOW_STATE_COUNT, LOW_STATE_FRACTION * start_count)
            return facet.atoms * (start_count * SCREENING_FORCE_CALLS + relaxed_count * force_calls)
        return facet.atoms * start_count * force_calls

    def estimate_facets_cost(self, facets: list[PlannedFacet]) -> float:
        """Estimate the cost of all species on `facets`, in atoms times force calls."""
        return sum(
            self.estimate_cost(facet, species) for facet in facets for species in self.species
        )

    @cached_property
    def total_cost(self) -> float:
        """The estimated cost of all adsorbate relaxations, in atoms times force calls."""
        return sum(
            self.estimate_facets_cost(material.facets) for material in self.relaxed_materials
        )
