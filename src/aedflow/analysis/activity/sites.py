"""Reduce the configurations on each facet to a few site classes, with one energy per species."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from ase.data import chemical_symbols
from scipy import constants

from aedflow.analysis.activity.free_energies import FACET_KEY_COLUMNS
from aedflow.analysis.facet_names import normalize_facet
from aedflow.kinetics.mechanism import SITE_AREA
from aedflow.simulation.adsorption.table import DOPANT_SURFACE_FRACTION
from aedflow.structures.elements import NONMETALS
from aedflow.thermo.reaction import Reaction

SITE_CLASS_COUNT = 4
STEP_COORDINATION = 8  # a mean below it needs an atom with seven neighbors or fewer
# In a normalized name: the word step, or Miller indices with one above 1, as in Ru(211)a.
STEP_FACET_PATTERN = r"(?i:step)|\((?=[-\d ]*[2-9])(?:-?\d ?){3,}\)"
# The chemically distinct parts of a facet. Sites bonded only to nonmetals are the support.
COMPONENTS = ["metal", "dopant", "support"]
METAL, DOPANT, SUPPORT = range(len(COMPONENTS))
DEFAULT_METAL_FRACTION = 0.5  # beside a support, if the table has no multiplicities
_NONMETAL_SYMBOLS = {chemical_symbols[number] for number in NONMETALS}


@dataclass(frozen=True)
class Sites:
    """The site classes of all facets that have every required adsorbate."""

    facets: pd.DataFrame  # material, facet, facet_kind, wulff_share, missing; incomplete ones too
    facet_indices: np.ndarray  # (site,), into `facets`
    components: np.ndarray  # (site,), into `COMPONENTS`
    fractions: np.ndarray  # (site,), of the facet's surface atoms
    rows: np.ndarray  # (site, species): the index label of the configuration, or -1

    def get_values(self, column: pd.Series) -> np.ndarray:
        """Look up `column` of the configurations, shape (site, species); NaN without a row."""
        return column.reindex(self.rows.ravel()).to_numpy(float).reshape(self.rows.shape)


def build_sites(kept: pd.DataFrame, reaction: Reaction, required: list[str]) -> Sites:
    """Pair the species' free-energy distributions on each facet by quantile.

    `kept` has the kept configurations, with the column `free_energy` for the reaction's species.
    A facet that lacks a species in `required` has no sites.
    """
    facet_index = kept.groupby(FACET_KEY_COLUMNS, sort=False).ngroup()
    facets = kept[FACET_KEY_COLUMNS].drop_duplicates(ignore_index=True)
    facets["facet_kind"] = _classify_facets(kept, facet_index, facets)
    wulff_shares = kept.get("wulff_share", pd.Series(np.nan, kept.index))
    facets["wulff_share"] = wulff_shares.groupby(facet_index).first().to_numpy(float)

    rows = pd.DataFrame(
        {
            "facet": facet_index,
            "component": _assign_components(kept, facet_index),
            "species": pd.Index(reaction.species_names).get_indexer(kept["adsorbate"]),
            "free_energy": kept["free_energy"],
            "multiplicity": _get_multiplicities(kept),
            "weight": kept.get("weight", 1.0),
        }
    ).query("species >= 0")
    fractions = _compute_component_fractions(rows, len(facets))
    selected = _select_quantile_rows(rows, fractions, len(reaction.species_names))
    # A species that does not stay on a minor component slides to the main one.
    main = selected[np.arange(len(facets)), fractions.argmax(axis=1)]
    selected = np.where(selected < 0, main[:, None], selected)

    is_missing = (selected[:, :, 0] < 0) & np.isin(reaction.species_names, required)
    is_complete = ~is_missing.any(axis=2) & (fractions > 0)
    facets["missing"] = [
        "" if complete.any() else ", ".join(np.array(reaction.species_names)[missing.any(axis=0)])
        for complete, missing in zip(is_complete, is_missing, strict=True)
    ]
    # Merge each class into the first one with the same configurations.
    is_same = (selected[:, :, :, None] == selected[:, :, None]).all(axis=4)
    is_first = is_same.argmax(axis=3) == np.arange(SITE_CLASS_COUNT)
    indices = np.nonzero(is_complete[:, :, None] & is_first)
    class_fractions = fractions[:, :, None] * is_same.mean(axis=3)
    return Sites(facets, indices[0], indices[1], class_fractions[indices], selected[indices])


def _select_quantile_rows(
    rows: pd.DataFrame, fractions: np.ndarray, species_count: int
) -> np.ndarray:
    """Return the label of each class's median row, shape (facet, component, class, species).

    Configurations on the same atoms exclude each other, so only the lowest ones that fill one
    monolayer count. Without multiplicities, all rows count by their weight.
    """
    rows = rows.sort_values("free_energy", kind="stable")
    keys = (rows["facet"].to_numpy(), rows["component"].to_numpy(), rows["species"].to_numpy())
    shape = (*fractions.shape, species_count)
    distributions = np.ravel_multi_index(keys, shape)
    is_counted = rows["multiplicity"].notna().groupby(distributions).transform("all")
    weights = rows["weight"].where(rows["weight"] > 0, 1.0)
    amounts = rows["multiplicity"].where(is_counted, weights).groupby(distributions)
    capacities = np.where(is_counted, fractions[keys[:2]], np.inf)
    cumulative = amounts.cumsum() / np.minimum(amounts.transform("sum"), capacities)
    selected = np.full((SITE_CLASS_COUNT, np.prod(shape)), -1)
    for index in range(SITE_CLASS_COUNT):
        is_reached = (cumulative >= (index + 0.5) / SITE_CLASS_COUNT - 1e-9).to_numpy()
        reached, first_indices = np.unique(distributions[is_reached], return_index=True)
        selected[index, reached] = rows.index[is_reached][first_indices]
    return np.moveaxis(selected.reshape(SITE_CLASS_COUNT, *shape), 0, 2)


def _assign_components(kept: pd.DataFrame, facet_index: pd.Series) -> np.ndarray:
    """Return each row's index in `COMPONENTS`. On a doped facet, the host's rows have weight 0."""
    is_host = kept.get("weight", pd.Series(1.0, kept.index)) == 0
    is_dopant = ~is_host & is_host.groupby(facet_index).transform("any")
    bonded_to = kept.get("bonded_to", pd.Series("", kept.index)).fillna("")
    is_support = bonded_to.isin([name for name in bonded_to.unique() if is_nonmetallic(name)])
    # A physisorbed molecule lies on the support, if there is one.
    is_support |= (bonded_to == "") & is_support.groupby(facet_index).transform("any")
    return np.select([is_dopant, is_support], [DOPANT, SUPPORT], METAL)


def is_nonmetallic(formula: str) -> bool:
    """Return whether `formula` has atoms, and only those of nonmetals."""
    symbols = set(re.findall("[A-Z][a-z]?", formula))
    return bool(symbols) and symbols <= _NONMETAL_SYMBOLS


def _compute_component_fractions(rows: pd.DataFrame, facet_count: int) -> np.ndarray:
    """Estimate each component's fraction of the surface atoms, shape (facet, component)."""
    lowest = rows.groupby(["facet", "component"])["multiplicity"].min()
    # The rarest configuration on a supported atom occurs once per such atom.
    fractions = np.zeros((facet_count, len(COMPONENTS)))
    indices = tuple(lowest.index.get_level_values(level).to_numpy(int) for level in range(2))
    fractions[indices] = lowest.fillna(DEFAULT_METAL_FRACTION).clip(upper=1)
    has_support = fractions[:, SUPPORT] > 0
    fractions[~has_support & (fractions[:, DOPANT] > 0), DOPANT] = DOPANT_SURFACE_FRACTION
    remainder_components = np.where(has_support, SUPPORT, METAL)
    fractions[np.arange(facet_count), remainder_components] = 0
    remainders = np.maximum(1 - fractions.sum(axis=1), DOPANT_SURFACE_FRACTION)
    fractions[np.arange(facet_count), remainder_components] = remainders
    return np.asarray(fractions / fractions.sum(axis=1, keepdims=True))


