"""Tasks that write the per-material outputs: the configuration table and the kept structures."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typing_extensions import override

from aedflow.engine.runner import TaskRunner
from aedflow.engine.task import Task
from aedflow.io.atomic_files import compute_cache_key, write_bytes
from aedflow.screening.planning.cache_keys import HOST_SITES_VERSION
from aedflow.screening.tasks.bulk import get_bulk_task
from aedflow.screening.tasks.facets import get_facet_chunk_tasks
from aedflow.screening.tasks.plan import MaterialTask
from aedflow.store.layout import MATERIALS_DIRECTORY, RESULTS_DIRECTORY

if TYPE_CHECKING:
    from aedflow.store.structures import StructureStore


class CollectTask(MaterialTask):
    """Writes the configuration table of one material."""

    rule = "collect"
    name = "materials/{material}/collect"
    version = 6  # part of the filenames of DFT samples, so an increment repeats their selection
    column_version = 1  # of the columns that do not affect which configurations are kept
    OUTPUT = f"{MATERIALS_DIRECTORY}/{{material}}/configurations.parquet"

    @cached_property
    @override
    def inputs(self) -> dict[str, list[Task]]:
        return {"bulk": [get_bulk_task(self)], "facets": [*get_facet_chunk_tasks(self)]}

    @property
    def selection_criteria(self) -> list[Any]:
        """The values that determine which relaxed configurations are kept."""
        return [
            self.version,
            self.settings.duplicates.criteria,
            self.cache_paths.lattice_needs_spin,
        ]

    @cached_property
    @override
    def cache_key(self) -> str:
        filenames = [file.name for facet in self.cache_paths.facet_files for file in facet.files]
        names = [self.material.name, *(species.name for species in self.plan.species)]
        determinants = [filenames, names, self.selection_criteria, self.column_version]
        if self.material.dopant:
            # Not in `selection_criteria`, because host configurations are never DFT samples.
            determinants.append(HOST_SITES_VERSION)
        return compute_cache_key(*determinants)

    @override
    def compute(self, runner: TaskRunner) -> None:
        from aedflow.screening.compute.collect import collect_configurations

        collect_configurations(self)


class PostCollectTask(MaterialTask):
    """Base class of the tasks that read a material's configuration table."""

    @cached_property
    def collect_task(self) -> CollectTask:
        """The task that writes the configuration table."""
        return self.context.get(CollectTask, material=self.wildcards["material"])

    @cached_property
    @override
    def inputs(self) -> dict[str, list[Task]]:
        return {"configurations": [self.collect_task]}

    def read_configurations(self) -> tuple[list[dict[str, Any]], "StructureStore"]:
        """Return the table rows and the store that loads their structures."""
        from aedflow.store.serialization import read_parquet_rows
        from aedflow.store.structures import StructureStore

        table, header = read_parquet_rows(Path(self.collect_task.output))
        return table.to_pylist(), StructureStore(
            RESULTS_DIRECTORY, {self.material.name: header["sources"]}
        )


class ExportStructuresTask(PostCollectTask):
    """Writes the kept configurations of one material as extended XYZ."""

    rule = "export_structures"
    name = "materials/{material}/structures"
    OUTPUT = f"{MATERIALS_DIRECTORY}/{{material}}/structures.extxyz"

    @override
    def compute(self, runner: TaskRunner) -> None:
        from aedflow.structures.files.writer import ExportDestination

        rows, structure_store = self.read_configurations()
        if kept_rows := [row for row in rows if row["status"] == "kept"]:
            destination = ExportDestination.from_path(Path(self.output), len(kept_rows), "extxyz")
            destination.write(map(structure_store.get_structure, kept_rows))
        else:
            write_bytes(Path(self.output), b"")
