"""Search the transition states of one facet."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from ase import Atoms

from aedflow.engine.runner import TaskRunner
from aedflow.io.atomic_files import write_json
from aedflow.io.journal import Journal
from aedflow.optimize.runner import RelaxationError, Relaxer
from aedflow.screening.planning.transition_states import PlannedSearch
from aedflow.screening.tasks.transition_states import SearchTransitionStatesTask
from aedflow.simulation.adsorption.binding import (
    classify_binding_site,
    compute_coordination_numbers,
)
from aedflow.simulation.adsorption.search import SearchOptions
from aedflow.simulation.gas_references import compute_reference_energies
from aedflow.simulation.transition_state.dissociation import Dissociation
from aedflow.simulation.transition_state.results import SEARCH_FAILED, TransitionState
from aedflow.simulation.transition_state.search import search_transition_state
from aedflow.store.serialization import (
    Record,
    read_adsorptions,
    read_terminations,
    serialize_slab,
)

logger = logging.getLogger(__name__)


def search_transition_states(task: SearchTransitionStatesTask, runner: TaskRunner) -> None:
    """Compute the missing cache files of `task`."""
    relaxer = Relaxer(runner.get_potential(), task.settings.relax)
    searches = dict(zip(task.cache_files, task.searches.values(), strict=True))
    pending = {path: searches[path] for path in runner.missing_files}
    gas_energies = compute_reference_energies(
        {search.key: search.symbols for search in pending.values()},
        relaxer,
        task.plan.card.atom_references,
    )
    run = relaxer.run_concurrently if runner.device == "cuda" else relaxer.run_sequentially
    run(
        [
            partial(_write_search, task, search, gas_energies[search.key], path)
            for path, search in pending.items()
        ]
    )


def _write_search(
    task: SearchTransitionStatesTask,
    search: PlannedSearch,
    gas_energy: float,
    path: Path,
    relaxer: Relaxer,
) -> None:
    facet_files = task.cache_paths.find_facet_files(search.adsorption_files[0])
    termination = read_terminations(facet_files.terminations_file)[search.termination]
    # A random alloy has one termination, so its first slab represents it.
    adsorptions = [
        read_adsorptions(path.with_name(name))[search.termination]
        for name in search.adsorption_files
    ]
    slab = min(adsorptions, key=lambda adsorption: round(adsorption.slab_energy, 3)).slab
    first, second = search.bond
    dissociation = Dissociation(Atoms(search.symbols, search.positions), (first, second))
    options = SearchOptions(
        task.settings.starts, task.settings.duplicates.can_stop_early, metadata=termination.scope
    )
    journal = Journal(path)
    try:
        result = search_transition_state(
            dissociation, slab, replace(relaxer, journal=journal), options
        )
    except RelaxationError as error:
        result = TransitionState(SEARCH_FAILED, str(error), slab, np.nan, 0)
    write_json(path, _serialize_result(result, gas_energy))
    journal.discard()
    message = "%s on %s: %s after %d force calls"
    logger.info(message, search.step, search.facet, result.status, result.force_calls)


def _serialize_result(result: TransitionState, gas_energy: float) -> Record:
    record = {"status": result.status, "reason": result.reason, "force_calls": result.force_calls}
    if result.atoms is None or result.bond is None:
        return record
    site = classify_binding_site(result.atoms, compute_coordination_numbers(result.slab))
    return record | {
        "model_energy": float(result.energy - result.slab_energy - gas_energy),
        "total_energy": float(result.energy),
        "slab_energy": float(result.slab_energy),
        "imaginary_frequency": result.imaginary_frequency,
        "frequencies": result.frequencies.tolist(),
        "bond": list(map(int, result.bond)),
        "site": vars(site),
        "atoms": serialize_slab(result.atoms),
        "slab": serialize_slab(result.slab),
    }
