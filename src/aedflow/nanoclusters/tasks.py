"""Tasks of the nanocluster study. Numerical libraries are imported only inside methods."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python
from typing_extensions import override

from aedflow import __version__
from aedflow.config.nanoclusters import MAX_EXACT_POINTS
from aedflow.config.site import SNAKEMAKE_MEMORY_MB, ClusterConfig, Resources
from aedflow.engine.fetch_model import FetchModelTask
from aedflow.engine.resources import DftWorkload, ModelWorkload
from aedflow.engine.runner import TaskRunner
from aedflow.engine.task import PlannerTask, Task
from aedflow.errors import InputError
from aedflow.io.atomic_files import compute_cache_key, is_intact, read_json, write_json
from aedflow.io.journal import Journal
from aedflow.nanoclusters.plan import NANOCLUSTER_STORE, NanoclusterPlan, PlannedCluster, PlannedSet
from aedflow.optimize.settings import RelaxSettings
from aedflow.potentials.registry.model_card import ModelCard
from aedflow.screening.tasks.collect import CollectTask
from aedflow.screening.tasks.plan import PlanScreeningTask
from aedflow.store.layout import (
    DFT_COSTS_FILE,
    IMPORTED_LABELS_FILENAME,
    NANOCLUSTERS_DIRECTORY,
    WORK_DIRECTORY,
)

# Typical values, for resource estimates.
CLUSTER_FORCE_CALLS = 60
SITE_FORCE_CALLS = 15
INITIAL_POSITIONS_PER_ATOM = 5
REGRESSION_CPUS = 8


@dataclass(frozen=True)
class RegressionWorkload:
    """The size of a regression task. Has the interface of `ModelWorkload`, but uses no GPU."""

    point_count: int

    def get_resources(self, cluster_config: ClusterConfig, gpu: bool, attempt: int) -> Resources:
        """Estimate runtime and memory. Exact regression is cubic in time, quadratic in memory."""
        exact_fraction = min(self.point_count, MAX_EXACT_POINTS) / MAX_EXACT_POINTS
        memory_mb = SNAKEMAKE_MEMORY_MB + 2000 + 6000 * exact_fraction**2 + 0.3 * self.point_count
        return cluster_config.get_queue_resources(gpu=False) | {
            "runtime": cluster_config.get_runtime_limit(
                5 + 40 * exact_fraction**3 + self.point_count / 1000, attempt
            ),
            "mem_mb": int(memory_mb) * attempt,
        }


class PlanNanoclustersTask(PlannerTask[NanoclusterPlan]):
    """Build the clusters and write the nanocluster plan."""

    rule = "plan_nanoclusters"
    name = "nanoclusters/plan"
    plan_class = NanoclusterPlan
    OUTPUT = f"{WORK_DIRECTORY}/nanoclusters.json"

    @cached_property
    def collect_tasks(self) -> dict[str, CollectTask]:
        """The final screening task of each material from which Wulff particles are built."""
        sets = self.settings.nanoclusters.sets.values()
        tasks = {}
        for name in sorted({cluster_set.material for cluster_set in sets if cluster_set.material}):
            materials = self.context.get(PlanScreeningTask).plan.materials
            labels = {material.name: material.label for material in materials}
            if name not in labels:
                raise InputError(f"nanoclusters: {name} is not among the screened materials")
            tasks[name] = self.context.get(CollectTask, material=labels[name])
            material = tasks[name].material
            if material.dopant or material.is_slab or material.is_random_alloy:
                raise InputError(
                    f"nanoclusters: a Wulff particle needs a plain crystal, not {name}"
                )
        return tasks

    @cached_property
    @override
    def inputs(self) -> dict[str, list[Task]]:
        return {
            "model": [self.context.get(FetchModelTask)],
            "screened": [*self.collect_tasks.values()],
        }

    @cached_property
    @override
    def cache_key(self) -> str:
        settings = self.settings.nanoclusters.model_dump(mode="json", exclude={"window"})
        return compute_cache_key(self.version, __version__, settings, self.settings.relax.max_steps)

    @cached_property
    @override
    def source_files(self) -> list[Path]:
        return [
            path
            for cluster_set in self.settings.nanoclusters.sets.values()
            for path in cluster_set.files
        ]

    @override
    def can_preview(self) -> bool:
        return not any(task.needs_run for task in self.collect_tasks.values())

    @override
    def build_plan(
        self, card: ModelCard, watch: Callable[[Iterable[Path]], None]
    ) -> NanoclusterPlan:
        from aedflow.nanoclusters.plan_builder import build_nanocluster_plan

        screened_files = {
            name: (task.cache_paths.bulk_file, Path(task.output))
            for name, task in self.collect_tasks.items()
        }
        watch(file for files in screened_files.values() for file in files)
        return build_nanocluster_plan(self.settings, card, screened_files)

    @override
    def format_summary(self) -> str:
        lines = []
        for name, planned_set in self.plan.sets.items():
            size = f"{planned_set.points:,} points"
            if planned_set.clusters:
                size += f" on {len(planned_set.clusters)} clusters"
            lines.append(f"{name}: {size}; energies from {planned_set.labels}")
        return "\n".join(lines)


class ClusterSetTask(Task):
    """A task with the wildcard `set`. The paths of its cache files contain the cache key."""

    planner = PlanNanoclustersTask
    cluster_cpus = REGRESSION_CPUS
    plan: NanoclusterPlan

    @property
    def planned_set(self) -> PlannedSet:
        """The plan of this task's set."""
        return self.plan.sets[self.wildcards["set"]]

    @property
    @override
    def subject_name(self) -> str:
        return self.wildcards["set"]

    @cached_property
    @override
    def workload(self) -> Any:
        return RegressionWorkload(self.planned_set.points)

    def get_cluster_tasks(self) -> list[Task]:
        """Return the set's relaxation tasks. A cluster in several sets has one shared task."""
        cluster_wildcards = [
            self.plan.wildcards_by_cluster_key[cluster.key]
            for cluster in self.planned_set.clusters.values()
        ]
        return [
            self.context.get(RelaxNanoclusterTask, **wildcards) for wildcards in cluster_wildcards
        ]

    def get_round_tasks(self, before: int | None = None) -> dict[str, list[Task]]:
        """Return the selection and labeling tasks of all rounds, or of those below `before`."""
        rounds: list[ChoosePointsTask] = []
        while (
            self.planned_set.clusters
            and len(rounds) != before
            and not (rounds and rounds[-1].round_record["last"])
        ):
            rounds.append(
                self.context.get(
                    ChoosePointsTask, set=self.wildcards["set"], round=str(len(rounds))
                )
            )
        return {
            "rounds": [*rounds],
            "labels": [task for round_task in rounds for task in round_task.get_label_tasks()],
        }


