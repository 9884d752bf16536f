"""Upgrade the files of a study that an earlier release computed, to keep its finished results.

Tasks know only the current format. The session calls `upgrade_study` before the first job, and
`upgrade_planned_results` after a planner task. Both are idempotent.

Format 1's bulks, bare nanoclusters and DFT calculations are reused. Its adsorbates and nanocluster
sites are relaxed again, since that method has changed.
"""

import shutil
from pathlib import Path
from typing import Any, NamedTuple

from aedflow.config.study import Settings
from aedflow.dft.settings import CalculationKind, GpawSettings, VaspSettings
from aedflow.engine.run_record import RunRecord
from aedflow.engine.task import TaskContext
from aedflow.io.atomic_files import (
    compute_cache_key,
    is_intact,
    read_json,
    write_atomically,
    write_json,
)
from aedflow.nanoclusters.plan import NANOCLUSTER_STORE
from aedflow.screening.planning.cache_keys import MaterialCachePaths
from aedflow.screening.planning.protocol import mark_legacy_validation
from aedflow.screening.tasks.plan import PlanScreeningTask
from aedflow.store.layout import (
    GASES_DIRECTORY,
    IMPORTED_LABELS_FILENAME,
    INVALIDATIONS_DIRECTORY,
    MANIFESTS_DIRECTORY,
    NANOCLUSTERS_DIRECTORY,
    PROVENANCE_FILE,
    WORK_DIRECTORY,
)
from aedflow.store.validity import write_stamp

MIGRATION_NOTICE = (
    "This study was computed by an earlier aedflow. Its next run relaxes {} again, because the "
    "method has changed. It keeps {}, and every DFT calculation whose structure and spin stay "
    "the same; their jobs are listed, but only look them up. The old results stay "
    "until the new ones are in."
)
# Outlives the format 1 plan, which the planner overwrites before the migration can run.
PENDING_MIGRATION_FILE = WORK_DIRECTORY / "pending_migration.json"
_PARALLELIZATION_TAGS = ("NCORE", "KPAR", "NPAR")


class _MigrationScope(NamedTuple):
    version_files: list[Path]  # their `format_version` is that of the study
    recomputed: str
    reused: str


_SCOPES_BY_PLANNER = {
    "plan": _MigrationScope(
        [PROVENANCE_FILE, WORK_DIRECTORY / "plan.json"],
        "the adsorbates",
        "the relaxed bulks (but an OC20 model's, and magnetic ones that lacked spin)",
    ),
    "plan_nanoclusters": _MigrationScope(
        [NANOCLUSTERS_DIRECTORY / PROVENANCE_FILE.name],
        "the hydrogen sites",
        "the relaxed clusters and their labels",
    ),
}


def get_migration_notice(planner: str) -> list[str]:
    """Return the lines to show before a run, if the study of the rule `planner` is in format 1."""
    if not _is_format_1(planner):
        return []
    scope = _SCOPES_BY_PLANNER[planner]
    return [MIGRATION_NOTICE.format(scope.recomputed, scope.reused)]


def upgrade_study(run: RunRecord, has_only_lock: bool) -> None:
    """Upgrade a study's files before the first job of `run`.

    `has_only_lock` means that no other Snakemake process holds a lock on the study.
    """
    upgrade_replacements()
    mark_legacy_validation()
    _import_nanocluster_labels()
    if has_only_lock:
        for record_path in WORK_DIRECTORY.glob("run-*.json"):  # run records of release 0.3.0
            record_path.unlink(missing_ok=True)
    if _is_format_1(PlanScreeningTask.rule):
        write_json(PENDING_MIGRATION_FILE, {})
    upgrade_planned_results(run)  # the previous run may have been killed right after planning


