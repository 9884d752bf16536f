"""Share one potential between threads, combining their requests into batches.

While the potential evaluates the structures of some threads, the others take optimizer steps.
"""

import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from queue import SimpleQueue
from threading import Condition, Lock
from typing import TypeVar

from ase import Atoms

from aedflow.potentials.base import Potential, Prediction

WorkItem = TypeVar("WorkItem")
Result = TypeVar("Result")

MAX_THREADS = 24  # each holds at most one batch of structures
MAX_SUBTASKS = 16  # concurrent subtasks per task
MAX_WAIT_SECONDS = 0.05  # for further requests, in case a runnable task is blocked elsewhere
# The serving thread reacquires the GIL several times per call; Python's default is 5 ms each time.
GIL_SWITCH_SECONDS = 2e-4


class _ExecutionLock:
    """A first-in, first-out lock, for which one thread can queue another without waking it.

    Threads that woke only to wait for the GIL and this lock would take a sixth of the CPU time.
    """

    def __init__(self) -> None:
        self._guard = Lock()
        self._wakeups: deque[SimpleQueue[None]] = deque()  # the first one's thread holds the lock
        self._is_disabled = False

    def enqueue(self, wakeup: SimpleQueue[None]) -> None:
        """Put an item into `wakeup` once the thread that blocks on it holds this lock."""
        with self._guard:
            self._wakeups.append(wakeup)
            if len(self._wakeups) == 1 or self._is_disabled:
                wakeup.put(None)

    def acquire(self) -> None:
        wakeup: SimpleQueue[None] = SimpleQueue()
        self.enqueue(wakeup)
        wakeup.get()

    def release(self) -> None:
        with self._guard:
            self._wakeups.popleft()
            if self._wakeups:
                self._wakeups[0].put(None)

    def disable(self) -> None:
        """Stop blocking threads, since Ctrl-C may have interrupted `enqueue`."""
        with self._guard:
            self._is_disabled = True
            for wakeup in self._wakeups:
                wakeup.put(None)


@dataclass(eq=False)
class _Request:
    structures: Sequence[Atoms]
    stress: bool
    atom_count: int
    wakeup: SimpleQueue[None] = field(default_factory=SimpleQueue)
    response: list[Prediction] | Exception | None = None


