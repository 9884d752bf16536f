"""Collect every error that would stop a run, before any job starts."""

import json
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

from aedflow.analysis.names import parse_composition
from aedflow.analysis.settings import validate_analysis_settings
from aedflow.config.site import ClusterConfig
from aedflow.config.study import Settings
from aedflow.dft.checks import check_executable, validate_dft_setup
from aedflow.dft.settings import SETTINGS_CLASS_BY_CODE, ValidationSettings
from aedflow.engine.environment_modules import format_module_load_prefix, restore_module_environment
from aedflow.engine.fetch_model import FetchModelTask
from aedflow.engine.run_record import RunRecord
from aedflow.engine.task import Task, TaskContext, collect_upstream_tasks, get_preview_plan
from aedflow.errors import InputError
from aedflow.nanoclusters.tasks import PlanNanoclustersTask
from aedflow.potentials.devices import choose_device
from aedflow.potentials.registry.checks import validate_dispersion_choice, validate_model_settings
from aedflow.screening.planning.builder import find_fully_validated_materials, read_adsorbates
from aedflow.screening.planning.further_species import read_further_species
from aedflow.screening.planning.materials import (
    MaterialList,
    describe_missing_references,
    list_materials,
    read_crystals,
)
from aedflow.screening.planning.protocol import resolve_protocol
from aedflow.screening.tasks.aggregate import AggregateTask, ChooseSamplesTask
from aedflow.screening.tasks.bulk import BulkTask
from aedflow.screening.tasks.plan import PlanScreeningTask
from aedflow.slurm import checks as slurm_checks
from aedflow.structures.adsorbate.molecule import Adsorbate
from aedflow.structures.gas_stoichiometry import get_gas_stoichiometry
from aedflow.structures.materials_project.cache import (
    download_materials,
    is_downloaded,
    validate_download_request,
)

Requirement = Literal["model", "crystals", "bulk", "validation", "nanoclusters"]
"""A prerequisite of a run. `bulk` and `validation` are the DFT programs of those stages."""

JobKinds = set[slurm_checks.JobKind]
"""Each check returns the kinds of cluster job that its part of the study submits."""


class ValidationReport:
    """The errors and warnings of all checks."""

    def __init__(self) -> None:
        self.errors: list[str] = []
        self.warnings: list[str] = []  # these do not stop a run; the plan repeats them

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """Catch an InputError, and add each line of its message to `errors`."""
        try:
            yield
        except InputError as error:
            self.errors += str(error).splitlines()

    def raise_if_errors(self) -> None:
        """Raise one InputError that lists the distinct errors, if there are any."""
        if self.errors:
            distinct_errors = dict.fromkeys(self.errors)
            raise InputError("\n- ".join(["The study can't run yet:", *distinct_errors]))


def run_preflight_checks(
    run: RunRecord,
    pending_tasks: list[Task],
    waiting_tasks: list[Task | None],
    on_cluster: bool,
    uses_conda: bool,
    slurm_settings: Any,
) -> None:
    """Check only the requirements of the tasks that will compute.

    A finished study can thus be analyzed again on a machine without the model or a DFT program.

    Parameters
    ----------
    pending_tasks
        Tasks that need to run.
    waiting_tasks
        Tasks whose inputs are unknown until a checkpoint has run; None for a user's rule.
    slurm_settings
        The Slurm executor's settings; None with any other executor.
    """
    settings = run.settings
    report = ValidationReport()
    requirements: set[Requirement] = set()
    for task in pending_tasks:
        if not task.is_cached:
            requirements |= _get_requirements(task)
    for waiting_task in waiting_tasks:
        requirements |= _get_upstream_requirements(waiting_task)
    job_kinds: JobKinds = set()
    if "model" in requirements:
        job_kinds |= check_model(report, settings, run.site, on_cluster)
    if requirements & {"crystals", "bulk", "validation"}:
        overrides: dict[str, Any] = {}
        if "bulk" not in requirements:
            overrides["bulk"] = settings.bulk.model_copy(update={"relax": "none"})
        if "validation" not in requirements and settings.validation.code != "none":
            overrides["validation"] = ValidationSettings(code="none")
        job_kinds |= check_screening(
            report, settings.model_copy(update=overrides), run.site, uses_conda
        )
    elif settings.reaction and any(isinstance(task, AggregateTask) for task in pending_tasks):
        with report.collect_errors():
            adsorbates = read_adsorbates(settings.adsorbates, settings.facets.image_distance)
            report.errors += validate_analysis_settings(
                settings, [adsorbate.name for adsorbate in adsorbates]
            )
    if "nanoclusters" in requirements:
        job_kinds |= check_nanoclusters(report, settings, run.site)
    if slurm_settings and job_kinds:
        report.errors += slurm_checks.validate_slurm_requests(run.site, job_kinds, slurm_settings)
    if (
        report.errors
        and waiting_tasks
        and _are_all_results_cached(run, [*pending_tasks, *waiting_tasks])
    ):
        return
    report.raise_if_errors()


