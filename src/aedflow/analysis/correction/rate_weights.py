"""Weight the configurations by their effect on their material's rate."""

import numpy as np
import pandas as pd
from ase.units import kB

from aedflow.analysis.activity.results import ActivityResults
from aedflow.analysis.activity.site_rates import solve_site_rates

# eV. At the top of a volcano the derivative is zero, yet a typical error lowers the rate.
ENERGY_SHIFT = 0.1
MIN_SITE_WEIGHT = 1e-4


def compute_rate_weights(activity: ActivityResults, materials: list[str]) -> pd.DataFrame:
    """Tabulate the `material`, `species` index, configuration `row` and `weight` of each state.

    The weight is kT |Δ ln(rate)| / ΔE for a shift of that configuration's energy: its site's share
    of the rate times the species' degree of rate control. That includes its coverage, and the
    barriers that scale with its energy. `materials` must be ranked.
    """
    model = activity.model
    indices = pd.Index(activity.materials["material"]).get_indexer(pd.Index(materials))
    site_weights = activity.site_weights[indices].tocoo()
    is_relevant = site_weights.data > MIN_SITE_WEIGHT
    sites = site_weights.col[is_relevant]
    surfaces = model.surfaces.select(sites)
    rates = solve_site_rates(model.reaction, surfaces)
    rows = model.sites.rows[sites]
    changes = np.zeros(rows.shape)
    for species in np.flatnonzero((rows >= 0).any(axis=0)):
        for shift in (-ENERGY_SHIFT, ENERGY_SHIFT):
            shifted = solve_site_rates(
                model.reaction,
                surfaces.shift_energies(shift * np.eye(rows.shape[1])[species]),
                rates.states.log_coverages,
            )
            change = np.nan_to_num(np.abs(shifted.log_rates - rates.log_rates), posinf=0)
            changes[:, species] += change / 2
    weights = site_weights.data[is_relevant, None] * changes
    entries, species_indices = np.nonzero(rows >= 0)  # an estimated species has no row
    states = pd.DataFrame(
        {
            "material": np.array(materials)[site_weights.row[is_relevant][entries]],
            "species": species_indices,
            "row": rows[entries, species_indices],
            "weight": weights[rows >= 0] * kB * model.reaction.temperature / ENERGY_SHIFT,
        }
    )
    return states.groupby(["material", "species", "row"], as_index=False).sum()
