"""Run many calculations concurrently, keeping the potential's batch full.

A calculation is a generator that yields requests and returns its result. For a structure it
receives the prediction, for a list of structures their predictions, and for a `KernelCall` the
kernel's result. The requests of all calculations are served together.
"""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from ase import Atoms

from aedflow.optimize.blas_threads import limit_blas_threads
from aedflow.potentials.base import Potential, Prediction


class KernelCall(NamedTuple):
    """A request to include `argument` in one call of `function` on the whole batch."""

    function: Callable[[list[Any]], list[Any]]
    argument: Any


Key = TypeVar("Key")
Result = TypeVar("Result")
Calculation = Generator[Atoms | list[Atoms] | KernelCall, Any, Result]


class PredictionError(Exception):
    """Raised inside a calculation if its structure has no usable prediction."""


@dataclass(slots=True)
class _Run(Generic[Key]):
    """A started calculation and its pending request."""

    key: Key
    calculation: Calculation
    request: Any = None
    structures: Sequence[Atoms] = ()  # of a pending request for predictions
    is_finished: bool = False
    result: Any = None

    def resume(self, response: Any) -> None:
        """Send or raise `response`, and store the next request or the result."""
        try:
            if isinstance(response, PredictionError):
                self.request = self.calculation.throw(response)
            else:
                self.request = self.calculation.send(response)
        except StopIteration as stop:
            self.request, self.is_finished, self.result = None, True, stop.value
        self.structures = self.request if isinstance(self.request, list) else (self.request,)


def run_batched(
    calculations: Iterable[tuple[Key, Calculation[Result]]], potential: Potential
) -> Iterator[tuple[Key, Result]]:
    """Yield (key, result) in order of completion.

    A calculation is started only when the batch has fewer than `potential.batch_atoms` atoms.
    """
    pending = iter(calculations)
    runs: list[_Run[Key]] = []
    has_pending = True
    while True:
        if has_pending:
            has_pending = _start_calculations(pending, runs, potential.batch_atoms)
        if not runs:
            return
        _serve_predictions([run for run in runs if not run.is_finished], potential)
        yield from ((run.key, run.result) for run in runs if run.is_finished)
        runs = [run for run in runs if not run.is_finished]


def _start_calculations(
    pending: Iterator[tuple[Key, Calculation]], runs: list[_Run[Key]], batch_atoms: int
) -> bool:
    """Append to `runs` until they request `batch_atoms`; return false if `pending` is exhausted."""
    atom_count = sum(len(atoms) for run in runs for atoms in run.structures)
    with limit_blas_threads():
        while atom_count < batch_atoms:
            entry = next(pending, None)
            if entry is None:
                return False
            runs.append(run := _Run(*entry))
            run.resume(None)
            _serve_kernel_calls([run])
            if not run.is_finished:
                atom_count += sum(map(len, run.structures))
    return True


def _serve_predictions(runs: list[_Run], potential: Potential) -> None:
    """Evaluate the structures of `runs`, and resume each until it needs further predictions."""
    predictions = iter(_evaluate([atoms for run in runs for atoms in run.structures], potential))
    with limit_blas_threads():
        for run in runs:
            responses = list(islice(predictions, len(run.structures)))
            if error := _find_prediction_error(responses):
                run.resume(error)
            else:
                run.resume(responses if isinstance(run.request, list) else responses[0])
        _serve_kernel_calls(runs)


def _serve_kernel_calls(runs: list[_Run]) -> None:
    """Call each requested kernel once for all of its callers, until no such request remains."""
    while callers := [run for run in runs if isinstance(run.request, KernelCall)]:
        function = callers[0].request.function
        callers = [run for run in callers if run.request.function is function]
        results = function([run.request.argument for run in callers])
        for run, result in zip(callers, results, strict=True):
            run.resume(result)


def _find_prediction_error(predictions: list[Prediction | None]) -> PredictionError | None:
    for prediction in predictions:
        if prediction is None:
            return PredictionError("out of memory, even alone in its batch")
        # The sum is finite only if every component is.
        if not math.isfinite(prediction.energy + np.vdot(prediction.forces, prediction.forces)):
            return PredictionError("the model's energy or forces are not a number")
    return None


def _evaluate(structures: list[Atoms], potential: Potential) -> list[Prediction | None]:
    """Evaluate `structures` in batches that exceed `batch_atoms` by less than one structure."""
    predictions: list[Prediction | None] = []
    atom_count = 0
    for stop, atoms in enumerate(structures, start=1):
        atom_count += len(atoms)
        if atom_count >= potential.batch_atoms or stop == len(structures):
            predictions += _evaluate_with_splitting(potential, structures[len(predictions) : stop])
            atom_count = 0
    return predictions


def _evaluate_with_splitting(
    potential: Potential, structures: list[Atoms]
) -> list[Prediction | None]:
    """Evaluate `structures`, halving the batch after each MemoryError.

    The prediction is None for a structure that does not fit in memory alone.
    """
    try:
        return list(potential.evaluate(structures))
    except MemoryError:
        if len(structures) == 1:
            return [None]
    # Retry outside the handler, so that the traceback no longer references the batch's memory.
    half = len(structures) // 2
    predictions = _evaluate_with_splitting(potential, structures[:half]) + _evaluate_with_splitting(
        potential, structures[half:]
    )
    if all(predictions):  # the batch was too large, not one of its structures
        atom_count = sum(map(len, structures))
        potential.batch_atoms = min(potential.batch_atoms, max(1, atom_count // 2))
    return predictions
