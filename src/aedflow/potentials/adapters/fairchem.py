"""Adapt UMA and other fairchem models to the `Potential` interface."""

import logging
import math
import random
from collections import Counter, defaultdict
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.stress import full_3x3_to_voigt_6_stress
from fairchem.core.datasets.atomic_data import AtomicData, atomicdata_list_to_batch
from fairchem.core.units.mlip_unit import load_predict_unit
from fairchem.core.units.mlip_unit.api.inference import inference_settings_batch
from typing_extensions import override

from aedflow.errors import InputError
from aedflow.potentials.base import InputCheckingPotential, Prediction, copy_geometry
from aedflow.potentials.devices import convert_memory_errors
from aedflow.potentials.registry.model_card import ModelCard

logger = logging.getLogger(__name__)

# UMA-S on an H200: the seconds per call, and per atom in it.
MERGED_GPU_SECONDS = 0.066, 7e-5
UNMERGED_GPU_SECONDS = 0.114, 1.2e-4
# Unmerged, an atom takes 228 µs in calls of this size, but 404 µs in calls of 6,000 atoms.
MAX_UNMERGED_ATOMS = 1100
# Larger merged groups need too much CPU memory, since they have no activation checkpointing.
MAX_MERGED_CPU_ATOMS = 250
MAX_MERGED_MODELS = 64  # cached at once
# Merging starts at the atom count where its saving would equal its cost: a second model load for
# the first composition, and a small cost for each further one.
FIRST_MERGE_ATOMS = {"cuda": 130_000, "cpu": 1000}
NEXT_MERGE_ATOMS = {"cuda": 2000, "cpu": 50}


def count_groups_to_merge(atom_counts: list[int]) -> int:
    """Count the groups, of descending `atom_counts`, whose merging minimizes a GPU's time.

    Each merged group takes a call of its own, and all other atoms share calls.
    """

    def estimate_seconds(group_count: int) -> float:
        merged_atom_count = sum(atom_counts[:group_count])
        remaining_count = sum(atom_counts[group_count:])
        call_count = math.ceil(remaining_count / MAX_UNMERGED_ATOMS)
        return float(
            np.dot(MERGED_GPU_SECONDS, (group_count, merged_atom_count))
            + np.dot(UNMERGED_GPU_SECONDS, (call_count, remaining_count))
        )

    return min(range(len(atom_counts) + 1), key=estimate_seconds)


def _load_unit(card: ModelCard, device: str, **overrides: Any) -> Any:
    settings = replace(inference_settings_batch(), **overrides)
    # Loading reseeds the global generators.
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        return load_predict_unit(str(card.path), inference_settings=settings, device=device)
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


