"""The results of the rate model, and their tables."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from aedflow.analysis.activity.free_energies import FACET_KEY_COLUMNS, FreeEnergies
from aedflow.analysis.activity.observables import compute_reported_shifts
from aedflow.analysis.activity.scaling import ScalingRelations
from aedflow.analysis.activity.surface_model import SurfaceModel
from aedflow.kinetics.diagram import FreeEnergyDiagram
from aedflow.thermo.reaction import Reaction


@dataclass(frozen=True)
class ActivityResults:
    """The rates of facets and materials. `diagram`, `scaling` and the indices follow `facets`."""

    model: SurfaceModel
    facets: pd.DataFrame  # the facets that make the product, the fastest first
    unranked_facets: pd.DataFrame  # those with the `status` unsolved or consumes product
    incomplete_facets: pd.DataFrame  # material, facet, missing
    materials: pd.DataFrame  # the ranked materials, the fastest first
    unranked_materials: dict[str, str]  # the reason, by material
    coverages: pd.DataFrame  # a row per solved facet and species
    rate_control: pd.DataFrame  # a row per solved facet and step
    material_coverages: pd.DataFrame  # (ranked material, species)
    material_rate_control: pd.DataFrame  # (ranked material, step)
    site_weights: sparse.csr_array  # (ranked material, site): the site's weight in the rate
    diagram: FreeEnergyDiagram  # at the operating potential and zero coverage
    scaling: ScalingRelations | None

    @property
    def reaction(self) -> Reaction:
        """The reaction and its conditions."""
        return self.model.reaction

    @property
    def free_energies(self) -> FreeEnergies:
        """The free energies of the configurations."""
        return self.model.free_energies

    @property
    def is_structure_sensitive(self) -> bool:
        """Whether steps and terraces are averaged separately."""
        return self.model.is_structure_sensitive

    @property
    def best_facet_rows(self) -> list[int]:
        """The index in `facets` of each material's fastest facet."""
        return self.facets.drop_duplicates("material").index.tolist()

    @cached_property
    def limiting_step_indices(self) -> np.ndarray:
        """The index in `reaction.steps` of each facet's `limiting_step`, or -1."""
        steps = pd.Index([step.text for step in self.reaction.steps])
        return steps.get_indexer(pd.Index(self.facets["limiting_step"]))

    def join_activity_columns(self, table: pd.DataFrame) -> pd.DataFrame:
        """Join the activity columns to `table` on its column `material`."""
        joined = table.join(self.materials.set_index("material"), on="material")
        notes = [self.unranked_materials.get(name, "") for name in table["material"]]
        text_columns = ["binding", "limiting_step", "covered_by", "best_facet"]
        return joined.fillna(dict.fromkeys(text_columns, "")).assign(activity_note=notes)

    def to_tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables of the rates, and that of the transition states if there are any."""
        parts = [
            self.facets.assign(missing=""),
            self.unranked_facets,
            self.incomplete_facets.assign(status="incomplete"),
        ]
        activity = pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
        activity = activity.reindex(columns=parts[0].columns)
        text_columns = parts[0].select_dtypes(exclude=["number", "boolean"]).columns
        tables = {
            "activity": activity.fillna(dict.fromkeys(text_columns, "")),
            "diagrams": self._build_diagram_table(),
            "coverages": self.coverages,
            "rate_control": self.rate_control,
        }
        if computed := self.model.computed_barriers:
            tables["transition_states"] = computed.build_table(
                self.reaction, self.model.surfaces, self.model.barrier_sources
            )
        return tables

    def build_species_table(self) -> pd.DataFrame:
        """Build a row per solved facet and adsorbate, with a `free_energy` without solvation."""
        table = self.coverages.rename(columns={"species": "adsorbate"})
        shifts = pd.Series(compute_reported_shifts(self.reaction), self.reaction.species_names)
        return table.assign(free_energy=table["free_energy"] - shifts[table["adsorbate"]].values)

    def _build_diagram_table(self) -> pd.DataFrame:
        """Build one row per facet and state, with the step that leads to the state."""
        reaction = self.reaction
        table = self.facets.loc[
            self.facets.index.repeat(len(reaction.state_names)), FACET_KEY_COLUMNS
        ].reset_index(drop=True)
        peak_energies = np.pad(self.diagram.peak_energies, ((0, 0), (1, 0)), constant_values=np.nan)
        steps = ["", *(reaction.steps[index].text for index, _ in reaction.route)]
        return table.assign(
            step=steps * len(self.facets),
            state=reaction.state_names * len(self.facets),
            free_energy=self.diagram.state_energies.ravel(),
            highest_point=peak_energies.ravel(),
        )
