"""Select the facets whose transition states are searched, and the results to check with DFT."""

import logging
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from ase import Atoms
from ase.build import molecule

from aedflow.analysis.correction.lowest_states import list_leaders
from aedflow.analysis.pipeline import Analysis
from aedflow.errors import InputError
from aedflow.io.atomic_files import compute_cache_key, is_intact
from aedflow.screening.compute.study_results import StudyResults
from aedflow.screening.compute.transition_state_table import read_search_results
from aedflow.screening.planning.plan import ScreeningPlan
from aedflow.screening.planning.transition_states import (
    SAMPLES_PER_STEP,
    PlannedSearch,
    SearchedFacet,
)
from aedflow.screening.tasks.aggregate import StudyLevelTask
from aedflow.screening.tasks.transition_states import (
    SearchTransitionStatesTask,
    ValidateTransitionStateTask,
)
from aedflow.simulation.transition_state.dissociation import Dissociation, find_dissociation
from aedflow.simulation.transition_state.results import SEARCH_VERSION, VERIFIED
from aedflow.store.serialization import Record
from aedflow.structures.adsorbate.molecule import resolve_adsorbate
from aedflow.thermo.steps import Step

logger = logging.getLogger(__name__)

MIN_RATE_SHARE = 0.9  # of a material's rate, that its searched facets should carry together
MAX_FACET_COUNT = 3  # per material, besides those that `references` names


def select_searched_facets(results: StudyResults, analysis: Analysis) -> list[SearchedFacet]:
    """Select the leaders' main facets that no earlier round has selected."""
    task = results.task
    protocol = task.transition_state_protocol
    if not (protocol.steps and analysis.activity):
        return []
    dissociations = [(step, _resolve_step(step, task.plan)) for step in protocol.steps]
    labels = {material.name: material.computed_as for material in task.plan.materials}
    atom_counts = {(row["material"], row["facet"]): row["n_atoms"] for row in results.facets}
    previous = [facet for facets in task.searched_facets.values() for facet in facets]
    selected_ids = {(facet.material, facet.name) for facet in previous}
    owners = {facet.searches[0].key: facet.owner for facet in previous}
    selected = []
    for name in list_leaders(analysis, protocol.leader_count):
        for facet in _list_main_facets(analysis, name):
            source = results.sources[name]["facets"][facet]
            searches = [
                _plan_search(facet, source, atom_counts[name, facet], step, dissociation)
                for step, dissociation in dissociations
                if dissociation
            ]
            if searches and (labels[name], facet) not in selected_ids:
                logger.info("transition states of %s %s", name, facet)
                selected_ids.add((labels[name], facet))
                owner = owners.setdefault(searches[0].key, labels[name])
                selected.append(SearchedFacet(labels[name], owner, searches))
    return selected


def _list_main_facets(analysis: Analysis, material: str) -> list[str]:
    """List the facets that carry the rate of `material`, or are references."""
    assert analysis.activity
    facets = analysis.activity.facets
    facets = facets[facets["material"] == material]
    shares = facets.set_index("facet")["rate_share"].fillna(0)
    shares = shares.sort_values(ascending=False, kind="stable")
    is_needed = shares.cumsum() - shares < MIN_RATE_SHARE
    is_needed.iloc[MAX_FACET_COUNT:] = False
    for reference_material, terminations in analysis.reference_catalysts.facets.values():
        if reference_material == material:
            is_needed |= shares.index.isin(terminations)
    return shares[is_needed].index.tolist()


def _resolve_step(step: Step, plan: ScreeningPlan) -> Dissociation | None:
    """Find the bond that `step` breaks, in the geometries of the study's own species."""
    molecules = {
        species.name: Atoms(species.symbols, species.positions) for species in plan.species
    }
    molecules["H2"] = molecule("H2")
    names = [name.removesuffix("(l)") for name in (str(step.whole), *step.fragments)]
    try:
        whole, *fragments = (molecules.get(name) or resolve_adsorbate(name).atoms for name in names)
    except InputError as error:
        logger.warning("%s is not searched: %s", step.text, error)
        return None
    if not (dissociation := find_dissociation(whole, fragments)):
        logger.warning("%s is not searched: it changes more than one bond", step.text)
    return dissociation


