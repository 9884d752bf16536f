"""Build the configuration table of a material from its cached facet results."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path

from ase.formula import Formula

from aedflow.io.atomic_files import read_json
from aedflow.screening.planning.cache_keys import FacetFiles
from aedflow.screening.tasks.collect import CollectTask
from aedflow.simulation.adsorption.table import get_exclusion_reason, tabulate_facet
from aedflow.simulation.results import Adsorption, Segregation, Termination
from aedflow.simulation.slab_distortion import has_significant_moments, reject_if_slab_distorted
from aedflow.store import serialization
from aedflow.store.serialization import Record
from aedflow.structures.surface.slab_geometry import measure_slab_geometry


def collect_configurations(task: CollectTask) -> None:
    """Write one row per relaxed configuration, with the facet metadata in the file header."""
    adsorbates = [adsorbate.name for adsorbate in task.plan.adsorbates]
    further_species = [species.name for species in task.plan.further_species]
    names = adsorbates + further_species
    rows, facet_rows = [], []
    sources: dict[str, Record] = {}
    bulk = read_json(task.cache_paths.bulk_file)
    moments = bulk.get("moments")
    may_distort = task.cache_paths.lattice_needs_spin and has_significant_moments(moments)
    for files in task.cache_paths.facet_files:
        results = _FacetResults.read(files, names, may_distort)
        host = _FacetResults.read(files.host, names, may_distort) if files.host else None
        segregations = (
            read_json(files.segregation_file)["terminations"] if files.segregation_file else []
        )
        tabulate = partial(
            tabulate_facet,
            files.miller,
            results.terminations,
            duplicates=task.settings.duplicates,
            host=(host.terminations, host.adsorptions) if host else ((), {}),
        )
        termination_rows, configuration_rows = tabulate(
            results.select_adsorptions(adsorbates),
            segregations=[Segregation(**record) for record in segregations],
        )
        if further_species:  # separately, so that they do not affect the facet's row
            configuration_rows += tabulate(results.select_adsorptions(further_species))[1]
        sources |= {
            row["facet"]: results.get_source_record(index, host)
            for index, row in enumerate(termination_rows)
        }
        facet_rows += [
            row | measure_slab_geometry(termination.ideal, termination.scope.cover)
            for row, termination in zip(termination_rows, results.terminations, strict=True)
        ]
        rows += [{"material": task.material.name} | row for row in configuration_rows]
    exposed_elements = {symbol for row in facet_rows for symbol in Formula(row["surface"]).count()}
    header = {
        "unexposed": [
            symbol for symbol in task.material.elements if symbol not in exposed_elements
        ],
        "facets": facet_rows,
        "sources": {"folder": task.material.folder, "facets": sources},
        "exclusion": get_exclusion_reason(rows, adsorbates),
    }
    if not (task.material.is_slab or task.material.is_random_alloy):  # neither has a Wulff shape
        crystal = serialization.deserialize_crystal(bulk)
        header["cell"] = crystal.conventional_cell.tolist()
        header["rotations"] = crystal.laue_rotations.tolist()
    serialization.write_parquet_rows(Path(task.output), rows, header)


@dataclass(frozen=True)
class _FacetResults:
    """The cached terminations and adsorptions of one facet."""

    terminations: Sequence[Termination]
    adsorptions: dict[str, list[Adsorption]]  # by adsorbate
    files: dict[str, str]  # filenames of `adsorptions`, by adsorbate

    @classmethod
    def read(cls, files: FacetFiles, adsorbates: list[str], may_distort: bool) -> "_FacetResults":
        paths = dict(zip(adsorbates, files.adsorption_files, strict=True))
        adsorptions = {name: serialization.read_adsorptions(path) for name, path in paths.items()}
        terminations = serialization.read_terminations(files.terminations_file)
        if may_distort:
            for name, slab_adsorptions in adsorptions.items():
                # All random slabs of an alloy share the lattice of one termination.
                repeat_count = len(slab_adsorptions) // len(terminations)
                unrelaxed_slabs = [termination.ideal for termination in terminations] * repeat_count
                adsorptions[name] = list(
                    map(reject_if_slab_distorted, slab_adsorptions, unrelaxed_slabs)
                )
        return cls(terminations, adsorptions, {name: path.name for name, path in paths.items()})

    def select_adsorptions(self, names: list[str]) -> dict[str, list[Adsorption]]:
        return {name: self.adsorptions[name] for name in names}

    def get_source_record(self, index: int, host: "_FacetResults | None") -> Record:
        """Return the file locations of termination `index`, for `locate_configuration`."""
        termination = self.terminations[index]
        segments: dict[str, list[tuple[int, str, int | None]]] = {}
        for name, slabs in self.adsorptions.items():
            if termination.scope.shares:
                offsets = accumulate(len(slab.configurations) for slab in slabs[:-1])
                segments[name] = [
                    (offset, self.files[name], slab_index)
                    for slab_index, offset in enumerate(offsets, start=1)
                ]
            elif host:
                segments[name] = [
                    (len(slabs[index].configurations), host.files[name], termination.host)
                ]
        return {"termination": index, "files": self.files, "further": segments}
