"""Define and load a study's settings."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Discriminator, Field, Tag, field_validator, model_validator

from aedflow.analysis.settings import AnalysisSettings
from aedflow.config.nanoclusters import NanoclusterSettings
from aedflow.dft.magnetism import is_magnetic
from aedflow.dft.settings import DftCode, GpawSettings, ValidationSettings, VaspSettings
from aedflow.io.yaml_loader import read_yaml, validate_settings
from aedflow.optimize.settings import DuplicateSettings, RelaxSettings
from aedflow.potentials.dispersion import has_dispersion
from aedflow.potentials.settings import ModelSettings
from aedflow.structures.adsorbate.names import get_canonical_name
from aedflow.structures.settings import (
    BulkSettings,
    FacetSettings,
    MaterialsSearch,
    RandomAlloySettings,
    StartSettings,
)

CONFIG_FILE = Path("config/config.yaml")
PAPER_ELEMENTS = "K V Mn Fe Co Ni Cu Zn Ga Y Ru Rh Pd Ag In Ir Pt Au"
PAPER_ADSORBATES = ["H", "OH", "OCHO", "OCH3"]
# Each of these selects one thing, so an override replaces it instead of being merged.
NON_MERGED_KEYS = ("materials", "model", "reaction")
# Left blank, these would silently start the paper's study.
NON_EMPTY_KEYS = {"materials", "model", "adsorbates"}

MaterialsSetting = Annotated[
    Annotated[Path, Tag("[table]")] | Annotated[MaterialsSearch, Tag("[search]")],
    Discriminator(
        lambda raw_config: "[table]" if isinstance(raw_config, str | Path) else "[search]"
    ),
]


def _format_named_smiles(value: Any) -> Any:
    """Convert `{name: smiles}` or `{"name": ..., "smiles": ...}` to the string "name: smiles"."""
    if not isinstance(value, Mapping):
        return value
    if value.keys() == {"name", "smiles"}:
        value = {str(value["name"]): value["smiles"]}
    if len(value) == 1:
        [(name, smiles)] = value.items()
        if isinstance(smiles, str):
            return f"{name}: {smiles}"
    raise ValueError('give one name and its SMILES, as in {propoxy: "*OCCC"}')


AdsorbateEntry = Annotated[str, Field(max_length=250), BeforeValidator(_format_named_smiles)]


class Settings(AnalysisSettings):
    """The contents of a study's config.yaml."""

    materials: MaterialsSetting = MaterialsSearch(elements=PAPER_ELEMENTS.split())
    """A table with the columns `name` and `source` (an mp-id, the file of a crystal or a slab
    relative to the study, or a random alloy such as `fcc:AgAu`) and, optionally, `facets`,
    `dopant`, `strain`, `skin` and `face`; or a search of the Materials Project."""

    adsorbates: list[AdsorbateEntry] = Field(PAPER_ADSORBATES, min_length=1, max_length=100)
    """Names such as `HCOO`, SMILES such as `{propoxy: "*OCCC"}`, or structure files. Unless set,
    those of the `reaction`."""

    model: ModelSettings = ModelSettings()
    """The force field."""

    bulk: BulkSettings = BulkSettings()
    """How crystals are prepared."""

    facets: FacetSettings = FacetSettings()
    """Which surfaces are cut, and how large their slabs are."""

    starts: StartSettings = StartSettings()
    """How adsorbates are placed."""

    random_alloys: RandomAlloySettings = RandomAlloySettings()
    """How many slabs represent a random alloy."""

    relax: RelaxSettings = RelaxSettings()
    """When a relaxation ends."""

    duplicates: DuplicateSettings = DuplicateSettings()
    """Which results count as one configuration."""

    validation: ValidationSettings = ValidationSettings()
    """The DFT check."""

    vasp: VaspSettings = VaspSettings()
    """How VASP is run."""

    gpaw: GpawSettings = GpawSettings()
    """How GPAW is run."""

    nanoclusters: NanoclusterSettings = NanoclusterSettings()
    """The study of `snakemake nanoclusters`."""

    user: dict[str, Any] = Field(default_factory=dict)
    """Anything that your own rules need. It is never checked, and changes no result."""

    @field_validator("adsorbates", "references", "tested", mode="before")
    @classmethod
    def _split_comma_separated(cls, value: Any) -> Any:
        if isinstance(value, str):
            return [name.strip() for name in value.rstrip(", ").split(",")]
        return value

    @model_validator(mode="before")
    @classmethod
    def _set_default_reaction(cls, raw_config: Any) -> Any:
        """Default to methanol if the paper's adsorbates are present, and else to no reaction."""
        if not isinstance(raw_config, Mapping) or "reaction" in raw_config:
            return raw_config
        adsorbates = cls._split_comma_separated(raw_config.get("adsorbates", PAPER_ADSORBATES))
        if not isinstance(adsorbates, list):
            return raw_config
        names = {get_canonical_name(str(entry)) for entry in adsorbates}
        if names.issuperset(PAPER_ADSORBATES):
            return {**raw_config, "reaction": "methanol"}
        return raw_config

    @property
    def second_model(self) -> ModelSettings | None:
        """`validation.model` if it is used, with the first model's D3 unless it sets its own."""
        model = self.validation.model
        if self.validation.code != "model" or not model:
            return None
        if self.model.uses_d3 and not (
            model.dispersion or has_dispersion(model.declared_theory or "")
        ):
            return model.model_copy(update={"dispersion": "d3"})
        return model

    def needs_spin(self, elements: Iterable[str]) -> bool:
        """Return whether a material of `elements` is treated as magnetic."""
        return self.validation.spin == "auto" and is_magnetic(elements)

    def get_dft_settings(
        self, code: DftCode, elements: Iterable[str] = ()
    ) -> VaspSettings | GpawSettings:
        """Return the settings of `code` for a material of `elements` or, if empty, for a gas."""
        section = self.vasp if code == "vasp" else self.gpaw
        if self.model.uses_d3:
            section = section.with_d3()
        return section.with_spin() if self.needs_spin(elements) else section