def _plan_search(
    facet: str, source: Record, atom_count: int, step: Step, dissociation: Dissociation
) -> PlannedSearch:
    filenames = [source["files"][name] for name in step.adsorbates]
    # The end of a filename is its hash. The rest has the adsorbate's label, which may change.
    hashes = {filename.rpartition("-")[2]: filename for filename in filenames}
    search = PlannedSearch(
        key="",
        facet=facet,
        step=step.text,
        symbols=list(dissociation.molecule.symbols),
        positions=(dissociation.molecule.positions.round(6) + 0.0).tolist(),
        bond=sorted(dissociation.bond),
        adsorption_files=[hashes[name] for name in sorted(hashes)],
        termination=source["termination"],
        atom_count=int(atom_count),
    )
    geometry = search.symbols, search.positions, search.bond
    key = compute_cache_key(SEARCH_VERSION, sorted(hashes), search.termination, geometry)
    return replace(search, key=key)


class _Candidate(NamedTuple):
    task: ValidateTransitionStateTask
    weight: float  # of the transition state in its material's rate


def list_transition_state_samples(
    task: StudyLevelTask, analysis: Analysis
) -> list[ValidateTransitionStateTask]:
    """List the verified transition states that bring each step to `SAMPLES_PER_STEP`, by priority.

    Cached samples come first. The others go to different materials where possible, and every step
    gets its first sample before any gets a second.
    """
    if not task.transition_state_protocol.has_samples:
        return []
    step_counts: Counter[str] = Counter()
    material_counts: Counter[tuple[str, str]] = Counter()

    def count_sample(sample: ValidateTransitionStateTask) -> None:
        step_counts[sample.search.step] += 1
        material_counts[sample.search.step, sample.material.label] += 1

    def get_priority(candidate: _Candidate) -> tuple[int, int, float]:
        step, label = candidate.task.search.step, candidate.task.material.label
        return step_counts[step], material_counts[step, label], -candidate.weight

    selected, remaining = [], []
    for candidate in _list_candidates(task, analysis):
        sample = candidate.task
        if task.budget_ledger.has_sample(sample, sample.search):
            count_sample(sample)
        elif is_intact(sample.cache_files[0]):
            count_sample(sample)
            selected.append(sample)
        else:
            remaining.append(candidate)
    while remaining:
        best = min(remaining, key=get_priority)
        if step_counts[best.task.search.step] >= SAMPLES_PER_STEP:
            break
        remaining.remove(best)
        count_sample(best.task)
        selected.append(best.task)
    return selected


def _list_candidates(task: StudyLevelTask, analysis: Analysis) -> list[_Candidate]:
    """List the verified transition states of usable materials, except those of fixed barriers."""
    if not analysis.activity:
        return []
    shares = analysis.activity.facets.set_index(["material", "facet"])["rate_share"].fillna(0)
    rate_control = analysis.activity.rate_control.set_index(["material", "facet", "step"])
    control = rate_control["degree_of_rate_control"].abs().fillna(0).to_dict()
    steps = task.transition_state_protocol.steps
    sampled_steps = {step.text for step in steps if step.barrier_source != "fixed"}
    weights: dict[ValidateTransitionStateTask, float] = {}
    for label, facets in task.searched_facets.items():
        name = task.plan.get_material(label).name
        for facet in facets:
            search_task = task.context.get(SearchTransitionStatesTask, **facet.wildcards)
            for search, record in read_search_results(search_task):
                key = name, facet.name, search.step
                if record["status"] == VERIFIED and search.step in sampled_steps and key in control:
                    sample = task.context.get(
                        ValidateTransitionStateTask, **facet.wildcards, key=search.key
                    )
                    weights.setdefault(sample, shares[name, facet.name] * control[key])
    return [_Candidate(sample, weight) for sample, weight in weights.items()]