class RelaxNanoclusterTask(ClusterSetTask):
    """Relax one cluster and find its hydrogen adsorption sites."""

    rule = "relax_nanocluster"
    name = "nanoclusters/{set}/cluster-{cluster}"
    compute_kind = "model"

    @cached_property
    def cluster(self) -> PlannedCluster:
        """The plan of this task's cluster."""
        clusters = {cluster.label: cluster for cluster in self.planned_set.clusters.values()}
        return clusters[self.wildcards["cluster"]]

    @cached_property
    @override
    def cache_files(self) -> list[Path]:
        return [self.cluster.bare_cluster_path, self.cluster.result_path]

    @cached_property
    @override
    def workload(self) -> ModelWorkload:
        atom_count, max_sites = self.cluster.atom_count, self.cluster.sites
        position_count = INITIAL_POSITIONS_PER_ATOM * atom_count if max_sites is None else max_sites
        force_calls = CLUSTER_FORCE_CALLS + SITE_FORCE_CALLS * position_count
        return ModelWorkload(self.plan.card, atom_count * force_calls, atom_count)

    @override
    def compute(self, runner: TaskRunner) -> None:
        from ase import Atoms

        from aedflow.nanoclusters.geometry.relaxation import find_hydrogen_sites, relax_cluster
        from aedflow.optimize.runner import Relaxer

        cluster = self.cluster
        cluster_settings = self.settings.nanoclusters
        journal = Journal(cluster.result_path)
        settings = RelaxSettings(
            fmax=cluster_settings.fmax, max_steps=self.settings.relax.max_steps
        )
        relaxer = Relaxer(runner.get_potential(), settings, journal=journal)
        if cluster.bare_cluster_path in runner.missing_files:
            write_json(cluster.bare_cluster_path, relax_cluster(Atoms(**cluster.geometry), relaxer))
        if cluster.result_path in runner.missing_files:
            result = read_json(cluster.bare_cluster_path)
            del result["format_version"]
            if not result["reason"]:
                result["sites"] = find_hydrogen_sites(
                    Atoms(**result["geometry"]), relaxer, cluster.sites, cluster_settings.seed
                )
            write_json(cluster.result_path, result)
        journal.discard()


