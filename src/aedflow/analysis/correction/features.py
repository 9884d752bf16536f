"""Build the features of the error model from the columns of the configurations table."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from aedflow.analysis.correction.gaussian_process import ErrorFeatures
from aedflow.analysis.names import parse_composition
from aedflow.dft.magnetism import is_magnetic
from aedflow.structures.adsorbate.names import get_canonical_name

TYPICAL_COORDINATION = 8
COORDINATION_UNIT = 2
TYPICAL_BONDED_ATOM_COUNT = 2
MAX_BONDED_ATOM_COUNT = 6
MAX_ELEMENTS = 5  # of a site or a material; the rarer ones are left out
PRIOR_NOISE_STD = 0.1  # eV, the prior σ of a configuration's independent error


class Effect(NamedTuple):
    """An error proportional to `covariate`, with one coefficient per `group_by` group."""

    group_by: tuple[str, ...]
    covariate: str
    prior_scale: float  # eV


def _parse_effects(*rows: tuple[str, str, float]) -> list[Effect]:
    return [
        Effect(tuple(group_by.split()), covariate, scale) for group_by, covariate, scale in rows
    ]


# binding_element: the adsorbate's element that binds to the surface.
# bonded_count: the number of slab atoms that it binds.
# site_elements, elements: the atomic fractions among those atoms, and in the material.
# energy, energy_in_aed: the model's energy minus the mean of the adsorbate, or of the AED.
# magnetic: the fraction of the site's atoms that may carry a spin, which most models ignore.
# elements_by_*: `site_elements` times the deviation of that quantity from its typical value.
SHARED_EFFECTS = _parse_effects(
    ("adsorbate", "", 0.3),
    ("binding_element", "", 0.1),
    ("", "site_elements", 0.05),
    ("binding_element", "site_elements", 0.12),
    ("adsorbate", "site_elements", 0.05),
    ("binding_element", "elements", 0.08),
    ("adsorbate bonded_count", "", 0.04),
    ("binding_element bonded_count", "site_elements", 0.04),
    ("binding_element", "elements_by_bonded_count", 0.04),
    ("binding_element binding_site", "", 0.04),
    ("binding_element binding_site bonded_count coordination", "site_elements", 0.03),
    ("binding_element", "elements_by_coordination", 0.02),
    ("binding_element", "elements_by_energy", 0.1),
    ("binding_element", "coordination", 0.03),
    ("", "energy_in_aed", 0.15),
    ("adsorbate", "energy_in_aed", 0.05),
    ("adsorbate", "energy", 0.2),
    ("", "magnetic", 0.15),
    ("binding_element", "magnetic", 0.15),
)
MATERIAL_EFFECTS = _parse_effects(
    ("material", "", 0.05),
    ("material binding_element", "", 0.05),
    ("material adsorbate", "", 0.05),
    ("material adsorbate", "energy_in_aed", 0.1),
    ("material facet", "", 0.1),
    ("material facet binding_element", "", 0.03),
    ("material binding_element bonded_to", "", 0.08),
    ("material binding_element", "coordination", 0.05),
)


def build_error_features(
    kept: pd.DataFrame, formulas: Mapping[str, str], point_scales: np.ndarray | None = None
) -> ErrorFeatures:
    """Build the features of `kept`, whose column `energy` holds the model's energies.

    A missing column is treated as constant. `point_scales` multiplies each row's per-material
    effects and its noise.
    """
    if point_scales is None:
        point_scales = np.ones(len(kept))
    categories, covariates = _encode_columns(kept, formulas)
    effects = SHARED_EFFECTS + MATERIAL_EFFECTS
    width = sum(covariates[effect.covariate][1].shape[1] for effect in effects)
    columns, values = (np.empty((len(kept), width), dtype) for dtype in (np.int32, np.float32))
    counts = [0]
    owners = []
    offset = 0
    for effect in effects:
        group = np.zeros(len(kept), int)
        for name in effect.group_by:
            group = pd.factorize(group * (categories[name].max() + 1) + categories[name])[0]
        components, covariate_values = covariates[effect.covariate]
        feature_indices, distinct = pd.factorize(
            (group[:, None] * (components.max() + 1) + components).ravel()
        )
        column_slice = slice(offset, offset + covariate_values.shape[1])
        offset = column_slice.stop
        columns[:, column_slice] = sum(counts) + feature_indices.reshape(len(kept), -1)
        values[:, column_slice] = covariate_values
        counts.append(len(distinct))
        if effect in MATERIAL_EFFECTS:
            values[:, column_slice] *= point_scales[:, None]
            owners.append(np.empty(len(distinct), int))
            owners[-1][feature_indices.reshape(len(kept), -1)] = categories["material"][:, None]
    row_offsets = np.arange(0, columns.size + 1, width, dtype=np.min_scalar_type(-columns.size - 1))
    return ErrorFeatures(
        sparse.csr_array((values.ravel(), columns.ravel(), row_offsets), (len(kept), sum(counts))),
        categories["material"],
        np.repeat(np.arange(len(effects)), counts[1:]),
        sum(counts[: len(SHARED_EFFECTS) + 1]),
        np.concatenate(owners),
        np.array([*(effect.prior_scale for effect in effects), PRIOR_NOISE_STD]),
        point_scales,
    )


# The component indices of a covariate and their values, each of shape (row, component).
_Covariate = tuple[np.ndarray, np.ndarray]


def _encode_columns(
    kept: pd.DataFrame, formulas: Mapping[str, str]
) -> tuple[dict[str, np.ndarray], dict[str, _Covariate]]:
    """Return each row's integer category codes and its covariates, both by name."""
    blank = pd.Series("", kept.index)
    text = {
        name: kept.get(name, blank).fillna("")
        for name in ("material", "adsorbate", "facet", "binding_site", "bonded_to", "bound_by")
    }
    binding_element = _map_unique_values(
        text["bound_by"].where(text["bound_by"] != "", text["adsorbate"]), _get_binding_element
    )
    categories = {name: pd.factorize(column)[0] for name, column in text.items()}
    categories["binding_element"] = pd.factorize(binding_element)[0]
    bonded_count = _map_unique_values(text["bonded_to"], _count_atoms).to_numpy(int)
    categories["bonded_count"] = pd.factorize(bonded_count)[0]

    formula = _map_unique_values(text["material"], lambda name: formulas.get(name) or name)
    energy = kept["energy"].astype(float)
    coordination = kept.get("coordination", pd.Series(np.nan, kept.index)).astype(float)
    categories["coordination"] = pd.factorize(coordination.round(1), use_na_sentinel=False)[0]
    scalar_covariates = {
        "": pd.Series(1.0, kept.index),
        "coordination": ((coordination - TYPICAL_COORDINATION) / COORDINATION_UNIT).fillna(0),
        "energy": energy - energy.groupby(categories["adsorbate"]).transform("mean"),
        "energy_in_aed": energy
        - energy.groupby([categories["material"], categories["adsorbate"]]).transform("mean"),
    }
    site = text["bonded_to"].where(text["bonded_to"] != "", formula)
    magnetic_fraction = _map_unique_values(site, _compute_magnetic_fraction)
    scalar_covariates["magnetic"] = magnetic_fraction.astype(float)
    single_component = np.zeros((1, 1), int)
    covariates = {
        name: (single_component, values.to_numpy()[:, None])
        for name, values in scalar_covariates.items()
    }
    covariates["elements"] = _encode_compositions(formula)
    elements, fractions = _encode_compositions(site)
    covariates["site_elements"] = elements, fractions
    excess_bonded_count = np.where(
        bonded_count, bonded_count.clip(max=MAX_BONDED_ATOM_COUNT) - TYPICAL_BONDED_ATOM_COUNT, 0
    )
    slopes = {
        "bonded_count": excess_bonded_count,
        "coordination": scalar_covariates["coordination"],
        "energy": scalar_covariates["energy_in_aed"],
    }
    for name, slope in slopes.items():
        covariates[f"elements_by_{name}"] = (
            elements,
            fractions * np.asarray(slope, np.float32)[:, None],
        )
    return categories, covariates


