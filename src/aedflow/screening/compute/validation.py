"""Compute the DFT adsorption energies of the samples of one validation task."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from ase import Atoms
from ase.geometry import find_mic

from aedflow.dft.adsorption import DftAdsorption, compute_dft_adsorption
from aedflow.dft.results import ConvergenceError, DftError
from aedflow.dft.validation import (
    SAMPLE_COLUMNS,
    SampleRecord,
    choose_samples,
    evaluate_with_fallback,
)
from aedflow.engine.runner import TaskRunner
from aedflow.io.atomic_files import is_intact, read_json, write_json
from aedflow.screening.tasks.aggregate import AggregateTask
from aedflow.screening.tasks.validation import (
    CHOSEN_SAMPLE_KIND,
    ValidateTask,
    format_sample_wildcard,
)
from aedflow.simulation.relaxation_energy import estimate_adsorption_relaxation
from aedflow.store.layout import GASES_DIRECTORY
from aedflow.store.serialization import locate_configuration, read_adsorptions, read_parquet_rows
from aedflow.structures.settings import format_miller

logger = logging.getLogger(__name__)

SampleEvaluator = Callable[[SampleRecord], SampleRecord]


def run_validation(task: ValidateTask, runner: TaskRunner) -> None:
    """Run DFT on the samples of `task` and write their energies to its cache file."""
    table, header = read_parquet_rows(Path(task.collect_task.output))
    if header["exclusion"]:
        logger.info("skipping validation of an excluded material: %s", header["exclusion"])
        task.cache_files[0].unlink(missing_ok=True)  # the single points remain cached
        return
    name = task.adsorbate.name
    directory = task.cache_paths.directory
    kept = table.to_pandas().query("status == 'kept' and adsorbate == @name and weight > 0")
    slab_calculator = task.make_calculator(
        directory, runner.has_calculation, runner, task.material.elements
    )
    # Only forcing the rule `compute_gas` recomputes the gases.
    gas_calculator = task.make_calculator(GASES_DIRECTORY, is_intact, runner)

    def evaluate_sample(point: SampleRecord) -> SampleRecord:
        source = header["sources"]["facets"][point["facet"]]
        filename, slab_index, start = locate_configuration(source, name, point["start"])
        adsorption = read_adsorptions(directory / filename)[slab_index]
        adslab, slab = adsorption.get_structure(start), adsorption.slab
        dft = compute_dft_adsorption(adslab, slab, slab_calculator, gas_calculator)
        message = "%s configuration %d: model %.3f eV, %s %.3f eV"
        method = task.settings.validation.method_name
        logger.info(message, *(point[column] for column in SAMPLE_COLUMNS), method, dft.energy)
        return build_sample_fields(adslab, slab, dft)

    if task.sample_kind == CHOSEN_SAMPLE_KIND:
        points = _evaluate_chosen_sample(task, kept, evaluate_sample)
    else:
        points = _evaluate_standard_samples(task, kept, evaluate_sample)
    write_json(task.cache_files[0], {"points": points})


def build_sample_fields(
    adslab: Atoms, slab: Atoms, dft: DftAdsorption, bond: list[int] | None = None
) -> SampleRecord:
    """Return the energy of the single point `dft`, and the gain that its forces predict.

    For a transition state, `bond` has the two atoms along whose distance the energy is a maximum.
    """
    if not (dft.adslab.forces and dft.slab.forces):  # forces are optional in a stored result
        return {"dft_energy": dft.energy}
    forces = np.array(dft.adslab.forces)
    if bond:
        forces = _remove_bond_force(adslab, bond, forces)
    relaxation = estimate_adsorption_relaxation(adslab, forces, slab, dft.slab.forces)
    return {"dft_energy": dft.energy, **relaxation._asdict()}


def _remove_bond_force(atoms: Atoms, bond: list[int], forces: np.ndarray) -> np.ndarray:
    vector, length = find_mic(atoms.positions[bond[1]] - atoms.positions[bond[0]], atoms.cell)
    mode = np.zeros_like(forces)
    mode[bond] = np.outer([-1, 1], vector / length) / np.sqrt(2)
    return np.asarray(forces - np.vdot(mode, forces) * mode)


def raise_on_first_crash(error: DftError, crash_marker: Path) -> None:
    """Raise `error` if it is a first crash, for a retry in a job with more memory and time."""
    if not (isinstance(error, ConvergenceError) or crash_marker.exists()):
        crash_marker.touch()
        raise error


def _evaluate_standard_samples(
    task: ValidateTask, kept: pd.DataFrame, evaluate_sample: SampleEvaluator
) -> list[SampleRecord]:
    """Evaluate the min, median or max sample, or the remaining configurations of one facet."""
    samples = choose_samples(kept, full=True)
    others = samples[samples["sample"] == "full"]
    if task.facet:
        facet_samples = others[others["facet"].str.startswith(format_miller(task.facet.miller))]
        return [
            point | evaluate_sample(point)
            for point in facet_samples[SAMPLE_COLUMNS].to_dict("records")
        ]
    points = samples.loc[samples["sample"] == task.sample_kind, SAMPLE_COLUMNS].to_dict("records")
    return [evaluate_with_fallback(point, others, evaluate_sample) for point in points]


def _evaluate_chosen_sample(
    task: ValidateTask, kept: pd.DataFrame, evaluate_sample: SampleEvaluator
) -> list[SampleRecord]:
    """Evaluate a sample that the budget selected.

    The fallback is an unsampled configuration on the same facet, which has the same cost. A
    failure is stored as the result, so that later rounds avoid the facet.
    """
    sample_names = pd.Series(
        map(format_sample_wildcard, kept["facet"], kept["start"]), kept.index, object
    )
    is_chosen = sample_names == task.wildcards["sample"]
    if not is_chosen.any():  # changed `duplicates` settings removed the configuration
        return []
    [point] = kept.loc[is_chosen, SAMPLE_COLUMNS].to_dict("records")
    crash_marker = task.cache_files[0].with_suffix(".crashed")
    is_fallback = (
        ~is_chosen
        & ~sample_names.isin(_get_other_sample_names(task))
        & kept["facet"].eq(point["facet"])
    )
    try:
        result = evaluate_with_fallback(point, kept[is_fallback], evaluate_sample)
    except DftError as error:
        raise_on_first_crash(error, crash_marker)
        logger.warning("recording the sample as failed: %s", error)
        result = point | {"dft_energy": None, "reason": str(error)}
    crash_marker.unlink(missing_ok=True)
    return [result]


def _get_other_sample_names(task: ValidateTask) -> set[str]:
    """Return the sample wildcards that other budget tasks use for this material and adsorbate."""
    validations = task.context.get(AggregateTask).budget_ledger.get_validation_tasks(task)
    others = [
        other for other in validations if other is not task and other.adsorbate == task.adsorbate
    ]
    finished_paths = filter(is_intact, (other.cache_files[0] for other in others))
    points = [point for path in finished_paths for point in read_json(path)["points"]]
    sample_names = {format_sample_wildcard(point["facet"], point["start"]) for point in points}
    return sample_names | {other.wildcards["sample"] for other in others}