class ChoosePointsTask(ClusterSetTask):
    """Select the points to label in one round, and split their calculations into batches."""

    rule = "choose_points"
    name = "nanoclusters/{set}/round-{round}"

    @property
    def round_index(self) -> int:
        """Zero-based index of the round."""
        return int(self.wildcards["round"])

    @cached_property
    @override
    def inputs(self) -> dict[str, list[Task]]:
        return {
            "clusters": self.get_cluster_tasks(),
            **self.get_round_tasks(before=self.round_index),
        }

    @cached_property
    @override
    def cache_files(self) -> list[Path]:
        return [
            self.planned_set.get_round_path(self.round_index),
            self.planned_set.get_points_path(self.round_index),
        ]

    @override
    def compute(self, runner: TaskRunner) -> None:
        from aedflow.nanoclusters.labeling.rounds import write_labeling_round

        write_labeling_round(self.planned_set, self.round_index, self.settings.nanoclusters)

    @cached_property
    def round_record(self) -> dict[str, Any]:
        """The record that this task writes. Reading it waits for the checkpoint."""
        self.context.wait_for(self)
        return read_json(self.cache_files[0])

    def get_label_tasks(self) -> list[Task]:
        """Return one labeling task per batch of the round."""
        task_class = (
            LabelWithCp2kTask if self.settings.nanoclusters.labels == "cp2k" else LabelWithModelTask
        )
        batches = map(str, range(len(self.round_record["jobs"])))
        return [self.context.get(task_class, **self.wildcards, batch=batch) for batch in batches]


class LabelTask(ClusterSetTask):
    """Base class of the tasks that compute one batch of a round's total energies."""

    name = "nanoclusters/{set}/labels-{round}-{batch}"

    @cached_property
    def round_task(self) -> ChoosePointsTask:
        """The task that selected this round's points."""
        return self.context.get(
            ChoosePointsTask, set=self.wildcards["set"], round=self.wildcards["round"]
        )

    @cached_property
    def batch(self) -> dict[str, Any]:
        """The task's entry in the round record's `jobs`."""
        return dict(self.round_task.round_record["jobs"][int(self.wildcards["batch"])])

    @cached_property
    @override
    def inputs(self) -> dict[str, list[Task]]:
        return {"round": [self.round_task]}

    @cached_property
    @override
    def cache_files(self) -> list[Path]:
        return [self.planned_set.get_total_energies_path(self.batch)]

    def read_calculations(self) -> tuple[list[Any], dict[str, Any]]:
        """Return the batch's calculations, and the relaxed clusters by name."""
        from aedflow.nanoclusters.labeling.rounds import read_batch_calculations

        return read_batch_calculations(
            self.planned_set, self.round_task.round_index, self.batch, self.settings.nanoclusters
        )

    def write_total_energies(self, total_energies: Iterable[tuple[Any, Any]]) -> None:
        """Write pairs of calculation and result to the cache file."""
        write_json(self.cache_files[0], {"totals": to_jsonable_python(list(total_energies))})


