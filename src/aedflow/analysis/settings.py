"""Settings of the analysis and the report. Changing one reruns no relaxation."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator

from aedflow.errors import InputError
from aedflow.settings_base import SettingsSection
from aedflow.structures.adsorbate.names import get_canonical_name, make_name_resolver, strip_stars
from aedflow.thermo.settings import ReactionSettings

Weighting = Literal["configurations", "sites", "wulff"]
DistanceMetric = Literal["wasserstein", "shape"]
BarrierChoice = Literal["auto", "computed", "estimated"]


class AedSettings(SettingsSection):
    """The binning and weighting of adsorption energy distributions."""

    bin_width: float = Field(0.1, ge=0.01, le=1)
    """Width of the bins, eV. They are centered on its multiples."""

    weighting: Weighting = "configurations"
    """`configurations`: each unique configuration counts once, as in the paper, or by its `weight`
    on a facet with two terminations or added sites. `sites`: each counts by its multiplicity per
    area, and all facets have equal areas. `wulff`: as `sites`, with the Wulff shape's areas."""


class ClusteringSettings(SettingsSection):
    """The distance metric and threshold of the clustering."""

    distance: DistanceMetric = "wasserstein"
    """`wasserstein`: the paper's Eq. 1, in eV. `shape`: the same measure on the heights of the
    bins, which ignores where on the energy axis an AED lies."""

    threshold: float | None = Field(None, ge=0)
    """The Ward distance at which the tree is cut. Chosen from the data unless set."""


class ResamplingSettings(SettingsSection):
    """The bootstrap that estimates cluster support and rank intervals."""

    samples: int = Field(200, ge=0, le=10_000)
    """Resamples behind each cluster's support and each rank's interval; 0 leaves both out."""

    model_error: float | None = Field(None, ge=0, le=5)
    """Mean absolute error, eV, assumed for a material without an EMAE. Unless set, the model's
    known error."""

    seed_error: float = Field(0.035, ge=0, le=1)
    """Mean shift, eV, of a molecule's AED between random seeds of the initial orientations."""

    seed: int = Field(0, ge=0)
    """Seed of the resampling."""


class KineticsSettings(SettingsSection):
    """The explicit transition states of the leading materials."""

    transition_states: int | Literal["all", "auto"] = "auto"
    """How many leading materials get them, besides the references: a number, `all`, or 0 for none
    at all. `auto` is 5 if they can enter the rate, and else 0."""

    barriers: BarrierChoice = "auto"
    """Which barrier enters the rate where both exist: `computed`, `estimated` by the scaling line,
    or `auto`, the one whose measured error is smaller."""

    @field_validator("transition_states", mode="before")
    @classmethod
    def _validate_leader_count(cls, value: Any) -> Any:
        is_count = type(value) in (int, str) and str(value).isdecimal()
        if not (is_count or value in ("all", "auto")):
            raise ValueError(f"must be a whole number from 0, all or auto, got {value!r}")
        return value


class FeatureSettings(SettingsSection):
    """The optional columns of features.csv."""

    magpie: bool = False
    """Add Magpie composition features to features.csv. Needs `pip install matminer`."""


class AnalysisSettings(SettingsSection):
    """All settings of the analysis."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    reaction: ReactionSettings | None = None
    """The reaction whose activity is estimated: a name, a `.yaml` file, the keys below, or `none`.
    Unless set, `methanol` in a study that has its four adsorbates."""

    barriers: Path | None = None
    """A table of your own barriers, which replace the reaction's: the columns `material`, `step`
    and `barrier` (eV), and optionally `facet` and `uncertainty`."""

    kinetics: KineticsSettings = KineticsSettings()
    """Which materials get explicit transition states."""

    references: list[str] = Field(default_factory=list)
    """Known good catalysts, by name or by formula in any element order, or one of their facets, as
    in `Cu(211)`. Candidates are ranked by their distance to the nearest one."""

    tested: list[str] = Field(default_factory=list)
    """Already tried in the laboratory: ranked, but marked as not new. Names, formulas, or
    chemical systems such as Zn-Pd."""

    aed: AedSettings = AedSettings()
    """How energies become distributions."""

    clustering: ClusteringSettings = ClusteringSettings()
    """How distributions are compared and grouped."""

    windows: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """Sabatier windows in eV, such as `{OH: [-0.5, 0.0]}`. Each candidate gets the fraction of its
    sites inside each window."""

    resampling: ResamplingSettings = ResamplingSettings()
    """How the uncertainty of clusters and ranks is estimated."""

    features: FeatureSettings = FeatureSettings()
    """What goes into the table for machine learning."""

    @field_validator("reaction", mode="before")
    @classmethod
    def _parse_disabled_reaction(cls, value: Any) -> Any:
        return None if isinstance(value, str) and value.strip().lower() == "none" else value

    @field_validator("windows")
    @classmethod
    def _validate_windows(
        cls, windows: dict[str, tuple[float, float]]
    ) -> dict[str, tuple[float, float]]:
        validated: dict[str, tuple[float, float]] = {}
        for name, (low, high) in windows.items():
            adsorbate = strip_stars(name)
            if get_canonical_name(adsorbate) in map(get_canonical_name, validated):
                raise ValueError(f"{adsorbate} has two windows")
            if low >= high:
                raise ValueError(f"the window of {adsorbate} must be [low, high] with low < high")
            validated[adsorbate] = (low, high)
        return validated

    def with_adsorbate_names(self, adsorbates: Sequence[str]) -> Self:
        """Return a copy whose `windows` are keyed by their aliases in `adsorbates`."""
        resolve_name = make_name_resolver(adsorbates)
        windows = {resolve_name(name): window for name, window in self.windows.items()}
        return self.model_copy(update={"windows": windows})


def validate_analysis_settings(
    settings: AnalysisSettings,
    adsorbates: Sequence[str] | None = None,
    species_names: Sequence[str] | None = None,
) -> list[str]:
    """Return the errors that would stop the analysis, so that they are reported before a run.

    `species_names` lists all species with energies, if there are more than the AEDs' `adsorbates`.
    """
    errors = []
    if settings.features.magpie and find_spec("matminer") is None:
        errors.append("features.magpie=true requires matminer: pip install matminer")
    if adsorbates is not None:
        errors += [
            f"windows: {name} is not among the adsorbates ({', '.join(adsorbates)})"
            for name in settings.with_adsorbate_names(adsorbates).windows
            if name not in adsorbates
        ]
    if settings.reaction:
        errors += _validate_reaction(
            settings.reaction, species_names or adsorbates, settings.barriers
        )
    elif settings.barriers:
        errors.append(f"barriers={settings.barriers} requires a reaction")
    elif (count := settings.kinetics.transition_states) not in (0, "auto"):
        errors.append(f"kinetics.transition_states={count} requires a reaction")
    return errors


def _validate_reaction(
    settings: ReactionSettings, adsorbates: Sequence[str] | None, barrier_path: Path | None
) -> list[str]:
    from aedflow.thermo.reaction import load_reaction  # lazy, since it imports NumPy

    try:
        reaction = load_reaction(settings, adsorbates or ())
        if barrier_path:
            from aedflow.analysis.activity.barrier_table import read_barrier_table

            read_barrier_table(barrier_path, reaction)
    except InputError as error:
        return [str(error)]
    required = reaction.adsorbates
    if adsorbates is None or set(required) <= set(adsorbates):
        return []
    return [
        f"the reaction {settings.name or settings.file} needs "
        f"{', '.join(name for name in required if name not in adsorbates)}, but the adsorbates are "
        f"{', '.join(adsorbates)}"
    ]
