"""Compute the DFT energy of one transition state."""

import logging

from aedflow.dft.adsorption import compute_dft_adsorption
from aedflow.dft.results import DftError
from aedflow.engine.runner import TaskRunner
from aedflow.io.atomic_files import is_intact, read_json, write_json
from aedflow.screening.compute.validation import build_sample_fields, raise_on_first_crash
from aedflow.screening.tasks.transition_states import ValidateTransitionStateTask
from aedflow.simulation.transition_state.results import VERIFIED
from aedflow.store.layout import GASES_DIRECTORY
from aedflow.store.serialization import Record, deserialize_slab

logger = logging.getLogger(__name__)


def validate_transition_state(task: ValidateTransitionStateTask, runner: TaskRunner) -> None:
    """Compute single points of the transition state of `task`, if it was verified."""
    directory = task.cache_paths.directory
    record = read_json(directory / task.search.filename)
    if record["status"] != VERIFIED:  # a forced search has replaced the selected result
        write_json(task.cache_files[0], {"sample": {}})
        return
    atoms, slab = deserialize_slab(record["atoms"]), deserialize_slab(record["slab"])
    slab_calculator = task.make_calculator(
        directory, runner.has_calculation, runner, task.material.elements
    )
    gas_calculator = task.make_calculator(GASES_DIRECTORY, is_intact, runner)
    crash_marker = task.cache_files[0].with_suffix(".crashed")
    sample: Record
    try:
        dft = compute_dft_adsorption(atoms, slab, slab_calculator, gas_calculator)
    except DftError as error:
        raise_on_first_crash(error, crash_marker)
        logger.warning("recording the sample as failed: %s", error)
        sample = {"reason": f"its single point failed: {error}"}
    else:
        logger.info("model %.3f eV, DFT %.3f eV", record["model_energy"], dft.energy)
        sample = build_sample_fields(atoms, slab, dft, record["bond"])
    crash_marker.unlink(missing_ok=True)
    write_json(task.cache_files[0], {"sample": sample})