def _get_multiplicities(rows: pd.DataFrame) -> pd.Series:
    """Return each row's multiplicity per surface atom, or NaN if the table does not state it."""
    multiplicities = pd.Series(np.nan, rows.index)
    for name, factor in (("copies", 1), ("site_density", SITE_AREA / constants.angstrom**2)):
        if name in rows:
            multiplicities = multiplicities.fillna(factor * rows[name].where(rows[name] > 0))
    return multiplicities


def _classify_facets(
    kept: pd.DataFrame, facet_index: pd.Series, facets: pd.DataFrame
) -> np.ndarray:
    """Classify facets as step or terrace by `facet_kind`, or else by coordination and name."""
    names = facets["facet"]
    step_names = [
        name for name in names.unique() if re.search(STEP_FACET_PATTERN, normalize_facet(name))
    ]
    is_step = names.isin(step_names).to_numpy(bool)
    if "coordination" in kept:
        is_step = (
            is_step | (kept["coordination"].groupby(facet_index).min() < STEP_COORDINATION).values
        )
    kinds = np.where(is_step, "step", "terrace")
    if "facet_kind" not in kept:
        return kinds
    stated = kept["facet_kind"].replace("", None).groupby(facet_index).first()
    return np.where(stated.isna(), kinds, stated).astype(str)