def upgrade_planned_results(run: RunRecord) -> None:
    """Make format 1's DFT results available under current cache keys, once the plan is current.

    Format 1's keys included settings that affect only convergence.
    """
    if not (PENDING_MIGRATION_FILE.exists() or _is_format_1(PlanScreeningTask.rule)):
        return
    planner = TaskContext(run).get(PlanScreeningTask)
    if planner.rerun_reason:
        return
    _copy_dft_bulks(run.settings, planner.distinct_cache_paths)
    _alias_single_points(run.settings, planner.distinct_cache_paths)
    PENDING_MIGRATION_FILE.unlink(missing_ok=True)


def upgrade_replacements() -> None:
    """Stamp the results that were computed after a replacement recorded by release 0.3.0."""
    paths = filter(is_intact, INVALIDATIONS_DIRECTORY.glob("[!.]*.json"))
    records = {path: read_json(path) for path in paths}
    unstamped = {path: record for path, record in records.items() if "has_stamps" not in record}
    if not unstamped:
        return
    earliest_time = min(record["time"] for record in unstamped.values())
    # The write times come from the manifests, since copying a study changes those of its files.
    for manifest_path in filter(is_intact, MANIFESTS_DIRECTORY.rglob("[!.]*.json")):
        for filename, (_, modified_ns, _) in read_json(manifest_path)["files"].items():
            if modified_ns / 1e9 >= earliest_time:
                write_stamp(Path(filename), modified_ns / 1e9)
    for path, record in unstamped.items():
        write_json(path, record | {"has_stamps": True})


def _is_format_1(planner: str) -> bool:
    paths = _SCOPES_BY_PLANNER[planner].version_files
    return any(is_intact(path) and read_json(path)["format_version"] == 1 for path in paths)


def _import_nanocluster_labels() -> None:
    """Merge the model's total energies that format 1 stored into one file per cluster set."""
    for directory in {path.parent for path in NANOCLUSTER_STORE.glob("*/totals-*.json")}:
        imported_path = directory / IMPORTED_LABELS_FILENAME
        if not is_intact(imported_path):
            paths = filter(is_intact, sorted(directory.glob("totals-*.json")))
            totals = [entry for path in paths for entry in read_json(path)["totals"]]
            write_json(imported_path, {"totals": totals})


def _copy_dft_bulks(settings: Settings, materials: list[MaterialCachePaths]) -> None:
    code = settings.bulk.relax
    if code not in ("vasp", "gpaw"):
        return
    for paths in materials:
        dft_settings = settings.get_dft_settings(code, paths.bulk_elements)
        key_settings = _get_legacy_key_settings(dft_settings, "bulk")
        legacy_key = compute_cache_key(1, paths.material.folder, key_settings)
        legacy_path = paths.directory / f"bulk-{legacy_key}.json"
        if legacy_path.exists() and not paths.bulk_file.exists():
            with write_atomically(paths.bulk_file) as temporary_path:
                shutil.copyfile(legacy_path, temporary_path)


def _alias_single_points(settings: Settings, materials: list[MaterialCachePaths]) -> None:
    from aedflow.dft.cache import DftCache

    code = settings.validation.dft_code
    if not code:
        return
    elements_by_directory = {paths.directory: paths.material.elements for paths in materials}
    elements_by_directory[GASES_DIRECTORY] = []
    for directory, elements in elements_by_directory.items():
        if directory.is_dir():
            dft_settings = settings.get_dft_settings(code, elements)
            DftCache(directory / "dft").add_alias(
                dft_settings.get_physical_settings("single_point"),
                _get_legacy_key_settings(dft_settings, "single_point"),
            )


def _get_legacy_key_settings(
    dft_settings: VaspSettings | GpawSettings, kind: CalculationKind
) -> dict[str, Any]:
    """Return the settings that format 1 hashed into a cache key.

    `dft_settings` has spin where the elements require it, so a result without spin never matches.
    """
    physical_settings = dft_settings.get_physical_settings(kind)
    if isinstance(dft_settings, GpawSettings):
        return physical_settings | {f"{kind}_parameters": dft_settings.get_parameters(kind)}
    incar = dft_settings.get_incar(kind)
    hashed_tags = {tag: value for tag, value in incar.items() if tag not in _PARALLELIZATION_TAGS}
    return physical_settings | {"incar": hashed_tags}
