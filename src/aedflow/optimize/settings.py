"""Settings of relaxations and of duplicate detection."""

from typing import Any, Literal

from pydantic import Field

from aedflow.settings_base import SettingsSection

# Å; a relaxed slab that breaks the symmetry of the unrelaxed slab by more is reconstructed.
RECONSTRUCTION_THRESHOLD = 0.2
SLAB_ENERGY_TOLERANCE = 0.005  # eV; within this a slab is not replaced, so that adsorbates share it
# The statuses of a configuration that reached a minimum with no anomaly.
VALID_STATUSES = ("kept", "duplicate")
STOPPED_EARLY = "stopped early"  # the reason recorded for a duplicate found by early stopping


class RelaxSettings(SettingsSection):
    """Convergence criteria of a relaxation."""

    fmax: float = Field(0.03, ge=0.003, le=0.5)
    """The maximum residual force on a free atom (eV/Å)."""
    max_steps: int = Field(300, ge=1, le=10_000)
    """Force calls after which a relaxation counts as unconverged."""


class DuplicateSettings(SettingsSection):
    """Criteria by which two relaxed configurations are the same minimum."""

    rule: Literal["site", "literal"] = "site"
    """`site` compares binding atoms and energies, allowing for symmetry. `literal` is the paper's
    wording: all of the adsorbate's atoms within 0.1 Å in each direction."""
    distance: float = Field(0.4, gt=0, le=1)
    """The tolerance of the `site` rule on the positions of binding atoms (Å)."""
    energy: float = Field(0.05, gt=0, le=1)
    """The tolerance of the `site` rule on energies (eV)."""
    stop_early: bool = True
    """Stop a relaxation that is converging to a known minimum. None is stopped under the
    `literal` rule, or with a distance or an energy below the default."""

    @property
    def criteria(self) -> dict[str, Any]:
        """The settings that define a duplicate."""
        return self.model_dump(exclude={"stop_early"})

    @property
    def can_stop_early(self) -> bool:
        """Whether early stopping is enabled and the tolerances are at least the defaults."""
        defaults = DuplicateSettings()
        is_coarse = self.distance >= defaults.distance and self.energy >= defaults.energy
        return self.stop_early and self.rule == "site" and is_coarse
