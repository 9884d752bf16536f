"""Average the rates of sites over a facet or over a material's whole surface."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from aedflow.analysis.aed.weights import count_terminations

# A particle has edges, which are steps, even if its Wulff shape has no stepped facet.
MIN_STEP_FRACTION = 0.05


@dataclass(frozen=True)
class AverageRates:
    """The rate of each surface, and the contribution of each site to it."""

    log_rates: np.ndarray  # (surface,), ln |rate|; NaN if a site is unsolved
    signs: np.ndarray  # (surface,)
    sensitivities: sparse.csr_array  # (surface, site): ∂ ln |rate| / ∂ ln |site rate|
    weights: sparse.csr_array  # (surface, site): their magnitudes, normalized to a sum of 1

    @property
    def production_log_rates(self) -> np.ndarray:
        """`log_rates`, with −∞ for a solved surface that makes no product."""
        return np.where((self.signs > 0) | np.isnan(self.log_rates), self.log_rates, -np.inf)


@dataclass(frozen=True)
class SurfaceAverage:
    """R = Σ_g A_g exp(Σ_{i∈g} a_i ln r_i / A_g), where A_g sums the areas a_i of group g."""

    surface_count: int
    surface_indices: np.ndarray  # (site,): the facet or material
    groups: np.ndarray  # (site,), distinct between surfaces
    areas: np.ndarray  # (site,); a site without area is ignored

    def average_rates(self, log_rates: np.ndarray, signs: np.ndarray) -> AverageRates:
        """Average ln |rate| of the sites. Those that consume the product are a negative group."""
        sites = np.flatnonzero((self.areas > 0) & ~np.isneginf(log_rates))
        is_negative = signs[sites] < 0
        _, first_indices, groups = np.unique(
            2 * self.groups[sites] + is_negative, return_index=True, return_inverse=True
        )
        group_areas = np.bincount(groups, self.areas[sites])
        site_weights = self.areas[sites] / group_areas[groups]
        group_logs = np.log(group_areas) + np.bincount(groups, site_weights * log_rates[sites])
        surfaces = self.surface_indices[sites][first_indices]
        scales = np.full(self.surface_count, -np.inf)
        np.fmax.at(scales, surfaces, group_logs)
        magnitudes = np.exp(group_logs - scales[surfaces])
        terms = np.where(is_negative[first_indices], -magnitudes, magnitudes)
        totals = np.bincount(surfaces, terms, self.surface_count)
        gross_totals = np.bincount(surfaces, magnitudes, self.surface_count)

        def build_matrix(group_shares: np.ndarray) -> sparse.csr_array:
            values = group_shares[groups] * site_weights
            shape = self.surface_count, len(self.areas)
            return sparse.csr_array((values, (surfaces[groups], sites)), shape)

        with np.errstate(divide="ignore", invalid="ignore"):  # a total of zero has the sign 0
            return AverageRates(
                scales + np.log(np.abs(totals)),
                np.sign(totals),
                build_matrix(terms / totals[surfaces]),
                build_matrix(magnitudes / gross_totals[surfaces]),
            )


def compute_area_fractions(facets: pd.DataFrame, is_structure_sensitive: bool) -> np.ndarray:
    """Compute each facet's fraction of its material's surface; zero if it lacks an adsorbate."""
    materials = facets["material"]
    is_complete = facets["missing"] == ""
    equal_areas = is_complete / count_terminations(facets)
    has_shape = facets["wulff_share"].groupby(materials).transform("sum") > 0
    areas = (is_complete * facets["wulff_share"].fillna(0)).where(has_shape, equal_areas)
    areas = _normalize_within_materials(areas, materials)
    if is_structure_sensitive:
        is_step = facets["facet_kind"] == "step"
        edge_areas = _normalize_within_materials(equal_areas * is_step, materials)
        step_totals = (areas * is_step).groupby(materials).transform("sum")
        deficits = (MIN_STEP_FRACTION - step_totals).clip(lower=0)
        deficits *= edge_areas.groupby(materials).transform("sum")  # zero without a stepped facet
        terrace_areas = areas * (1 - deficits / (1 - step_totals).clip(lower=MIN_STEP_FRACTION))
        areas = (areas + deficits * edge_areas).where(is_step, terrace_areas)
    return areas.to_numpy(float)


def _normalize_within_materials(areas: pd.Series, materials: pd.Series) -> pd.Series:
    return (areas / areas.groupby(materials).transform("sum")).fillna(0)