class LabelWithModelTask(LabelTask):
    """Compute a batch of total energies with the potential."""

    rule = "label_with_model"
    compute_kind = "model"

    @cached_property
    @override
    def workload(self) -> ModelWorkload:
        return ModelWorkload(self.plan.card, self.batch["work"], self.batch["atoms"])

    @override
    def compute(self, runner: TaskRunner) -> None:
        from aedflow.nanoclusters.labeling.model import compute_model_energies
        from aedflow.optimize.runner import Relaxer

        calculations, clusters = self.read_calculations()
        journal = Journal(self.cache_files[0])
        total_energies = self._read_imported_energies()
        if pending := [
            calculation for calculation in calculations if calculation not in total_energies
        ]:
            settings = RelaxSettings(fmax=self.settings.nanoclusters.fmax)
            relaxer = Relaxer(runner.get_potential(), settings, journal=journal)
            atom_references = self.plan.card.atom_references
            total_energies |= zip(
                pending,
                compute_model_energies(pending, clusters, relaxer, atom_references),
                strict=True,
            )
        self.write_total_energies(
            (calculation, total_energies[calculation]) for calculation in calculations
        )
        journal.discard()

    def _read_imported_energies(self) -> dict[Any, Any]:
        """Return the reusable total energies from outside the rounds, by calculation."""
        path = NANOCLUSTER_STORE / self.planned_set.folder / IMPORTED_LABELS_FILENAME
        if self.is_forced or self.invalidation_time or not is_intact(path):
            return {}
        return {
            (kind, cluster, tuple(position)): total_energy
            for (kind, cluster, position), total_energy in read_json(path)["totals"]
        }


class LabelWithCp2kTask(LabelTask):
    """Compute a batch of total energies with CP2K."""

    rule = "label_with_cp2k"
    compute_kind = "dft"
    has_additional_outputs = True

    @cached_property
    def workload(self) -> DftWorkload:
        """The batch plus one calculation, since the task may wait for the bare cluster."""
        from aedflow.dft.cost.system_size import estimate_cluster_size

        geometries = [cluster.geometry for cluster in self.planned_set.clusters.values()]
        system_size = estimate_cluster_size(
            geometries, self.batch["atoms"], self.settings.nanoclusters.cp2k
        )
        return DftWorkload(system_size, self.batch["count"] + 1)

    @override
    def compute(self, runner: TaskRunner) -> None:
        from aedflow.dft.cache import DftCache
        from aedflow.nanoclusters.labeling.cp2k import compute_cp2k_energies

        calculations, clusters = self.read_calculations()
        settings = self.settings.nanoclusters.cp2k
        cache = DftCache(NANOCLUSTER_STORE / "cp2k", runner.has_calculation, DFT_COSTS_FILE)
        total_energies = compute_cp2k_energies(
            calculations, clusters, settings, cache, runner.launcher
        )
        self.write_total_energies(zip(calculations, total_energies, strict=True))


class GatherLabelsTask(ClusterSetTask):
    """Build a set's dataset from its labeling rounds or from the user's files."""

    rule = "gather_labels"
    name = "nanoclusters/{set}/data"

    @cached_property
    @override
    def inputs(self) -> dict[str, list[Task]]:
        return self.get_round_tasks()

    @cached_property
    @override
    def cache_files(self) -> list[Path]:
        return [self.planned_set.dataset_path]

    @override
    def compute(self, runner: TaskRunner) -> None:
        from aedflow.nanoclusters.labeling.rounds import read_labeled_rounds
        from aedflow.nanoclusters.labeling.user_data import read_labeled_frames

        cluster_settings = self.settings.nanoclusters
        if self.planned_set.clusters:
            dataset = read_labeled_rounds(
                self.planned_set, len(self.inputs["rounds"]), cluster_settings
            )
        else:
            dataset = read_labeled_frames(self.planned_set.files, cluster_settings.seed)
            if changed_files := self.context.get(PlanNanoclustersTask).find_changed_sources():
                raise InputError(f"{changed_files[0]} has changed since this run was planned")
        dataset.write(self.planned_set.dataset_path)


