"""The inputs of the analysis and the report."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from ase import Atoms

    from aedflow.analysis.correction.correction import Correction


@dataclass(frozen=True)
class CrystalLattice:
    """The cell and point group of a crystal, for its Wulff shape."""

    cell: np.ndarray  # (3, 3) rows of the relaxed conventional cell, Å
    rotations: np.ndarray  # (n, 3, 3) Cartesian point operations, inversion included


@dataclass(frozen=True)
class ScreeningData:
    """Adsorption energies and their metadata. Units are eV and Å.

    For external energies, only the first three fields are set, and the tables have only the columns
    marked *.
    """

    adsorbates: list[str]
    """The adsorbate names of the AEDs, without the star, in the user's order."""

    materials: pd.DataFrame
    """One row per material of the study: material*, formula, status* (ok, excluded, failed),
    reason*, validation* (passed, rejected, failed, none), emae* (NaN if none), magnetic (bool),
    log (a path, for failures). Only those with status ok are clustered and ranked."""

    configurations: pd.DataFrame
    """One row per initial configuration: material*, facet, adsorbate*, start (int), energy*,
    force_calls, status* (one of `selection.STATUSES`), reason, start_site, binding_site, bonded_to,
    bound_by, coordination, weight, site_density (multiplicity of a kept configuration per Å²),
    copies (multiplicity per surface atom), facet_kind (step or terrace), frequencies (text, or
    empty), free_energy, interaction. Excluded and failed materials may have rows, and so may a
    reaction's species beyond `adsorbates`."""

    facets: pd.DataFrame | None = None
    """One row per surface: material, facet (such as "(111)"; "(100)a" and "(100)b" where several
    terminations are kept), h, k, l, cut (int; both sides of one slab share it and their
    surface energy), n_atoms, image_distance, surface_energy (eV/Å²), reconstruction (Å)."""

    dft: pd.DataFrame | None = None
    """One row per DFT sample: material, adsorbate, facet, start, sample (min, median, max, full for
    the additional points of a full validation, chosen in a round, or refined for the first step of
    a relaxation), energy, dft_energy (NaN if it failed), gain (the estimated DFT relaxation
    energy), gain_uncertainty, reason. A failed sample may have no facet, start and energy."""

    lattices: dict[str, CrystalLattice] = field(default_factory=dict)

    structure_loader: "Callable[[Mapping[str, Any]], Atoms] | None" = None
    """Return the structure of a row of `configurations`, with OC20 tags. Reads a file whenever the
    material, facet or adsorbate differs from that of the previous call."""

    provenance: dict[str, Any] = field(default_factory=dict)
    """format_version; packages {name: version}; settings (all of them, as JSON values);
    model {name, sha256, task, theory, known_error (a sentence), error (eV, or None), bulk_theory};
    reactions {adsorbate: such as "H2O + * → *OH + 1/2 H2"}."""

    cost_estimator: Callable[[str, str, str], float] | None = None
    """Estimate the core-hours of a DFT sample from its material, facet and adsorbate, or those of
    the clean slab if the adsorbate is empty."""

    needs_correction: bool = False
    """Whether the energies still have to be corrected from the column `dft_energy`."""

    max_error: float = np.inf
    """The mean held-out error after correction, in eV, above which a material is excluded."""

    correction: "Correction | None" = None
    """Set by `apply_correction`, unless there are neither DFT samples nor stated uncertainties."""

    interactions: pd.DataFrame | None = None
    """The computed lateral interactions: material, facet, adsorbate, interaction (the rise of the
    differential adsorption energy from zero to full coverage; NaN if unknown), coverage, status."""

    transition_states: pd.DataFrame | None = None
    """One row per searched facet and step: material, facet, step (its text), status, reason,
    formula, model_energy (against the gases), frequencies, the site's columns, and any dft_energy,
    gain and gain_uncertainty. Or a finished study's transition_states.csv."""

    transition_state_loader: "Callable[[Mapping[str, Any]], Atoms] | None" = None
    """Return the structure of a verified row of the table `transition_states`."""

    refinement: pd.DataFrame | None = None
    """One row per DFT relaxation, with the columns of refinement.csv. Its results are already in
    `configurations`, as `relaxed_energy` and in the status and site."""

    @property
    def species_names(self) -> list[str]:
        """The names of `adsorbates`, followed by those of any further species."""
        return list(dict.fromkeys([*self.adsorbates, *self.configurations["adsorbate"].unique()]))
