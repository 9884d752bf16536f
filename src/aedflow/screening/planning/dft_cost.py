"""Estimate the DFT cost of a study in core-hours.

This module imports NumPy, so task modules import it lazily. The estimates use the nominal cost
model and no recorded timings, so that a study selects the same samples on any machine.
"""

from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from aedflow.config.study import Settings
from aedflow.dft.cost.estimates import estimate_nominal_resources
from aedflow.dft.cost.system_size import (
    SystemSize,
    estimate_bulk_size,
    estimate_gas_size,
    estimate_slab_size,
)
from aedflow.dft.settings import RELAXATION_STEP_COUNT, SAMPLE_KINDS
from aedflow.errors import InputError
from aedflow.report.formatting import format_significant_digits
from aedflow.screening.planning.plan import PlannedMaterial, ScreeningPlan
from aedflow.screening.planning.protocol import DEFAULT_LEADER_COUNT, resolve_protocol
from aedflow.structures.gas_stoichiometry import GAS_GEOMETRIES

MAX_ESTIMATED_MATERIALS = 60  # the cost of a larger study is extrapolated from this many
COST_SCALING_EXPONENT = 2.5  # a slab's cost is roughly proportional to atom_count**2.5


class DftCostModel:
    """Estimates the core-hours of the DFT calculations in a plan."""

    def __init__(self, settings: Settings, plan: ScreeningPlan) -> None:
        self.settings = settings
        self.plan = plan
        self.code: Any = settings.validation.code
        self.protocol = resolve_protocol(settings.validation)
        self._slab_costs: dict[tuple[str, int, tuple[str, ...]], float] = {}

    def estimate_slab_cost(
        self, material: PlannedMaterial, atom_count: int, adsorbate: Sequence[str] = ()
    ) -> float:
        """Estimate the core-hours of one single point of a slab.

        `adsorbate` holds the chemical symbols of the adsorbate, and is empty for a clean slab.
        """
        if self.code == "model":
            return self._estimate_model_cost(atom_count + len(adsorbate))
        key = material.label, atom_count, tuple(adsorbate)
        if key not in self._slab_costs:
            dft_settings = self.settings.get_dft_settings(self.code, material.elements)
            system_size = estimate_slab_size(
                material.crystal, atom_count, adsorbate, self.settings.facets, dft_settings
            )
            self._slab_costs[key] = _estimate_core_hours(system_size)
        return self._slab_costs[key]

    def _estimate_model_cost(self, atom_count: int) -> float:
        """Estimate the core-hours of one force call of the second model."""
        card = self.plan.validation_card
        return atom_count * card.cpu_seconds_per_atom / 3600 if card else 0.0

    @property
    def gas_costs(self) -> dict[str, float]:
        """The core-hours of each gas reference, by formula."""
        # Only the rounds sample the further species.
        sampled = self.plan.species if self.protocol.has_rounds else self.plan.adsorbates
        names = dict.fromkeys(gas for adsorbate in sampled for gas in adsorbate.gases)
        return {gas: self.estimate_gas_cost(gas) for gas in names}

    def estimate_gas_cost(self, gas: str) -> float:
        """Estimate the core-hours of one single point of the reference molecule `gas`."""
        if self.code == "model":
            return self._estimate_model_cost(len(GAS_GEOMETRIES[gas]))
        return _estimate_core_hours(
            estimate_gas_size(gas, self.settings.get_dft_settings(self.code))
        )

    def format_summary(self) -> list[str]:
        """Return the lines on DFT cost for the plan summary."""
        parts = []
        lines = []
        if bulks_cost := self.estimate_bulks_cost():
            parts.append(
                f"roughly {format_significant_digits(bulks_cost)} core-hours for the bulks"
            )
        is_priced = self.code != "model" or self.plan.validation_card  # none before its download
        if self.code != "none" and self.plan.included_materials and is_priced:
            parts.append(self._format_validation_cost())
            if self.code == "model":
                name = self.settings.validation.method_name
                lines.append(f"The second model, {name}, in the place of DFT: {parts.pop()}.")
        if parts:
            lines.insert(0, f"DFT, from scratch: {', and '.join(parts)}.")
        if self.protocol.is_inherited:
            lines.append(
                "An earlier aedflow validated this study without relaxations, and it stays so. "
                f"validation.refine: {DEFAULT_LEADER_COUNT} adds them for the leading materials."
            )
        return lines

    def _format_validation_cost(self) -> str:
        protocol = self.protocol
        cost = f"{format_significant_digits(self.estimate_samples_cost())} core-hours"
        if not protocol.has_rounds:
            return f"roughly {cost} for the samples, which validation.budget can limit"
        if not protocol.is_refining:
            return (
                f"at most {protocol.budget:,g} core-hours for samples; "
                f"three of every AED would take roughly {cost}"
            )
        leaders = "all materials"
        if protocol.leader_count is not None:
            leaders = f"the references and the first {protocol.leader_count}"
        refinement_cost = format_significant_digits(self.estimate_refinement_cost())
        refinement = f"two states of each species on {leaders}"
        if protocol.budget or protocol.has_default_limit:
            limit = f"{protocol.budget:,g} core-hours" if protocol.budget else cost
            return (
                f"at most {limit} for samples and relaxations; "
                f"relaxing {refinement} would take roughly {refinement_cost}"
            )
        return (
            f"at most {cost} for samples, and roughly {refinement_cost} to relax {refinement}; "
            "more may follow, which validation.budget can limit"
        )

    def estimate_refinement_cost(self) -> float:
        """Estimate the core-hours to relax two states of each species on average leaders."""
        materials = list(self.plan.included_materials.values())
        count = len(materials)
        if self.protocol.leader_count is not None:
            count = min(count, self.protocol.leader_count + len(self.settings.references))
        subset = materials[:: len(materials) // MAX_ESTIMATED_MATERIALS + 1]
        step_cost = sum(
            self.estimate_slab_cost(material, facet.atoms, symbols) / len(material.facets)
            for material in subset
            for facet in material.facets
            for symbols in [[], *(species.symbols for species in self.plan.species)]
        )
        return 2 * RELAXATION_STEP_COUNT * step_cost * count / len(subset)

    def check_budget(self) -> None:
        """Raise InputError unless the budget covers the gases, one adslab and its clean slab."""
        budget = self.settings.validation.budget
        materials = self.plan.included_materials
        atom_counts = {
            label: min(facet.atoms for facet in material.facets)
            for label, material in materials.items()
        }
        symbols = min((adsorbate.symbols for adsorbate in self.plan.adsorbates), key=len)
        costs = [
            self.estimate_slab_cost(materials[label], atom_counts[label])
            + self.estimate_slab_cost(materials[label], atom_counts[label], symbols)
            for label in sorted(atom_counts, key=atom_counts.__getitem__)[:MAX_ESTIMATED_MATERIALS]
        ]
        if not budget or not costs:
            return
        min_cost = sum(self.gas_costs.values()) + min(costs)
        if budget < min_cost:
            raise InputError(
                f"validation.budget={budget:g} core-hours is below the minimum of "
                f"{format_significant_digits(min_cost)} "
                "(one adslab, its clean slab and the gas references)"
            )

    def estimate_samples_cost(self, omitted_labels: Container[str] = ()) -> float:
        """Estimate the core-hours of three samples per AED, the full validations and the gases."""
        materials = [
            material
            for label, material in self.plan.included_materials.items()
            if material.computed_as == label and label not in omitted_labels
        ]
        full_validation_cost = sum(
            self._estimate_material_cost(material)
            for material in materials
            if material.fully_validated
        )
        others = sorted(
            (material for material in materials if not material.fully_validated),
            key=_estimate_relative_cost,
        )
        subset = others[::-1][:: len(others) // MAX_ESTIMATED_MATERIALS + 1]
        scale = sum(map(_estimate_relative_cost, others)) / (
            sum(map(_estimate_relative_cost, subset)) or 1
        )
        return (
            sum(self.gas_costs.values())
            + full_validation_cost
            + scale * sum(map(self._estimate_material_cost, subset))
        )

    def estimate_bulks_cost(self) -> float:
        """Estimate the core-hours of the DFT bulk relaxations."""
        code = self.settings.bulk.relax
        if code != "vasp" and code != "gpaw":
            return 0.0
        materials = {
            material.folder: material
            for material in self.plan.relaxed_materials
            if not (material.is_slab or material.is_random_alloy)
        }
        subset = list(materials.values())[:: len(materials) // MAX_ESTIMATED_MATERIALS + 1]
        systems = [
            estimate_bulk_size(
                material.crystal, self.settings.get_dft_settings(code, material.elements)
            )
            for material in subset
        ]
        return sum(map(_estimate_core_hours, systems)) * len(materials) / (len(subset) or 1)

    def _estimate_material_cost(self, material: PlannedMaterial) -> float:
        """Estimate the core-hours of the samples of `material`.

        Assumes that samples are distributed over facets in proportion to their site counts, and
        that half of the initial configurations are kept.
        """
        site_counts = np.array([facet.sites for facet in material.facets], float)
        total = 0.0
        for facet, fraction in zip(material.facets, site_counts / site_counts.sum(), strict=True):
            sample_counts = [
                self.plan.estimate_start_count(facet, adsorbate) / 2
                if material.fully_validated
                else len(SAMPLE_KINDS) * fraction
                for adsorbate in self.plan.adsorbates
            ]
            # A clean slab is computed once, if any sample lies on it.
            clean_slab_count = (
                sum(sample_counts) if material.is_random_alloy else -np.expm1(-sum(sample_counts))
            )
            total += clean_slab_count * self.estimate_slab_cost(material, facet.atoms) + sum(
                count * self.estimate_slab_cost(material, facet.atoms, adsorbate.symbols)
                for count, adsorbate in zip(sample_counts, self.plan.adsorbates, strict=True)
            )
        return float(total)


def _estimate_core_hours(system: SystemSize) -> float:
    return estimate_nominal_resources(system).core_minutes / 60


def _estimate_relative_cost(material: PlannedMaterial) -> float:
    return float(np.mean([facet.atoms**COST_SCALING_EXPONENT for facet in material.facets]))
