"""The result of a transition-state search. Reading it does not import the optimizer."""

from dataclasses import dataclass, field

import numpy as np
from ase import Atoms

SEARCH_VERSION = 2  # for cache keys; increase it if a change invalidates stored results
VERIFIED, NO_BARRIER, SEARCH_FAILED = "verified", "no barrier", "search failed"


@dataclass(frozen=True)
class TransitionState:
    """The lowest verified saddle point of one step on one slab, or the reason for having none."""

    status: str
    reason: str  # empty if verified
    slab: Atoms  # the lowest clean slab found
    slab_energy: float  # total, eV
    force_calls: int  # including the verification
    verification_force_calls: int = 0  # of the reported saddle point
    atoms: Atoms | None = None
    bond: tuple[int, int] | None = None  # indices into `atoms`
    energy: float = np.nan  # total, eV
    imaginary_frequency: float = np.nan  # cm⁻¹, positive
    # cm⁻¹, ascending, without the reaction mode; a soft mode may be negative (imaginary)
    frequencies: np.ndarray = field(default_factory=lambda: np.empty(0))
