"""Settings of materials, bulks, facets and initial configurations."""

import math
import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from aedflow.settings_base import SettingsSection

MAX_MILLER = 4
MAX_EXPLICIT_MILLER = 9
MAX_FACETS = 100  # in one list
_DASHES = "[\N{MINUS SIGN}\N{EN DASH}]"

FACES = ("top", "bottom", "both")  # of a user's slab
SURFACE_DEPTH = 2.0  # Å; OC20 frees the atoms within this of a slab's top
MIN_FIXED_THICKNESS = 3.0  # Å

Miller = tuple[int, int, int]
USER_SLAB_MILLER: Miller = (0, 0, 0)  # the one facet of a slab whose indices are unknown


def parse_miller(value: Any) -> Miller:
    """Parse 211, "(1-10)", "2 1 1", [2, 1, 1], or the four indices of a hexagonal crystal."""
    if isinstance(value, int) and abs(value) < 100:
        # YAML reads 010 as 8 and 012 as 10, and [1, 1, 1] is three facets.
        raise ValueError(f"{value} is not a facet; put indices that begin with 0 in quotes: '001'")
    text = re.sub(_DASHES, "-", str(value)).strip("()[] ")
    has_separator = re.search(r"[\s,]", text)
    indices = [int(index) for index in re.findall(r"-?\d+" if has_separator else r"-?\d", text)]
    if len(indices) == 4 and sum(indices[:3]) == 0:
        del indices[2]
    if len(indices) != 3 or not any(indices) or re.search(r"[^-\d\s,]", text):
        raise ValueError(f"{value} is not three Miller indices, such as 211 or '1-10'")
    h, k, m = (index // math.gcd(*indices) for index in indices)
    if max(abs(h), abs(k), abs(m)) > MAX_EXPLICIT_MILLER:
        raise ValueError(f"{value} has an index over the limit of {MAX_EXPLICIT_MILLER}")
    return h, k, m


def parse_facets(text: str) -> list[Miller]:
    """Parse `111 211`, `111, 1-10`, `(1 1 1) (2 1 1)`, `1,1,1; 2,1,1`, or one facet `1 1 1`."""
    facets: list[str] = []
    for part in re.split(r"[()\[\]{};]", re.sub(_DASHES, "-", text)):
        tokens = [token for token in re.findall(r"[^\s,/&'\"]+", part) if token != "and"]
        are_indices = len(tokens) > 2 and all(re.fullmatch(r"-?\d\d?", token) for token in tokens)
        if are_indices:
            facets.append(" ".join(tokens))
        else:
            facets += tokens
    if len(facets) > MAX_FACETS:
        raise ValueError(f"{len(facets)} facets, more than the limit of {MAX_FACETS}")
    return list(map(parse_miller, facets))


class MaterialsSearch(SettingsSection):
    """A search of the Materials Project by element."""

    elements: list[str] = Field(min_length=1)
    """Elements whose stable, observed phases and binary alloys the Materials Project supplies."""
    ternaries: bool = False
    """Also include ternary alloys of the elements."""
    exclude: list[str] = Field(default_factory=list)
    """Materials to leave out, by their names in the results, such as one that keeps failing."""

    @field_validator("elements", mode="before")
    @classmethod
    def _parse_list(cls, value: Any) -> Any:
        return re.findall(r"[^\s,;-]+", value) if isinstance(value, str) else value


class BulkSettings(SettingsSection):
    """How bulk crystals are symmetrized and relaxed."""

    relax: Literal["vasp", "gpaw", "model", "none"] = "vasp"
    """What relaxes each crystal's cell and positions, with its symmetry kept."""
    symprec: float = Field(0.01, gt=0, le=0.5)
    """How far atoms may be from a symmetry for the crystal to be given that symmetry (Å)."""


class SlabSettings(SettingsSection):
    """The dimensions, fixed atoms and terminations of slabs."""

    min_thickness: float = Field(7.0, ge=4, le=40)
    """Minimum slab thickness: the bulk volume of its atoms divided by its area (Å)."""
    vacuum: float = Field(20.0, ge=12, le=60)
    """Vacuum between a slab and its periodic image (Å)."""
    image_distance: float = Field(8.0, ge=4, le=30)
    """Minimum distance between an adsorbate and its periodic image (Å)."""
    free_depth: float = Field(SURFACE_DEPTH, ge=0, le=37)
    """Atoms within this of a slab's top relax, and so do all exposed ones (Å). At most
    `min_thickness` less 3 Å."""
    terminations: Literal["lowest", "both_faces", "all"] = "both_faces"
    """Both faces of the slab with the lowest surface energy; only the face that relaxes to the
    lower energy, as in the paper; or all terminations. They share the facet's weight equally."""

    @model_validator(mode="after")
    def _validate_free_depth(self) -> "SlabSettings":
        if self.free_depth > max(SURFACE_DEPTH, self.min_thickness - MIN_FIXED_THICKNESS):
            required_thickness = self.free_depth + MIN_FIXED_THICKNESS
            raise ValueError(
                f"free_depth={self.free_depth:g} needs a min_thickness of at least "
                f"{required_thickness:g}"
            )
        return self


class FacetSettings(SlabSettings):
    """Which facets are computed, and their slabs."""

    max_miller: int = Field(2, ge=1, le=MAX_MILLER)
    """The largest Miller index, in the conventional cell."""
    only: list[Annotated[Miller, BeforeValidator(parse_miller)]] = Field(default=[])
    """Compute only these facets, such as [111, "001"], in place of all up to `max_miller`."""

    @field_validator("only", mode="before")
    @classmethod
    def _parse_list(cls, value: Any) -> Any:
        if isinstance(value, str):
            return parse_facets(value)
        return [value] if isinstance(value, int) else value


class StartSettings(SettingsSection):
    """The initial configurations of an adsorbate on a slab."""

    orientations: int = Field(1, ge=1, le=32)
    """Initial configurations per site and binding atom. Raising it keeps the existing ones."""
    seed: int = Field(0, ge=0)
    """Random seed of the orientations, combined with the formula and the facet."""
    every_site: bool = True
    """On a facet that reconstructs, try all the sites that have become distinct, at up to ten
    times the cost. Without them its lowest energy can be missed."""


class RandomAlloySettings(SettingsSection):
    """How many random slabs are sampled for a facet of a random alloy."""

    tolerance: float = Field(0.02, ge=0.005, le=0.5)
    """Slabs are added to a facet until another seed would move its AED by less than this (eV)."""
    max_slabs: int = Field(60, ge=2, le=500)
    """Maximum number of slabs for one facet and adsorbate. The report says if they were too few."""


def format_miller(miller: Miller) -> str:
    """Format `miller` in parentheses, so that a table reader does not parse 001 as 1."""
    return "(slab)" if miller == USER_SLAB_MILLER else "({}{}{})".format(*miller)
