from aedflow.screening.tasks.dft import ComputeGasTask
from aedflow.screening.planning.protocol import resolve_protocol
from aedflow.screening.tasks.refinement import RefineTask
from aedflow.screening.tasks.validation import ValidateTask

if settings.validation.code != "none":

    rule compute_gas:
        """Compute a gas molecule with DFT or a second model, as a reference for adsorption energies."""
        input:
            plan=ancient(session.make_input_function(ComputeGasTask, "plan")),
        output:
            manifest=ComputeGasTask.MANIFEST,
        log:
            ComputeGasTask.LOG,
        conda:
            DFT_ENVIRONMENTS[settings.validation.code]
        threads: job_resources.get_validation_threads
        resources:
            **job_resources.select_queue(ComputeGasTask),
            gpu=job_resources.estimate(ComputeGasTask, "gpu"),  # for a second model
            tasks=job_resources.estimate(ComputeGasTask, "tasks"),  # MPI ranks
            mpi=job_resources.estimate(ComputeGasTask, "mpi"),
            cores_per_node=job_resources.estimate(ComputeGasTask, "cores_per_node"),
            mem_mb=job_resources.estimate(ComputeGasTask, "mem_mb"),
            runtime=job_resources.estimate(ComputeGasTask, "runtime"),
        params:
            python=job_commands.get_validation_python,
            arguments=job_commands.format_validation_arguments,
        shell:
            "({params.python} -m aedflow.engine screening.tasks.dft:ComputeGasTask"
            " {params.arguments}) > {log} 2>&1"

    rule validate:
        """Check a sample of one adsorbate's energies on a material with single points."""
        input:
            configurations=ancient(session.make_input_function(ValidateTask, "configurations")),
            gases=ancient(session.make_input_function(ValidateTask, "gases")),
        output:
            manifest=ValidateTask.MANIFEST,
        log:
            ValidateTask.LOG,
        wildcard_constraints:
            sample=r"min|median|max|full_[^_/]+|chosen_[^_/]+_[a-z]*\d+",
        conda:
            DFT_ENVIRONMENTS[settings.validation.code]
        threads: job_resources.get_validation_threads
        resources:
            **job_resources.select_queue(ValidateTask),
            gpu=job_resources.estimate(ValidateTask, "gpu"),  # for a second model
            tasks=job_resources.estimate(ValidateTask, "tasks"),  # MPI ranks
            mpi=job_resources.estimate(ValidateTask, "mpi"),
            cores_per_node=job_resources.estimate(ValidateTask, "cores_per_node"),
            mem_mb=job_resources.estimate(ValidateTask, "mem_mb"),
            runtime=job_resources.estimate(ValidateTask, "runtime"),
        params:
            python=job_commands.get_validation_python,
            arguments=job_commands.format_validation_arguments,
        shell:
            "({params.python} -m aedflow.engine screening.tasks.validation:ValidateTask"
            " {params.arguments}) > {log} 2>&1"


if resolve_protocol(settings.validation).has_rounds:

    rule refine:
        """Relax a configuration of a leading material, and its clean slab, from the model's minimum."""
        input:
            configurations=ancient(session.make_input_function(RefineTask, "configurations")),
            gases=ancient(session.make_input_function(RefineTask, "gases")),
        output:
            manifest=RefineTask.MANIFEST,
        log:
            RefineTask.LOG,
        wildcard_constraints:
            sample=r"refined_[^_/]+_[a-z]*\d+",
        conda:
            DFT_ENVIRONMENTS[settings.validation.code]
        threads: job_resources.get_validation_threads
        resources:
            **job_resources.select_queue(RefineTask),
            gpu=job_resources.estimate(RefineTask, "gpu"),  # for a second model
            tasks=job_resources.estimate(RefineTask, "tasks"),  # MPI ranks
            mpi=job_resources.estimate(RefineTask, "mpi"),
            cores_per_node=job_resources.estimate(RefineTask, "cores_per_node"),
            mem_mb=job_resources.estimate(RefineTask, "mem_mb"),
            runtime=job_resources.estimate(RefineTask, "runtime"),
        params:
            python=job_commands.get_validation_python,
            arguments=job_commands.format_validation_arguments,
        shell:
            "({params.python} -m aedflow.engine screening.tasks.refinement:RefineTask"
            " {params.arguments}) > {log} 2>&1"
