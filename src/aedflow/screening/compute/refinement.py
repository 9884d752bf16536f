"""Relax one configuration with DFT, and store its energy, status and structure."""

import logging
from pathlib import Path

from aedflow.dft.adsorption import relax_dft_adsorption
from aedflow.dft.results import ConvergenceError, DftError, StepLimitError
from aedflow.dft.validation import SAMPLE_COLUMNS
from aedflow.engine.runner import TaskRunner
from aedflow.io.atomic_files import is_intact, write_json
from aedflow.screening.compute.validation import build_sample_fields, raise_on_first_crash
from aedflow.screening.tasks.refinement import RefineTask
from aedflow.screening.tasks.validation import REFINED_SAMPLE_KIND, format_sample_wildcard
from aedflow.simulation.adsorption.binding import (
    BindingGeometry,
    classify_binding_site,
    compute_coordination_numbers,
)
from aedflow.simulation.refinement import AdslabPair, find_relaxation_anomaly
from aedflow.simulation.results import Termination
from aedflow.store.layout import GASES_DIRECTORY
from aedflow.store.serialization import (
    Record,
    locate_configuration,
    read_adsorptions,
    read_parquet_rows,
    read_terminations,
)
from aedflow.structures.surface.surface_atoms import get_exposed_substrate_mask

logger = logging.getLogger(__name__)


def run_refinement(task: RefineTask, runner: TaskRunner) -> None:
    """Relax the configuration of `task`, and write the result to its cache file.

    A failure is stored as its result, so that the next round selects another configuration.
    """
    table, header = read_parquet_rows(Path(task.collect_task.output))
    [result_path] = task.cache_files
    if header["exclusion"]:
        logger.info("skipping the refinement of an excluded material: %s", header["exclusion"])
        result_path.unlink(missing_ok=True)
        return
    rows = [
        row
        for row in table.to_pylist()
        if row["status"] == "kept"
        and row["adsorbate"] == task.adsorbate.name
        and format_sample_wildcard(row["facet"], row["start"], REFINED_SAMPLE_KIND)
        == task.wildcards["sample"]
    ]
    points = []
    crash_marker = result_path.with_suffix(".crashed")
    for row in rows:  # none if changed `duplicates` settings removed the configuration
        point = {column: row[column] for column in SAMPLE_COLUMNS}
        try:
            point |= _relax_configuration(task, runner, row, header["sources"]["facets"])
        except DftError as error:
            raise_on_first_crash(error, crash_marker)
            status = "unconverged" if isinstance(error, ConvergenceError) else "failed"
            point |= {"status": status, "reason": str(error)}
            if isinstance(error, StepLimitError):  # the budget is charged by the step
                point["steps"] = task.settings.validation.refine_max_steps
        if point["status"] != "kept":
            logger.warning("the relaxation gives no energy: %(status)s, %(reason)s", point)
        points.append(point)
    crash_marker.unlink(missing_ok=True)
    write_json(result_path, {"points": points})


def _relax_configuration(
    task: RefineTask, runner: TaskRunner, row: Record, sources: Record
) -> Record:
    directory = task.cache_paths.directory
    filename, slab_index, start = locate_configuration(
        sources[row["facet"]], row["adsorbate"], row["start"]
    )
    adsorption = read_adsorptions(directory / filename)[slab_index]
    initial = AdslabPair(adsorption.get_structure(start), adsorption.slab)
    result = relax_dft_adsorption(
        initial.adslab,
        initial.slab,
        task.make_calculator(directory, runner.has_calculation, runner, task.material.elements),
        # Only forcing the rule `compute_gas` recomputes the gases.
        task.make_calculator(GASES_DIRECTORY, is_intact, runner),
    )
    message = "%s configuration %d: model %.3f eV, refined %.3f eV after %d steps"
    logger.info(
        message, *(row[column] for column in SAMPLE_COLUMNS), result.energy, result.step_count
    )
    termination = _read_termination(task, filename, slab_index)
    relaxed = AdslabPair(result.adslab, result.slab)
    status, reason = find_relaxation_anomaly(initial, relaxed, termination.scope) or ("kept", "")
    site = vars(classify_binding_site(result.adslab, compute_coordination_numbers(initial.slab)))
    if termination.scope.shares:
        site["surface_atoms"] = _format_surface_atoms(relaxed, termination, slab_index)
    sample = {}
    if result.initial:
        sample = build_sample_fields(initial.adslab, initial.slab, result.initial)
    return sample | {
        "status": status,
        "reason": reason,
        "relaxed_energy": result.energy if status == "kept" else None,
        "steps": result.step_count,
        "evaluation_counts": result.evaluation_counts,
        # JSON has no NaN, which is the coordination of a physisorbed molecule.
        "site": site if site["bonded_to"] else site | {"coordination": None},
        "positions": result.adslab.positions.tolist(),
        "slab_positions": result.slab.positions.tolist(),
        "total_energy": result.total_energy,
        "slab_energy": result.slab_energy,
        "gases": {
            name: gas.model_dump(include={"energy", "positions"})
            for name, gas in result.gases.items()
        },
    }


def _read_termination(task: RefineTask, filename: str, slab_index: int) -> Termination:
    """Return the termination of a slab in the adsorption file `filename`, which may be a host's."""
    files = task.cache_paths.find_facet_files(filename)
    terminations = read_terminations(files.terminations_file)
    # All slabs of a random alloy share one termination.
    return terminations[0 if task.material.is_random_alloy else slab_index]


def _format_surface_atoms(relaxed: AdslabPair, termination: Termination, slab_index: int) -> str:
    """List the exposed atoms that a configuration binds to, numbered across all random slabs."""
    exposed = get_exposed_substrate_mask(termination.ideal, [])
    indices = slab_index * exposed.sum() + exposed.cumsum() - 1
    bonded_indices = BindingGeometry.from_atoms(relaxed.adslab).slab_indices
    return " ".join(str(indices[atom]) for atom in bonded_indices if exposed[atom])
