"""Build the slabs of a facet chunk and relax every adsorbate on them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

from ase import Atoms

from aedflow.config.study import Settings
from aedflow.engine.logs import format_error
from aedflow.engine.runner import TaskRunner
from aedflow.io.atomic_files import read_json, write_json
from aedflow.io.journal import Journal
from aedflow.optimize.runner import RelaxationError, Relaxer
from aedflow.screening.planning.cache_keys import FacetFiles
from aedflow.screening.planning.plan import (
    LOW_STATE_FRACTION,
    MIN_LOW_STATE_COUNT,
    SCREENING_FORCE_CALLS,
    PlannedAdsorbate,
    PlannedMaterial,
    ScreeningPlan,
)
from aedflow.screening.tasks.facets import RelaxFacetsTask
from aedflow.simulation.adsorption.low_states import LowStateLimits
from aedflow.simulation.adsorption.search import SearchOptions
from aedflow.simulation.gas_references import compute_reference_energies
from aedflow.simulation.segregation import compute_segregation
from aedflow.simulation.surfaces import (
    build_doped_terminations,
    build_terminations,
    search_terminations,
)
from aedflow.store.serialization import (
    deserialize_source,
    read_adsorptions,
    read_terminations,
    write_adsorptions,
    write_terminations,
)
from aedflow.structures.adsorbate.molecule import Adsorbate
from aedflow.structures.files.reader import MaterialSource, get_source_atoms
from aedflow.structures.settings import format_miller

logger = logging.getLogger(__name__)

LOW_STATE_LIMITS = LowStateLimits(SCREENING_FORCE_CALLS, LOW_STATE_FRACTION, MIN_LOW_STATE_COUNT)


def relax_facets(task: RelaxFacetsTask, runner: TaskRunner) -> None:
    """Compute the missing cache files of `task`. A failed facet does not stop the others."""
    card = task.plan.card
    missing_files = set(runner.missing_files)
    relaxer = Relaxer(runner.get_potential(), task.settings.relax)
    if not runner.shared_potential:
        logger.info("loaded %s on the %s", card.name, "GPU" if runner.device == "cuda" else "CPU")
    source = deserialize_source(read_json(task.cache_paths.bulk_file))
    facet_relaxer = _FacetRelaxer(source, task.material, task.plan, task.settings)
    # One adsorbate on one facet saturates a CPU, but leaves a GPU mostly idle.
    run = relaxer.run_concurrently if runner.device == "cuda" else relaxer.run_sequentially
    run(
        [
            partial(facet_relaxer.build_slabs, facet)
            for facet in task.facet_files
            if facet.terminations_file in missing_files
        ]
    )
    pending = [
        (adsorbate, facet, path)
        for facet in task.facet_files
        for adsorbate, path in zip(task.plan.species, facet.adsorption_files, strict=True)
        if path in missing_files and not facet_relaxer.has_failed(facet)
    ]
    reference_energies = compute_reference_energies(
        {adsorbate.name: adsorbate.symbols for adsorbate, _, _ in pending},
        relaxer,
        card.atom_references,
    )
    run(
        [
            partial(
                facet_relaxer.relax_adsorbate,
                adsorbate,
                reference_energies[adsorbate.name],
                facet,
                path,
            )
            for adsorbate, facet, path in pending
        ]
    )
    run(
        [
            partial(facet_relaxer.write_segregation, facet)
            for facet in task.facet_files
            if facet.segregation_file in missing_files and not facet_relaxer.has_failed(facet)
        ]
    )
    if failures := sorted(facet_relaxer.failures.items()):
        message = ": ".join(failures[0])
        if len(failures) > 1:
            message += f" (and {len(failures) - 1} more facets)"
        raise RelaxationError(message)


@dataclass
class _FacetRelaxer:
    """Computes the cache files of one material's facets, and records errors by facet."""

    source: MaterialSource
    material: PlannedMaterial
    plan: ScreeningPlan
    settings: Settings
    failures: dict[str, str] = field(default_factory=dict)  # the first error, by facet

    def has_failed(self, facet: FacetFiles) -> bool:
        return format_miller(facet.miller) in self.failures

    def build_slabs(self, facet: FacetFiles, relaxer: Relaxer) -> None:
        with self._run_with_journal(facet, facet.terminations_file, relaxer) as journaled_relaxer:
            if facet.host:
                terminations = build_doped_terminations(
                    read_terminations(facet.host.terminations_file),
                    self.material.dopant,
                    journaled_relaxer,
                )
            else:
                terminations = build_terminations(
                    self.source,
                    facet.miller,
                    self.settings.facets,
                    journaled_relaxer,
                    self.plan.card.seen_bulks,
                    self.material.strain,
                    self.material.skin,
                )
            write_terminations(facet.terminations_file, terminations)

    def relax_adsorbate(
        self,
        planned: PlannedAdsorbate,
        reference_energy: float,
        facet: FacetFiles,
        output_path: Path,
        relaxer: Relaxer,
    ) -> None:
        atoms = Atoms(planned.symbols, planned.positions)
        adsorbate = Adsorbate(planned.name, atoms, planned.anchors, planned.together)
        formula = get_source_atoms(self.source).get_chemical_formula()
        if self.material.dopant:
            formula = f"{self.material.dopant}1{formula}"
        surface_name = formula + format_miller(facet.miller)
        options = SearchOptions(
            self.settings.starts, self.settings.duplicates.can_stop_early, surface_name
        )
        if self.plan.is_further_species(planned):
            options = replace(options, low_states=LOW_STATE_LIMITS)
        with self._run_with_journal(facet, output_path, relaxer) as journaled_relaxer:
            terminations = read_terminations(facet.terminations_file)
            adsorptions = search_terminations(
                terminations,
                adsorbate,
                reference_energy,
                journaled_relaxer,
                options,
                self.settings.random_alloys,
            )
            write_adsorptions(output_path, adsorptions, self.plan.card.identity)
            force_calls = [
                configuration.force_calls
                for adsorption in adsorptions
                for configuration in adsorption.configurations
            ]
            logger.info(
                "%s on %s: %d initial configurations, %d force calls",
                planned.name,
                surface_name,
                len(force_calls),
                sum(force_calls),
            )

    def write_segregation(self, facet: FacetFiles, relaxer: Relaxer) -> None:
        assert facet.host
        assert facet.segregation_file
        with self._run_with_journal(facet, facet.segregation_file, relaxer) as journaled_relaxer:
            count = len(self.plan.adsorbates)  # the file's key covers no further species
            doped_results = [read_adsorptions(path) for path in facet.adsorption_files[:count]]
            host_results = [read_adsorptions(path) for path in facet.host.adsorption_files[:count]]
            records = []
            for index, termination in enumerate(read_terminations(facet.terminations_file)):
                pairs = [
                    (doped[index], host[termination.host or 0])
                    for doped, host in zip(doped_results, host_results, strict=True)
                ]
                records.append(asdict(compute_segregation(termination, pairs, journaled_relaxer)))
            write_json(facet.segregation_file, {"terminations": records})

    @contextmanager
    def _run_with_journal(
        self, facet: FacetFiles, output_path: Path, relaxer: Relaxer
    ) -> Iterator[Relaxer]:
        """Yield a relaxer that resumes from the journal of `output_path`, and record errors."""
        journal = Journal(output_path)
        try:
            yield replace(relaxer, journal=journal)
            journal.discard()
        except OSError:  # such as a full disk, which would also fail the next facet
            raise
        except Exception as error:
            logger.exception("%s raised an error", format_miller(facet.miller))
            self.failures.setdefault(format_miller(facet.miller), format_error(error))
