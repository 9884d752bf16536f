"""The task that relaxes one configuration with DFT."""

from functools import cached_property
from typing import Any

from typing_extensions import override

from aedflow.engine.resources import DftWorkload, ModelWorkload
from aedflow.engine.runner import TaskRunner
from aedflow.screening.tasks.validation import ValidateTask


class RefineTask(ValidateTask):
    """Relaxes one configuration and its clean slab with DFT, starting from the model's minimum.

    The wildcard `sample` is like `refined_111_a7`, for start 7 on (111)a.
    """

    rule = "refine"
    stage = "refinement"
    version = 1

    @property
    @override
    def physical_settings(self) -> dict[str, Any]:
        return super().physical_settings | {"relaxation": self.relaxation_settings}

    @cached_property
    @override
    def workload(self) -> DftWorkload | ModelWorkload:
        """The adslab's relaxation and that of its clean slab."""
        assert self.facet
        return self.get_slab_workload(
            self.material, self.facet.atoms, self.adsorbate.symbols, relaxation_count=2
        )

    @override
    def compute(self, runner: TaskRunner) -> None:
        from aedflow.screening.compute.refinement import run_refinement

        run_refinement(self, runner)