class _SharedPotential:
    """A proxy that queues the requests of worker threads for the thread that calls `serve`."""

    def __init__(self, potential: Potential, task_count: int) -> None:
        self._potential = potential
        self.batch_atoms = potential.batch_atoms
        self._condition = Condition()  # guards the next four attributes
        self._pending: list[_Request] = []
        self._unfinished_count = task_count
        self._runnable_count = 0  # tasks that wait for neither a prediction nor their subtasks
        self._closed = False
        # Only one task runs at a time, since contention for the GIL slows all threads down.
        self._execution_lock = _ExecutionLock()
        self.task_locks: dict[str, Lock] = defaultdict(Lock)  # see `acquire_task_lock`

    def run_task(self, run: Callable[[WorkItem, Potential], Result], task: WorkItem) -> Result:
        self.add_runnable(1)
        self._execution_lock.acquire()
        try:
            return run(task, self)
        finally:
            self.add_runnable(-1)
            self._execution_lock.release()

    @contextmanager
    def suspend_task(self) -> Iterator[None]:
        """Let other tasks run while the calling one waits for them."""
        self.add_runnable(-1)
        self._execution_lock.release()
        try:
            yield
        finally:
            self.add_runnable(1)
            self._execution_lock.acquire()

    def add_runnable(self, count: int) -> None:
        """Change the number of runnable tasks, and wake the serving thread if it can proceed."""
        with self._condition:
            self._runnable_count += count
            if self._is_batch_ready():
                self._condition.notify()

    def finish_task(self, _: Future) -> None:
        with self._condition:
            self._unfinished_count -= 1
            self._condition.notify()

    def evaluate(self, structures: Sequence[Atoms], stress: bool = False) -> list[Prediction]:
        request = _Request(structures, stress, sum(map(len, structures)))
        with self._condition:
            if self._closed:
                raise CancelledError
            self._pending.append(request)
            self.add_runnable(-1)
        self._execution_lock.release()
        request.wakeup.get()
        if isinstance(request.response, Exception):
            raise request.response
        assert request.response is not None
        return request.response

    def serve(self) -> None:
        """Process requests until all tasks have finished."""
        while True:
            with self._condition:
                self._condition.wait_for(self._is_batch_ready, MAX_WAIT_SECONDS)
                if not self._unfinished_count:
                    return
                batch = self._select_batch()
            if batch:
                self._evaluate_batch(batch)

    def close(self) -> None:
        """Cancel all pending requests to unblock their threads, as after Ctrl-C."""
        with self._condition:
            self._closed = True
        self._execution_lock.disable()
        self._respond([(request, CancelledError()) for request in self._pending])

    def _respond(self, responses: list[tuple[_Request, list[Prediction] | Exception]]) -> None:
        with self._condition:
            for request, response in responses:
                request.response = response
                self._execution_lock.enqueue(request.wakeup)
                self._pending.remove(request)
                self._runnable_count += 1

    def _is_batch_ready(self) -> bool:
        """Return whether half the tasks are waiting, so that the others can step meanwhile.

        Serving each request at once would spend a fast GPU's time on the fixed cost of a call.
        """
        if not self._unfinished_count:
            return True
        return len(self._pending) >= max(1, self._runnable_count)

    def _select_batch(self) -> list[_Request]:
        """Select requests, smallest first: they come from nearly finished tasks and are cheap."""
        self._pending.sort(key=lambda request: request.atom_count)
        batch: list[_Request] = []
        atom_count = 0
        for request in self._pending:
            atom_count += request.atom_count
            if batch and (atom_count > self.batch_atoms or request.stress != batch[0].stress):
                break
            batch.append(request)
        return batch

    def _evaluate_batch(self, batch: list[_Request]) -> None:
        structures = [atoms for request in batch for atoms in request.structures]
        try:
            predictions = iter(self._potential.evaluate(structures, batch[0].stress))
        except Exception as error:
            if len(batch) == 1:
                self._respond([(batch[0], error)])
                return
            if isinstance(error, MemoryError):
                self.batch_atoms = max(1, sum(map(len, structures)) // 2)
        else:
            self._respond(
                [(request, list(islice(predictions, len(request.structures)))) for request in batch]
            )
            return
        # retry separately, so that an error reaches only the task that caused it
        for request in batch:
            self._evaluate_batch([request])


@contextmanager
def acquire_task_lock(potential: Potential, key: str) -> Iterator[None]:
    """Wait until no other task that shares `potential` holds the lock named `key`, and hold it."""
    if not isinstance(potential, _SharedPotential):
        yield
        return
    lock = potential.task_locks[key]
    if not lock.acquire(blocking=False):
        with potential.suspend_task():
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


def run_with_shared_batches(
    potential: Potential,
    tasks: Sequence[WorkItem],
    run: Callable[[WorkItem, Potential], Result],
    max_threads: int = MAX_THREADS,
) -> list[Result]:
    """Call `run(task, potential)` for each task in threads, and return the results in order.

    `potential` itself is evaluated only in the calling thread.
    """
    if isinstance(potential, _SharedPotential):  # a second queue would halve the batches
        with potential.suspend_task(), ThreadPoolExecutor(MAX_SUBTASKS) as executor:
            futures = [executor.submit(potential.run_task, run, task) for task in tasks]
        return [future.result() for future in futures]
    shared = _SharedPotential(potential, len(tasks))
    executor = ThreadPoolExecutor(max_threads)
    previous_switch_seconds = sys.getswitchinterval()
    sys.setswitchinterval(GIL_SWITCH_SECONDS)
    try:
        futures = [executor.submit(shared.run_task, run, task) for task in tasks]
        for future in futures:
            future.add_done_callback(shared.finish_task)
        shared.serve()
    finally:
        sys.setswitchinterval(previous_switch_seconds)
        shared.close()
        executor.shutdown(cancel_futures=True)
    potential.batch_atoms = shared.batch_atoms
    return [future.result() for future in futures]
