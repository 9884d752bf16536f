"""Settings of VASP, GPAW and the DFT validation.

Numerical settings only affect convergence and are not part of cache keys. Every setting that is not
listed as numerical, including an unknown one, counts as physical.
"""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, JsonValue, field_validator, model_validator

from aedflow.errors import InputError
from aedflow.potentials.settings import ModelSettings
from aedflow.settings_base import SettingsSection

_VASP_CONVERGENCE_TAGS = {
    *("ALGO", "IALGO", "ISEARCH", "TIME", "NELM", "NELMIN", "NELMDL", "NBANDS"),
    *("AMIN", "AMIX", "BMIX", "IMIX", "AMIX_MAG", "BMIX_MAG", "MAXMIX", "ISTART", "ICHARG"),
    *("NCORE", "NPAR", "KPAR", "NSIM", "LPLANE", "ISYM", "SYMPREC"),
    *("NSW", "IBRION", "POTIM", "LWAVE", "LCHARG", "LORBIT", "SYSTEM"),
}
# Energies with different EDIFF can be subtracted, but tightening it must trigger a recomputation.
# The same holds for the initial moments.
VASP_NUMERICAL_TAGS = _VASP_CONVERGENCE_TAGS | {"EDIFF", "MAGMOM"}
FUNCTIONAL_KEYS = ("GGA", "METAGGA", "XC", "LHFCALC", "xc")  # overrides that replace RPBE
GPAW_NUMERICAL_KEYWORDS = {
    "eigensolver",
    "maxiter",
    "mixer",
    "nbands",
    "parallel",
    "symmetry",
    "random",
}


CUTOFF = 450.0  # eV
KPOINT_LENGTH = 40.0  # Å, OC20's
BULK_CUTOFF = 500.0  # eV
RETRY_CUTOFF_STEP = 50.0  # eV
BULK_KSPACING = 0.17  # 1/Å
SYMPREC = 1e-3  # Å
DEFAULT_MAX_EMAE = 0.25  # eV; the paper's threshold for excluding a material
SAMPLE_KINDS = ("min", "median", "max")  # the validated configurations of each AED
RELAXATION_STEP_COUNT = 10  # expected of a slab from the model's minimum, each a single point
RELAXATION_FMAX = 0.05  # eV/Å
MAX_RELAXATION_STEPS = 100

DftCode = Literal["vasp", "gpaw"]
CalculationKind = Literal["bulk", "single_point"]

_LAUNCHERS = {"srun", "mpirun", "mpiexec", "aprun", "ibrun"}
_PER_ELEMENT_TAGS = ("MAGMOM", "LDAUL", "LDAUU", "LDAUJ")
_NONCOLLINEAR_TAGS = ("LNONCOLLINEAR", "LSORBIT")
_DISPERSION_TAGS = {"IVDW", "LUSE_VDW"}
IVDW_D3 = 11  # zero damping, without three-body terms
_D3_FUNCTIONALS = {"RP": "RPBE", "PE": "PBE", "PS": "PBEsol", "RE": "revPBE"}  # by the tag GGA
D3_KEYWORD = "d3_functional"  # in GPAW's `bulk_parameters`; aedflow reads it, and GPAW never does


class RelaxationCriteria(NamedTuple):
    """When the relaxation of a slab or molecule ends."""

    fmax: float = RELAXATION_FMAX  # eV/Å, on any free atom
    max_steps: int = MAX_RELAXATION_STEPS  # force evaluations, summed over resumed jobs


def filter_physical_tags(incar: dict[str, Any], is_relaxation: bool) -> dict[str, Any]:
    """Return the tags of `incar` that determine the result."""
    return {
        tag: value
        for tag, value in incar.items()
        if not _is_convergence_tag(tag, value, is_relaxation)
    }


def _is_convergence_tag(tag: str, value: Any, is_relaxation: bool) -> bool:
    """Return whether `tag` only affects convergence, which can depend on its `value`."""
    if tag == "ICHARG":
        return str(value) not in ("10", "11", "12")  # these freeze the density
    if is_relaxation and tag == "NSW":
        return str(value) not in ("None", "0", "1")
    if is_relaxation and tag == "IBRION":
        return str(value) in ("1", "2", "3")
    return tag in _VASP_CONVERGENCE_TAGS