def _map_unique_values(column: pd.Series, function: Callable[[str], object]) -> pd.Series:
    return column.map({value: function(value) for value in column.unique()})


def _get_binding_element(name: str) -> str:
    """Return the first element other than H (O for OCH3 and O2), or else `name` itself."""
    return next(
        (symbol for symbol in parse_composition(get_canonical_name(name)) if symbol != "H"), name
    )


def _count_atoms(formula: str) -> int:
    return sum(int(count or 1) for count in re.findall(r"[A-Z][a-z]?(\d{0,3})", formula))


def _compute_magnetic_fraction(formula: str) -> float:
    return sum(
        fraction for symbol, fraction in parse_composition(formula).items() if is_magnetic([symbol])
    )


def _encode_compositions(formulas: pd.Series) -> _Covariate:
    """Return each row's element indices and atomic fractions; zero if it is not a formula."""
    codes, distinct = pd.factorize(formulas)
    compositions = [
        sorted(parse_composition(text).items(), key=lambda item: -item[1]) for text in distinct
    ]
    width = np.clip(max(map(len, compositions)), 1, MAX_ELEMENTS)
    elements = np.zeros((len(compositions), width), np.int16)
    fractions = np.zeros((len(compositions), width))
    element_indices: dict[str, int] = {}
    for row, composition in enumerate(compositions):
        for column, (symbol, fraction) in enumerate(composition[:width]):
            elements[row, column] = element_indices.setdefault(symbol, len(element_indices))
            fractions[row, column] = fraction
    return elements[codes], fractions.astype(np.float32)[codes]