def _get_requirements(task: Task) -> set[Requirement]:
    """Derive the requirements from `compute_kind`, so that a new stage needs no entry here."""
    if task.compute_kind == "model" or isinstance(task, FetchModelTask):
        return {"model"}
    if isinstance(task, PlanNanoclustersTask) or (
        task.compute_kind == "dft" and task.planner is PlanNanoclustersTask
    ):
        return {"nanoclusters"}
    if task.compute_kind == "dft":
        return {"bulk" if isinstance(task, BulkTask) else "validation"}
    return {"crystals"} if isinstance(task, PlanScreeningTask) else set()


def _get_upstream_requirements(task: Task | None) -> set[Requirement]:
    """Return the possible requirements of the jobs that a checkpoint will add before `task`."""
    if task and task.planner is PlanNanoclustersTask:
        return {"model", "nanoclusters"}
    if task and (isinstance(task, AggregateTask) or "validation" in _get_requirements(task)):
        return {"model", "bulk", "validation"}
    return {"model", "bulk"}


def _are_all_results_cached(run: RunRecord, tasks: list[Task | None]) -> bool:
    """Return whether every model or DFT result that `tasks` need, once planned, is cached."""
    context = TaskContext(run, get_preview_plan)
    with suppress(InputError):
        upstream_tasks = collect_upstream_tasks(
            context.get(type(task), **task.wildcards) for task in tasks if task
        )
        expensive_tasks = (
            task
            for task in upstream_tasks
            if (task.compute_kind != "python" or isinstance(task, ChooseSamplesTask))
            and task.needs_run
        )
        return None not in tasks and all(task.is_cached for task in expensive_tasks)
    return False


def check_nanoclusters(
    report: ValidationReport, settings: Settings, cluster_config: ClusterConfig
) -> JobKinds:
    """Check the nanocluster settings, and CP2K if it computes the labels."""
    from aedflow.nanoclusters.plan_builder import validate_nanocluster_settings

    report.errors += validate_nanocluster_settings(settings.nanoclusters)
    if settings.nanoclusters.labels == "cp2k":
        report.errors += _validate_code("cp2k", settings.nanoclusters.cp2k, cluster_config, set())
        return {"cpu", "dft"}
    return {"cpu"}


def check_model(
    report: ValidationReport, settings: Settings, cluster_config: ClusterConfig, on_cluster: bool
) -> JobKinds:
    """Check the model's settings and device."""
    report.errors += validate_model_settings(settings.model)
    if second_model := settings.second_model:
        report.errors += [f"validation.{error}" for error in validate_model_settings(second_model)]
        if second_model == settings.model.model_copy(update={"device": "auto"}):
            report.errors.append(
                f"validation.model: {settings.validation.method_name} is also `model`, so it would "
                "confirm every energy; choose another model"
            )
    if settings.model.device == "cuda" and not cluster_config.can_use_gpu(settings.model):
        cause = f"model.name={settings.model.name!r} runs only on the CPU"
        if not cluster_config.gpus:
            cause = "site.gpus is false"
        report.errors.append(f"model.device='cuda' requires a GPU, but {cause}")
    elif settings.model.device == "cuda" and not on_cluster:
        with report.collect_errors():
            choose_device("cuda")
    return {"gpu" if cluster_config.can_use_gpu(settings.model) else "cpu"}