def filter_physical_keywords(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords of a GPAW calculator that determine the result."""
    return {
        name: value for name, value in parameters.items() if name not in GPAW_NUMERICAL_KEYWORDS
    }


def _validate_command(command: str) -> str:
    arguments = shlex.split(command)
    if not arguments:
        raise ValueError("is empty; name the program")
    if Path(arguments[0]).name in _LAUNCHERS:
        raise ValueError(
            f"starts with {arguments[0]}; name the program alone, the profile launches it"
        )
    return command


Command = Annotated[str, AfterValidator(_validate_command)]


class VaspSettings(SettingsSection):
    """How VASP is run."""

    command: Command = "vasp_std"
    """The program, without srun or mpirun: the profile supplies the launcher."""

    scratch: str | None = None
    """Where calculations run; `$VARIABLES` are read in the job. All of a job's nodes must see it.
    By default, beside the results."""

    ncore: int | None = Field(None, ge=1)
    """NCORE. By default, chosen for each calculation from its ranks and bands."""

    kpar: int | None = Field(None, ge=1)
    """KPAR. By default, chosen for each calculation from its ranks, bands and k-points."""

    potcar_library: str | None = None
    """The PBE.54 potentials: a directory with `Cu/POTCAR` and so on, or one made by `pmg config`.
    By default, pymatgen's `PMG_VASP_PSP_DIR`."""

    potcars: dict[str, str] = Field(default_factory=dict)
    """Potentials other than OC20's, by element, such as `{Ga: Ga_d}`."""

    bulk_incar: dict[str, JsonValue] = Field(default_factory=dict)
    """INCAR tags that replace ours in bulk relaxations, such as `{NSW: 200}`; null removes one."""

    single_point_incar: dict[str, JsonValue] = Field(default_factory=dict)
    """The same for single points: slabs with and without adsorbate, and the gas molecules."""

    max_errors: int = Field(5, ge=1, le=50)
    """Custodian gives a calculation up at this many errors."""

    @field_validator("bulk_incar", "single_point_incar")
    @classmethod
    def _check_tags(cls, incar: dict[str, Any]) -> dict[str, Any]:
        tags = {tag.strip().upper(): value for tag, value in incar.items()}
        if len(tags) < len(incar):
            raise ValueError("contains a duplicate tag (tags are case-insensitive)")
        for tag in _PER_ELEMENT_TAGS:  # a list would fit only one material
            if not isinstance(tags.get(tag) or {}, dict):
                raise ValueError(
                    f"{tag} must be a mapping from element to value, such as {{Ni: 2}}"
                )
        return tags

    @field_validator("single_point_incar")
    @classmethod
    def _check_static(cls, incar: dict[str, Any]) -> dict[str, Any]:
        if incar.get("NSW"):
            raise ValueError("NSW must be 0: validation uses the geometry that the model relaxed")
        return incar

    @field_validator("potcars")
    @classmethod
    def _check_elements(cls, potcars: dict[str, str]) -> dict[str, str]:
        for element, name in potcars.items():
            if name.split("_")[0] != element:
                raise ValueError(f"{name} is not a potential of {element}")
        return potcars

    def get_incar(self, kind: CalculationKind) -> dict[str, Any]:
        """Return the user's INCAR overrides for calculations of `kind`."""
        return self.bulk_incar if kind == "bulk" else self.single_point_incar

    def get_physical_settings(self, kind: CalculationKind) -> dict[str, Any]:
        """Return the settings that determine the result of a calculation of `kind`."""
        incar = filter_physical_tags(self.get_incar(kind), is_relaxation=kind == "bulk")
        return {"code": "vasp", "incar": incar, "potcars": self.potcars}

    def with_spin(self) -> Self:
        """Return a copy with ISPIN = 2 in each INCAR that has no spin tag from the user."""
        changed = {}
        for name in ("bulk_incar", "single_point_incar"):
            tags = getattr(self, name)
            if "ISPIN" not in tags and not any(map(tags.get, _NONCOLLINEAR_TAGS)):
                changed[name] = tags | {"ISPIN": 2}
        return self.model_copy(update=changed)

    def has_spin(self, kind: CalculationKind) -> bool:
        """Return whether calculations of `kind` are spin-polarized."""
        return str(self.get_incar(kind).get("ISPIN")) == "2"

    def with_d3(self) -> Self:
        """Return a copy that relaxes bulks with D3, unless `bulk_incar` chooses a dispersion."""
        self.get_d3_functional("single_point")  # raises before any work is done
        if _DISPERSION_TAGS & self.bulk_incar.keys():
            return self
        return self.model_copy(update={"bulk_incar": self.bulk_incar | {"IVDW": IVDW_D3}})

    def get_d3_functional(self, kind: CalculationKind) -> str | None:
        """Return the functional whose D3 term to add, or None if the INCAR chooses a dispersion."""
        tags = self.get_incar(kind)
        if _DISPERSION_TAGS & tags.keys():
            return None
        gga = str(tags.get("GGA", "RP") or "PE").upper()  # without the tag, that of the POTCAR
        if gga not in _D3_FUNCTIONALS or any(map(tags.get, ("METAGGA", "LHFCALC", "XC"))):
            raise InputError(
                f"vasp.{kind}_incar: the model includes D3, which aedflow adds only to GGA = "
                f"{', '.join(_D3_FUNCTIONALS)}; set IVDW for your functional"
            )
        return _D3_FUNCTIONALS[gga]


class GpawSettings(SettingsSection):
    """How GPAW is run."""

    command: Command = "gpaw"
    """GPAW's program, without srun or mpirun. It may belong to another Python environment."""

    scratch: str | None = None
    """Where calculations run, as for VASP."""

    cutoff: float = Field(CUTOFF, ge=100, le=3000)
    """Plane-wave cutoff of single points, in eV."""

    kpoint_length: float = Field(KPOINT_LENGTH, gt=0, le=200)
    """A slab gets this length, in Å, over its cell's as k-points along each surface vector."""

    bulk_cutoff: float = Field(BULK_CUTOFF, ge=100, le=3000)
    """Plane-wave cutoff of bulk relaxations, in eV. A second attempt adds 50."""

    bulk_kspacing: float = Field(BULK_KSPACING, ge=0.02)
    """Largest distance between the k-points of a bulk, in 1/Å, with the factor 2π."""

    bulk_parameters: dict[str, JsonValue] = Field(default_factory=dict)
    """Keywords of the GPAW calculator that replace ours in bulk relaxations, such as
    `{maxiter: 300}`; null removes one."""

    single_point_parameters: dict[str, JsonValue] = Field(default_factory=dict)
    """The same for single points."""

    def get_parameters(self, kind: CalculationKind) -> dict[str, Any]:
        """Return the user's calculator keywords for calculations of `kind`."""
        return self.bulk_parameters if kind == "bulk" else self.single_point_parameters

    def get_physical_settings(self, kind: CalculationKind) -> dict[str, Any]:
        """Return the settings that determine the result of a calculation of `kind`."""
        fields = {"bulk_cutoff", "bulk_kspacing"} if kind == "bulk" else {"cutoff", "kpoint_length"}
        keywords = {f"{kind}_parameters": filter_physical_keywords(self.get_parameters(kind))}
        return {"code": "gpaw"} | self.model_dump(mode="json", include=fields) | keywords

    def with_spin(self) -> Self:
        """Return a copy with `spinpol` enabled wherever the user has not set it."""
        fields = ("bulk_parameters", "single_point_parameters")
        spin = {"spinpol": True}
        return self.model_copy(update={name: spin | getattr(self, name) for name in fields})

    def has_spin(self, kind: CalculationKind) -> bool:
        """Return whether calculations of `kind` are spin-polarized."""
        return bool(self.get_parameters(kind).get("spinpol"))

    def with_d3(self) -> Self:
        """Return a copy that relaxes bulks with D3, unless their `xc` includes dispersion."""
        self.get_d3_functional("single_point")  # raises before any work is done
        if not (functional := self.get_d3_functional("bulk")):
            return self
        parameters = self.bulk_parameters | {D3_KEYWORD: functional}
        return self.model_copy(update={"bulk_parameters": parameters})

    def get_d3_functional(self, kind: CalculationKind) -> str | None:
        """Return the functional whose D3 term to add, or None if `xc` includes dispersion."""
        functional = str(self.get_parameters(kind).get("xc", "RPBE"))
        if "vdw" in functional.lower():
            return None
        if functional not in _D3_FUNCTIONALS.values():
            raise InputError(
                f"gpaw.{kind}_parameters: the model includes D3, which aedflow can't add to "
                f"xc={functional}; use {', '.join(_D3_FUNCTIONALS.values())} or a vdW functional"
            )
        return functional


SETTINGS_CLASS_BY_CODE: dict[DftCode, type[VaspSettings] | type[GpawSettings]] = {
    "vasp": VaspSettings,
    "gpaw": GpawSettings,
}


class ValidationSettings(SettingsSection):
    """The DFT check of each material's adsorption energies."""

    code: Literal["vasp", "gpaw", "model", "none"] = "vasp"
    """The DFT code; model for a second model in the place of DFT; or none for no check."""

    model: ModelSettings | None = None
    """The second model, for `code: model`, such as `{name: 7net-l3i5}`. It takes the keys of
    `model`, and runs on that one's device."""

    refine: int | Literal["all", "auto"] = "auto"
    """How many leading materials DFT relaxes, besides the references; or all; or 0. With auto it is
    five, at no more than the cost of three samples per AED or `budget`; a study that already has
    samples without relaxations stays as it is."""

    refine_fmax: float = Field(RELAXATION_FMAX, ge=0.003, le=0.5)
    """Such a relaxation ends when no free atom has a larger force than this, in eV/Å."""

    refine_max_steps: int = Field(MAX_RELAXATION_STEPS, ge=2, le=10_000)
    """Steps after which it counts as unconverged. With more, DFT continues where it stopped."""

    correct: bool = True
    """Correct every energy from the DFT samples. With false, they only exclude materials, as in
    the paper."""

    spin: Literal["auto", "off"] = "auto"
    """With auto, the bulk and the single points of a material that may be magnetic are
    spin-polarized. With off, none are, as in OC20 and the paper."""

    max_emae: float = Field(DEFAULT_MAX_EMAE, gt=0)
    """A material is excluded whose mean absolute error on its samples exceeds this, in eV: the
    error that is left after the correction, by leave-one-out, or without it the model's own."""

    full: list[str] = Field(default_factory=list)
    """Names of materials of which every kept configuration is checked, not only three."""

    budget: float | None = Field(None, gt=0, allow_inf_nan=False)
    """Core-hours for single points and relaxations together, by aedflow's estimate. They are
    chosen in rounds, for what they tell about the best candidates."""

    @property
    def dft_code(self) -> DftCode | None:
        """`code` if that is a DFT program, and else None."""
        if self.code == "vasp" or self.code == "gpaw":
            return self.code
        return None

    @property
    def method_name(self) -> str:
        """What computes the samples, for text that users read: DFT, or the second model's name."""
        if self.code == "model" and self.model:
            return self.model.name or Path(self.model.path or str(self.model.calculator)).name
        return "DFT"

    @property
    def relaxation_criteria(self) -> RelaxationCriteria:
        """When a relaxation for `refine` ends."""
        return RelaxationCriteria(self.refine_fmax, self.refine_max_steps)

    @model_validator(mode="after")
    def _validate_model(self) -> Self:
        if self.code == "model" and not self.model:
            raise ValueError("code: model needs a second model, as in `model: {name: 7net-l3i5}`")
        if self.model and "code" not in self.model_fields_set:
            raise ValueError("model is used only with `code: model`")
        if self.model and self.model.device != "auto":
            raise ValueError(
                f"model.device={self.model.device!r} cannot be set here: the second model runs on "
                "the device of the first"
            )
        return self

    @model_validator(mode="after")
    def _validate_budget(self) -> "ValidationSettings":
        if self.budget and not self.correct:
            raise ValueError("budget selects samples for the correction, so it needs correct: true")
        if self.refine not in (0, "auto") and (self.full or not self.correct):
            conflict = "full" if self.full else "correct: false"
            raise ValueError(f"refine={self.refine} cannot be combined with {conflict}")
        if self.budget and self.full:
            raise ValueError(
                "full cannot be combined with budget. Run it first, without a budget: "
                "a later run with a budget reuses those samples"
            )
        return self

    @field_validator("refine", mode="before")
    @classmethod
    def _parse_leader_count(cls, value: Any) -> Any:
        """Accept digits, because Snakemake passes the nested values of `--config` as strings."""
        if isinstance(value, str) and value.isdecimal():
            return int(value)
        if value not in ("all", "auto") and (type(value) is not int or value < 0):
            raise ValueError(
                f"{value!r} is not a number of materials, such as 5 or 0, nor all or auto"
            )
        return value

    @field_validator("spin", mode="before")
    @classmethod
    def _convert_false_to_off(cls, value: Any) -> Any:
        """Accept False, because Snakemake reads YAML 1.1, in which a bare `off` is false."""
        return "off" if value is False else value