class FairchemPotential(InputCheckingPotential):
    """A batched fairchem model that caches a copy with merged experts per composition.

    UMA mixes its experts by composition. A merged copy evaluates that composition faster, on a GPU
    with fairchem's kernels, and serves all configurations of one adsorbate on a slab.
    """

    def __init__(self, card: ModelCard, task: str, device: str, threads: int) -> None:
        super().__init__(card.elements)
        torch.set_num_threads(threads)
        self._card = card
        self._task = task
        self._device = device
        # Checkpointing trades time for memory, which on a GPU is better saved by smaller batches.
        self._unmerged_unit = _load_unit(card, device, activation_checkpointing=device == "cpu")
        backbone = self._unmerged_unit.model.module.backbone
        self.can_merge = card.accelerate and getattr(backbone, "num_experts", 0) > 0
        self._get_merged_unit = lru_cache(MAX_MERGED_MODELS)(self._copy_mergeable_unit)
        self._merging_checked = False
        self._merge_thresholds = FIRST_MERGE_ATOMS[device], NEXT_MERGE_ATOMS[device]
        self._mergeable_atom_counts: Counter[bytes] = Counter()  # cumulative, by composition

    def enable_immediate_merging(self) -> None:
        """Merge from the first batch, for a model check too short to reach the thresholds."""
        self._merge_thresholds = 0, 0

    @override
    def _predict(self, structures: list[Atoms], stress: bool) -> list[Prediction]:
        groups = defaultdict(list)
        for index, atoms in enumerate(structures):
            groups[np.sort(atoms.numbers).tobytes()].append(index)
        atom_counts = {key: len(group) * len(structures[group[0]]) for key, group in groups.items()}
        predictions: dict[int, Prediction] = {}
        for composition in self._select_compositions_to_merge(atom_counts):
            if self.can_merge:  # cleared by a failure
                indices = groups[composition]
                group = [structures[index] for index in indices]
                merged_predictions = self._run_merged(composition, group, stress)
                predictions |= zip(indices, merged_predictions, strict=False)
        remaining_indices = [index for index in range(len(structures)) if index not in predictions]
        atom_count = sum(len(structures[index]) for index in remaining_indices)
        call_count = min(len(remaining_indices), math.ceil(atom_count / MAX_UNMERGED_ATOMS))
        for call_index in range(call_count):
            indices = remaining_indices[call_index::call_count]
            group = [structures[index] for index in indices]
            unmerged_predictions = self._run_unit(self._unmerged_unit, group, stress)
            predictions |= zip(indices, unmerged_predictions, strict=True)
        return [predictions[index] for index in range(len(structures))]

    def _select_compositions_to_merge(self, atom_counts: dict[bytes, int]) -> list[bytes]:
        """Select those that are faster merged, and frequent enough to repay a merged copy."""
        if not self.can_merge:
            return []
        candidates = sorted(atom_counts, key=lambda key: -atom_counts[key])
        if self._device == "cpu":
            selected = [key for key in candidates if atom_counts[key] < MAX_MERGED_CPU_ATOMS]
        else:
            selected = candidates[: count_groups_to_merge([atom_counts[key] for key in candidates])]
        totals = self._mergeable_atom_counts
        totals.update({key: atom_counts[key] for key in selected})
        total_threshold, composition_threshold = self._merge_thresholds
        if totals.total() <= total_threshold:
            return []
        return [key for key in selected if totals[key] > composition_threshold]

    def _run_merged(self, composition: bytes, group: list[Atoms], stress: bool) -> list[Prediction]:
        """Predict `group` with merged experts.

        If merging fails or changes the first prediction, disable it and return an empty list.
        """
        try:
            predictions = self._run_unit(self._get_merged_unit(composition), group, stress)
            if not self._merging_checked and np.isfinite(predictions[0].energy):
                if not predictions[0].is_close_to(
                    *self._run_unit(self._unmerged_unit, group[:1], stress)
                ):
                    raise ArithmeticError(
                        "the merged experts do not reproduce the model's predictions"
                    )
                self._merging_checked = True
            return predictions
        except (MemoryError, InputError):
            raise
        except Exception as error:  # the kernels need a compiler, which a node may lack
            logger.warning("%s runs without merged experts: %r", self._card.name, error)
            self.can_merge = False
            return []

    @cached_property
    def _mergeable_unit(self) -> Any:
        # torch.compile stays off: it takes minutes in each job.
        overrides = {"merge_mole": True, "activation_checkpointing": False}
        return _load_unit(self._card, self._device, **overrides)

    def _copy_mergeable_unit(self, composition: bytes) -> Any:
        """Copy the unit, sharing its weights read-only. It merges for its first structure."""
        weights = self._mergeable_unit.model.module.backbone.parameters()
        return deepcopy(self._mergeable_unit, {id(weight): weight for weight in weights})

    def _build_graph(self, atoms: Atoms) -> AtomicData:
        atoms = copy_geometry(atoms)
        self._unmerged_unit.validate_atoms_data(
            atoms, self._task
        )  # sets the task's charge and spin
        return AtomicData.from_ase(atoms, task_name=self._task, r_data_keys=["spin", "charge"])

    def _compute_outputs(self, unit: Any, structures: list[Atoms]) -> dict[str, np.ndarray]:
        output = unit.predict(atomicdata_list_to_batch(list(map(self._build_graph, structures))))
        return {key: value.detach().cpu().numpy().astype(float) for key, value in output.items()}

    def _run_unit(self, unit: Any, structures: list[Atoms], stress: bool) -> list[Prediction]:
        with convert_memory_errors():
            output = self._compute_outputs(unit, structures)
        if stress and "stress" not in output:
            raise InputError(f"model: the task {self._task} predicts no stress")
        forces = np.split(output["forces"], np.cumsum([len(atoms) for atoms in structures])[:-1])
        return [
            Prediction(
                float(output["energy"][index]),
                forces[index],
                full_3x3_to_voigt_6_stress(output["stress"][index].reshape(3, 3))
                if stress
                else None,
            )
            for index in range(len(structures))
        ]