def check_screening(
    report: ValidationReport,
    settings: Settings,
    cluster_config: ClusterConfig,
    uses_conda: bool = False,
) -> JobKinds:
    """Check the adsorbates, materials, analysis settings and DFT programs of a screening."""
    elements: set[str] = set()
    gas_elements: set[str] = set()
    names = None
    with report.collect_errors():
        adsorbates = read_adsorbates(settings.adsorbates, settings.facets.image_distance)
        names = [adsorbate.name for adsorbate in adsorbates]
        symbols = {adsorbate.name: list(adsorbate.atoms.symbols) for adsorbate in adsorbates}
        report.errors += validate_dispersion_choice(settings.model, symbols)
        gas_elements = _collect_gas_elements(adsorbates)
        further_species, _ = read_further_species(settings, adsorbates)
        if resolve_protocol(settings.validation).has_rounds:  # only the rounds sample those
            gas_elements |= _collect_gas_elements(further_species)
    report.errors += validate_analysis_settings(settings, names)

    with report.collect_errors():
        material_list = list_materials(settings)
        if material_list.needs_download:
            report.errors += validate_download_request(*material_list.download_arguments)
        elements = {element.strip().capitalize() for element in material_list.elements}
        crystals = read_crystals([row for row in material_list.rows if not row.is_mp_id], settings)
        report.errors += [crystal.exclusion for crystal in crystals.values() if crystal.exclusion]
        elements.update(row.dopant for row in material_list.rows if row.dopant)
        elements.update(row.skin for row in material_list.rows if row.skin)
        elements.update(*(crystal.elements for crystal in crystals.values()))
        formulas = {
            row.name: "" if row.is_mp_id else crystals[row.name].formula
            for row in material_list.rows
        }
        if all(formulas[row.name] for row in material_list.rows if not row.is_mp_id):
            report.warnings += _find_missing_references(
                settings.references, material_list, formulas
            )
        if formulas and all(formulas.values()):
            find_fully_validated_materials(settings.validation.full, formulas)
    if settings.validation.full and settings.validation.code == "none":
        report.errors.append("validation.full needs a validation.code: vasp, gpaw or model")
    report.errors += check_dft(settings, cluster_config, elements, gas_elements, uses_conda)
    if SETTINGS_CLASS_BY_CODE.keys() & {settings.bulk.relax, settings.validation.code}:
        return {"dft"}
    return {"cpu"} if settings.second_model else set()


def _collect_gas_elements(adsorbates: list[Adsorbate]) -> set[str]:
    """Return the elements of the gases to which the energies of `adsorbates` refer."""
    gases = [
        gas for adsorbate in adsorbates for gas in get_gas_stoichiometry(adsorbate.atoms.symbols)
    ]
    return {symbol for gas in gases for symbol in gas if symbol.isalpha()}


def _find_missing_references(
    references: list[str], material_list: MaterialList, formulas: dict[str, str]
) -> list[str]:
    """Return a warning for each reference that is not among the materials.

    `formulas` are those of the table's local files. Before the download, a reference is reported
    only if it contains an element outside the search.
    """
    if not material_list.needs_download:
        return describe_missing_references(references, formulas)
    if not is_downloaded(*material_list.download_arguments):
        searched_elements = {element.strip().capitalize() for element in material_list.elements}
        unreachable_references = [
            name
            for name in references
            if searched_elements and set(parse_composition(name)) - searched_elements
        ]
        return describe_missing_references(unreachable_references, {})
    names = [name for name, _ in download_materials(*material_list.download_arguments)]
    row_names = [row.name for row in material_list.rows if row.is_mp_id] or names
    downloaded_formulas = {
        row_name: name.partition("_mp-")[0] for row_name, name in zip(row_names, names, strict=True)
    }
    return describe_missing_references(references, formulas | downloaded_formulas)


def check_dft(
    settings: Settings,
    cluster_config: ClusterConfig,
    elements: set[str],
    gas_elements: set[str],
    uses_conda: bool,
) -> list[str]:
    """Return the errors in the DFT programs' setup. Only the validation needs `gas_elements`."""
    errors = []
    for code in SETTINGS_CLASS_BY_CODE:
        is_validation_code = code == settings.validation.code
        if not is_validation_code and code != settings.bulk.relax:
            continue
        if code == "gpaw" and uses_conda:
            continue
        required_elements = elements | gas_elements if is_validation_code else elements
        errors += _validate_code(
            code, settings.get_dft_settings(code), cluster_config, required_elements
        )
        launcher = shlex.split(cluster_config.mpi)[0]
        if (
            cluster_config.dft_tasks > 1
            and not cluster_config.dft_modules
            and not shutil.which(launcher)
        ):
            errors.append(f"site.mpi: the program {launcher} was not found")
    return errors


def _validate_code(
    code: str, code_settings: Any, cluster_config: ClusterConfig, elements: set[str]
) -> list[str]:
    request = json.dumps([code, code_settings.model_dump(mode="json"), sorted(elements)])
    if not cluster_config.dft_modules:
        return _validate_program(request)
    # The program may exist only in a shell that has loaded the modules.
    command = format_module_load_prefix(cluster_config.dft_modules) + shlex.join(
        [sys.executable, "-P", "-m", __name__, request]
    )
    process = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
    if process.returncode:
        last_line = (process.stderr.strip() or "no output").splitlines()[-1]
        return [f"site.dft_modules could not be loaded: {last_line}"]
    return json.loads(process.stdout.splitlines()[-1])


def _validate_program(request: str) -> list[str]:
    code, code_settings, symbols = json.loads(request)
    if code == "cp2k":
        return check_executable("nanoclusters.cp2k", code_settings["command"])
    return validate_dft_setup(code, SETTINGS_CLASS_BY_CODE[code](**code_settings), set(symbols))


if __name__ == "__main__":
    restore_module_environment()
    print(json.dumps(_validate_program(sys.argv[1])))