class LearnTask(ClusterSetTask):
    """Compute one descriptor's learning curve.

    For the set's primary descriptor, also save the model and run the other experiments.
    """

    rule = "learn"
    name = "nanoclusters/{set}/learn-{descriptor}"
    has_additional_outputs = True

    @cached_property
    @override
    def inputs(self) -> dict[str, list[Task]]:
        return {"data": [self.context.get(GatherLabelsTask, set=self.wildcards["set"])]}

    @cached_property
    @override
    def cache_files(self) -> list[Path]:
        return [self.planned_set.get_learning_result_path(self.wildcards["descriptor"])]

    @override
    def compute(self, runner: TaskRunner) -> None:
        [result_path] = self.cache_files
        descriptor = self.wildcards["descriptor"]
        is_primary = descriptor == self.planned_set.descriptors[0]
        if not runner.missing_files:
            has_model = is_primary and "curve" in read_json(result_path)
            if not has_model or runner.has_valid_result(self.planned_set.model_path):
                return
        from aedflow.nanoclusters.surrogate.dataset import Dataset
        from aedflow.nanoclusters.surrogate.learning_curves import (
            Experiments,
            can_learn,
            scan_parameters,
        )

        dataset = Dataset.read(self.planned_set.dataset_path)
        results: dict[str, Any] = {}
        if can_learn(dataset):
            experiments = Experiments(scan_parameters(descriptor, dataset), dataset)
            results["parameters"] = experiments.descriptor.parameters
            results |= {
                "curve": experiments.compute_learning_curve(),
                "similarity": experiments.compute_similarity_profile(),
            }
            if is_primary:
                experiments.build_surrogate().save(self.planned_set.model_path)
                runner.output_files.add(self.planned_set.model_path)
                results["one_against_many"] = experiments.compare_single_and_joint_models()
                # Points selected by active learning are not a random pool to sample from.
                if len(dataset.select_labeled("check")):
                    results["sampling"] = {}
                else:
                    results["sampling"] = experiments.compare_sampling_strategies()
                if transfer := experiments.build_transfer_model():
                    model, held_out = transfer
                    results["transfer"] = model.evaluate_dataset(held_out).to_dict("list")
        write_json(result_path, results)


class ReportNanoclustersTask(Task):
    """Write the tables, models, figures and report of all sets."""

    rule = "report_nanoclusters"
    name = "nanoclusters/report"
    version = 2
    planner = PlanNanoclustersTask
    cluster_cpus = REGRESSION_CPUS
    plan: NanoclusterPlan
    OUTPUT = f"{NANOCLUSTERS_DIRECTORY}/report.html"

    @cached_property
    @override
    def inputs(self) -> dict[str, list[Task]]:
        data_tasks = [self.context.get(GatherLabelsTask, set=name) for name in self.plan.sets]
        return {
            "plan": [self.context.get(PlanNanoclustersTask)],
            "clusters": [
                task for data_task in data_tasks for task in data_task.get_cluster_tasks()
            ],
            "data": [*data_tasks],
            "learned": [
                self.context.get(LearnTask, set=name, descriptor=descriptor)
                for name, planned_set in self.plan.sets.items()
                for descriptor in planned_set.descriptors
            ],
        }

    @cached_property
    def reported_settings(self) -> dict[str, Any]:
        """The nanocluster settings, as recorded in the report."""
        return self.settings.nanoclusters.model_dump(mode="json")

    @cached_property
    @override
    def cache_key(self) -> str:
        analysis_settings = self.settings.model_dump(mode="json", include={"aed", "clustering"})
        input_keys = [task.cache_key for task in self.upstream_tasks]
        return compute_cache_key(
            self.version, self.reported_settings, analysis_settings, input_keys
        )

    @cached_property
    @override
    def workload(self) -> RegressionWorkload:
        return RegressionWorkload(
            max(planned_set.points for planned_set in self.plan.sets.values())
        )

    @override
    def compute(self, runner: TaskRunner) -> None:
        from aedflow.nanoclusters.report.conclusion import format_summary
        from aedflow.nanoclusters.report.results import analyze_nanoclusters
        from aedflow.nanoclusters.report.writer import write_results

        results = analyze_nanoclusters(self.plan, self.settings)
        runner.output_files.update(write_results(results, runner.collect_timings))
        runner.write_summary(*format_summary(results))
