"""Compute single points and relaxations with a second model, in the place of DFT."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from aedflow.dft.cache import DftCache, format_cache_name
from aedflow.dft.results import ConvergenceError, Relaxation, SinglePoint
from aedflow.dft.settings import RelaxationCriteria
from aedflow.optimize.runner import RelaxationError, Relaxer, copy_with_positions
from aedflow.optimize.settings import RelaxSettings
from aedflow.potentials.base import ONLY_FREE_FORCES_KEY, Potential
from aedflow.potentials.registry.model_card import ModelCard
from aedflow.simulation.gas_references import relax_gas_molecules
from aedflow.structures.tags import FIXED


@dataclass(frozen=True)
class CachedModelCalculator:
    """The counterpart of `CachedDftCalculator` for the model of `card`.

    A model has neither spin nor settings that a run could change, so `match` and `moments` are
    ignored. A molecule always gets the gas reference that a whole study with this model would use.
    """

    cache: DftCache
    card: ModelCard
    get_potential: Callable[[], Potential]
    """Called only if a result is not cached."""

    criteria: RelaxationCriteria
    has_spin = False

    def get_single_point(
        self,
        atoms: Atoms,
        molecule: bool = False,
        match: SinglePoint | None = None,
        wait: bool = True,
        moments: list[float] | None = None,
    ) -> SinglePoint:
        """Return the cached single point of `atoms`, or compute and cache it."""

        def compute(archive: Path) -> SinglePoint:
            if molecule:
                energy = self.get_relaxation(atoms, molecule).energy
                return SinglePoint(**self._make_fields(energy), molecule=True)
            return SinglePoint(**self._evaluate(atoms))

        name = format_cache_name(atoms, molecule, self.card.identity)
        return self.cache.get_or_compute(name, compute, wait)

    def get_relaxation(
        self,
        atoms: Atoms,
        molecule: bool = False,
        match: SinglePoint | None = None,
        wait: bool = True,
        moments: list[float] | None = None,
    ) -> Relaxation:
        """Return the cached relaxation of `atoms`, or compute and cache it."""
        if molecule:
            name = format_cache_name(atoms, molecule, self.card.identity, "relaxed")
            return self.cache.get_or_compute_relaxation(
                name, lambda archive: self._relax_gas(atoms), wait
            )
        is_fixed = (atoms.get_tags() == FIXED).tolist()
        name = format_cache_name(atoms, molecule, self.card.identity, self.criteria.fmax, is_fixed)
        return self.cache.get_or_compute_relaxation(name, lambda archive: self._relax(atoms), wait)

    def _evaluate(self, atoms: Atoms) -> dict[str, Any]:
        """Return the fields of the `SinglePoint` of `atoms`, with the forces on fixed atoms."""
        atoms = atoms.copy()
        atoms.info.pop(ONLY_FREE_FORCES_KEY, None)
        [prediction] = self.get_potential().evaluate([atoms])
        if not (np.isfinite(prediction.energy) and np.isfinite(prediction.forces).all()):
            raise ConvergenceError(
                f"{self.card.name} gave no finite energy for {atoms.get_chemical_formula()}"
            )
        return self._make_fields(prediction.energy) | {"forces": prediction.forces.tolist()}

    def _relax(self, atoms: Atoms) -> Relaxation:
        settings = RelaxSettings(fmax=self.criteria.fmax, max_steps=self.criteria.max_steps)
        relaxer = Relaxer(self.get_potential(), settings)
        [result] = relaxer.relax([atoms])
        try:
            relaxer.require_converged(result, atoms.get_chemical_formula())
        except RelaxationError as error:
            raise ConvergenceError(f"{self.card.name}: {error}") from error
        return Relaxation(
            **self._evaluate(copy_with_positions(atoms, result.positions)),
            positions=result.positions.tolist(),
            step_count=result.force_calls,
            includes_single_point=False,
        )

    def _relax_gas(self, molecule: Atoms) -> Relaxation:
        """Return the gas reference, with the geometry to which its energy belongs."""
        if references := self.card.atom_references:
            energy = sum(references[symbol] for symbol in molecule.symbols)
        else:
            formula = molecule.get_chemical_formula()
            relaxer = Relaxer(self.get_potential(), RelaxSettings())
            molecule, energy = relax_gas_molecules([formula], relaxer)[formula]
        return Relaxation(
            **self._make_fields(energy),
            molecule=True,
            positions=molecule.positions.tolist(),
            step_count=0,
        )

    def _make_fields(self, energy: float) -> dict[str, Any]:
        return {"code": "model", "energy": energy, "used": self.card.identity}
