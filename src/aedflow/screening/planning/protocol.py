"""Decide whether a study has DFT relaxations, and how many."""

from dataclasses import dataclass

from aedflow.dft.settings import ValidationSettings
from aedflow.io.atomic_files import is_intact, read_json, write_json
from aedflow.store.layout import GASES_DIRECTORY, STORE_DIRECTORY

DEFAULT_LEADER_COUNT = 5
FIRST_FORMAT_WITH_REFINEMENT = 3
LEGACY_MARKER_FILE = STORE_DIRECTORY / "validated_before_refinement.json"


@dataclass(frozen=True)
class DftProtocol:
    """The settings of `validation`, with `refine: auto` resolved."""

    method_name: str
    budget: float | None = None  # core-hours
    is_refining: bool = False
    leader_count: int | None = 0  # None for all materials
    has_default_limit: bool = False  # the cost of three samples per AED stands for the budget
    is_inherited: bool = False  # `auto` relaxes nothing in a study of an earlier release

    @property
    def has_rounds(self) -> bool:
        """Whether the samples are selected in rounds, instead of three per AED."""
        return self.is_refining or bool(self.budget)


def resolve_protocol(validation: ValidationSettings) -> DftProtocol:
    """Return the protocol of the study in the working directory.

    With `refine: auto`, a study that an earlier release has validated continues without
    relaxations, so that an upgrade never spends core-hours on a finished study.
    """
    name, budget, refine = validation.method_name, validation.budget, validation.refine
    if validation.code == "none":
        return DftProtocol(name)
    if refine == 0 or not validation.correct or validation.full:
        return DftProtocol(name, budget)
    if refine != "auto":
        return DftProtocol(name, budget, True, None if refine == "all" else refine)
    if LEGACY_MARKER_FILE.exists() or _has_legacy_samples():
        return DftProtocol(name, budget, is_inherited=True)
    return DftProtocol(name, budget, True, DEFAULT_LEADER_COUNT, has_default_limit=not budget)


def mark_legacy_validation() -> None:
    """Record that an earlier release validated the study, before a job can rewrite its results."""
    if not LEGACY_MARKER_FILE.exists() and _has_legacy_samples():
        write_json(LEGACY_MARKER_FILE, {})


def _has_legacy_samples() -> bool:
    paths = filter(is_intact, GASES_DIRECTORY.glob("dft/*.json"))  # every sample needs a gas
    return any(read_json(path)["format_version"] < FIRST_FORMAT_WITH_REFINEMENT for path in paths)