def load_settings(
    files: Sequence[Path] = (CONFIG_FILE,), overrides: Mapping[str, Any] | None = None
) -> Settings:
    """Merge `files` and `overrides` key by key, later ones taking precedence, and validate."""
    merged: dict[str, Any] = {}
    for layer in [*map(read_yaml, files), overrides or {}]:
        for key, value in layer.items():
            merged[key] = (
                value if key in NON_MERGED_KEYS else _merge_sections(merged.get(key), value)
            )
    sources = [str(path) for path in files]
    if overrides:
        sources.append("--config")
    for key in NON_EMPTY_KEYS:
        section = merged.get(key)
        if (
            section
            and isinstance(section, Mapping)
            and all(value is None for value in section.values())
        ):
            merged[key] = None
    # A section whose lines are all commented out takes its defaults.
    empty_keys = {key for key in Settings.model_fields if merged.get(key) is None} - NON_EMPTY_KEYS
    empty_keys.discard("reaction")  # blank means no reaction
    raw_config = {key: value for key, value in merged.items() if key not in empty_keys}
    settings = validate_settings(Settings, raw_config, " or ".join(sources))
    if raw_config.get("reaction") and settings.reaction and "adsorbates" not in raw_config:
        from aedflow.thermo.reaction import load_reaction  # imports NumPy

        adsorbates = load_reaction(settings.reaction).adsorbates
        return settings.model_copy(update={"adsorbates": adsorbates})
    return settings


def _merge_sections(base: Any, override: Any) -> Any:
    if isinstance(base, Mapping) and isinstance(override, Mapping):
        return {
            **base,
            **{key: _merge_sections(base.get(key), value) for key, value in override.items()},
        }
    return override
