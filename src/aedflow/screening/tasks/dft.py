"""The base class of the tasks that run `validation.code`, and the task of its gas references."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from typing_extensions import override

from aedflow.dft.settings import RELAXATION_STEP_COUNT, DftCode
from aedflow.engine.resources import DftWorkload, ModelWorkload
from aedflow.engine.runner import TaskRunner
from aedflow.engine.task import Task, TaskContext
from aedflow.io.atomic_files import compute_cache_key, write_json
from aedflow.potentials.registry.model_card import ModelCard
from aedflow.screening.planning.plan import PlannedMaterial
from aedflow.screening.tasks.plan import PlanScreeningTask
from aedflow.store.layout import DFT_COSTS_FILE, GASES_DIRECTORY
from aedflow.structures.gas_stoichiometry import GAS_GEOMETRIES

if TYPE_CHECKING:
    from aedflow.dft.adsorption import CachedCalculator
    from aedflow.potentials.base import Potential


class DftTask(Task):
    """Base class of the tasks whose calculations are cached by structure and shared."""

    compute_kind: Literal["model", "dft", "python"] = "dft"
    stage = "validation"
    has_additional_outputs = True
    planner = PlanScreeningTask

    def __init__(self, context: TaskContext, **wildcards: str) -> None:
        super().__init__(context, **wildcards)
        if self.settings.validation.code == "model":
            self.compute_kind = "model"
            self.runs_second_model = True
            self.is_batchable = True

    @property
    def code(self) -> DftCode:
        """The name of the DFT code, unless `runs_second_model`."""
        code = self.settings.validation.dft_code
        assert code
        return code

    @property
    def second_card(self) -> ModelCard:
        """The card of `validation.model`, if `runs_second_model`."""
        card: ModelCard = self.plan.validation_card
        return card

    @property
    def d3_functional(self) -> str | None:
        """The functional whose D3 correction brings DFT to the model's level of theory."""
        if not self.settings.model.uses_d3:
            return None
        return self.settings.get_dft_settings(self.code).get_d3_functional("single_point")

    @property
    def physical_settings(self) -> dict[str, Any]:
        """The settings that determine this task's energies."""
        return self.get_physical_settings()

    @property
    def relaxation_settings(self) -> dict[str, Any]:
        """The settings, besides `physical_settings`, that determine a relaxation's outcome."""
        return self.settings.validation.relaxation_criteria._asdict()

    def get_physical_settings(self, elements: Iterable[str] = ()) -> dict[str, Any]:
        """Return the settings that determine energies of a material of `elements`, or of a gas."""
        if self.runs_second_model:
            return self.second_card.identity
        dft_settings = self.settings.get_dft_settings(self.code, elements)
        physical_settings = dft_settings.get_physical_settings("single_point")
        if self.d3_functional:
            return physical_settings | {"d3_functional": self.d3_functional}
        return physical_settings

    def get_slab_workload(
        self,
        material: PlannedMaterial,
        atom_count: int,
        adsorbate_symbols: Sequence[str],
        single_point_count: float = 0,
        relaxation_count: float = 0,
    ) -> DftWorkload | ModelWorkload:
        """Return the size of a job on slabs of `atom_count` atoms, plus the adsorbate."""
        step_count = single_point_count + RELAXATION_STEP_COUNT * relaxation_count
        if self.runs_second_model:
            return self._get_model_workload(atom_count + len(adsorbate_symbols), step_count)
        from aedflow.dft.cost.system_size import estimate_slab_size

        dft_settings = self.settings.get_dft_settings(self.code, material.elements)
        system_size = estimate_slab_size(
            material.crystal, atom_count, adsorbate_symbols, self.settings.facets, dft_settings
        )
        return DftWorkload(system_size, step_count)

    def _get_model_workload(self, atom_count: int, step_count: float) -> ModelWorkload:
        return ModelWorkload(
            self.second_card, atom_count * step_count, atom_count, fills_batches=False
        )

    def make_calculator(
        self,
        directory: Path,
        has_result: Callable[[Path], bool],
        runner: TaskRunner,
        elements: Iterable[str] = (),
    ) -> "CachedCalculator":
        """Return a cached calculator for a material of `elements`, or for gases if empty."""
        from aedflow.dft.cache import DftCache

        cache = DftCache(directory / "dft", has_result, DFT_COSTS_FILE)
        criteria = self.settings.validation.relaxation_criteria
        if self.runs_second_model:
            from aedflow.dft.model import CachedModelCalculator

            return CachedModelCalculator(
                cache, self.second_card, lambda: self._get_second_potential(runner), criteria
            )
        from aedflow.dft.calculator import CachedDftCalculator

        settings = self.settings.get_dft_settings(self.code, elements)
        return CachedDftCalculator(
            cache, self.code, settings, runner.launcher, self.d3_functional, criteria
        )

    def _get_second_potential(self, runner: TaskRunner) -> "Potential":
        """Load `validation.model` once for all calculators, and all tasks of a job batch."""
        from aedflow.potentials.loader import load_potential

        if not runner.shared_potential:
            runner.shared_potential = load_potential(
                self.second_card, runner.device, runner.threads
            )
        return runner.shared_potential


class ComputeGasTask(DftTask):
    """Computes the energy of one gas reference."""

    rule = "compute_gas"
    name = "gases/{gas}"

    @cached_property
    @override
    def cache_files(self) -> list[Path]:
        gas = self.wildcards["gas"]
        key = compute_cache_key(self.version, gas, self.physical_settings)
        return [GASES_DIRECTORY / f"{gas}-{key}.json"]

    @cached_property
    @override
    def workload(self) -> DftWorkload | ModelWorkload:
        gas = self.wildcards["gas"]
        if self.runs_second_model:
            return self._get_model_workload(len(GAS_GEOMETRIES[gas]), RELAXATION_STEP_COUNT)
        from aedflow.dft.cost.system_size import estimate_gas_size

        return DftWorkload(estimate_gas_size(gas, self.settings.get_dft_settings(self.code)))

    @override
    def compute(self, runner: TaskRunner) -> None:
        from aedflow.simulation.gas_references import build_gas_molecule

        calculator = self.make_calculator(GASES_DIRECTORY, runner.has_calculation, runner)
        molecule = build_gas_molecule(self.wildcards["gas"])
        single_point = calculator.get_single_point(molecule, molecule=True)
        write_json(self.cache_files[0], {"energy": single_point.energy})
