from aedflow.screening.tasks.transition_states import (
    SearchTransitionStatesTask,
    ValidateTransitionStateTask,
)


rule search_transition_states:
    """Find and verify the transition state of each bond-breaking step on one facet of a leader."""
    input:
        configurations=ancient(
            session.make_input_function(SearchTransitionStatesTask, "configurations")
        ),
    output:
        manifest=SearchTransitionStatesTask.MANIFEST,
    log:
        SearchTransitionStatesTask.LOG,
    wildcard_constraints:
        facet=r"[^/]+",
    conda:
        AEDFLOW_ENVIRONMENT
    threads: job_resources.make_batch_threads_function(SearchTransitionStatesTask)
    resources:
        **job_resources.select_queue(SearchTransitionStatesTask),
        gpu=job_resources.estimate(SearchTransitionStatesTask, "gpu"),
        mem_mb=job_resources.estimate(SearchTransitionStatesTask, "mem_mb"),
        runtime=job_resources.estimate(SearchTransitionStatesTask, "runtime"),
    params:
        python=job_commands.get_model_python,
        arguments=job_commands.format_model_arguments,
    shell:
        "({params.python}"
        " -m aedflow.engine screening.tasks.transition_states:SearchTransitionStatesTask"
        " {params.arguments}) > {log} 2>&1"


if settings.validation.code != "none":

    rule validate_transition_state:
        """Check the energy of one transition state with single points."""
        input:
            search=ancient(session.make_input_function(ValidateTransitionStateTask, "search")),
            gases=ancient(session.make_input_function(ValidateTransitionStateTask, "gases")),
        output:
            manifest=ValidateTransitionStateTask.MANIFEST,
        log:
            ValidateTransitionStateTask.LOG,
        wildcard_constraints:
            facet=r"[^/]+",
            key=r"[0-9a-f]+",
        conda:
            DFT_ENVIRONMENTS[settings.validation.code]
        threads: job_resources.get_validation_threads
        resources:
            **job_resources.select_queue(ValidateTransitionStateTask),
            gpu=job_resources.estimate(ValidateTransitionStateTask, "gpu"),  # for a second model
            tasks=job_resources.estimate(ValidateTransitionStateTask, "tasks"),  # MPI ranks
            mpi=job_resources.estimate(ValidateTransitionStateTask, "mpi"),
            cores_per_node=job_resources.estimate(ValidateTransitionStateTask, "cores_per_node"),
            mem_mb=job_resources.estimate(ValidateTransitionStateTask, "mem_mb"),
            runtime=job_resources.estimate(ValidateTransitionStateTask, "runtime"),
        params:
            python=job_commands.get_validation_python,
            arguments=job_commands.format_validation_arguments,
        shell:
            "({params.python}"
            " -m aedflow.engine screening.tasks.transition_states:ValidateTransitionStateTask"
            " {params.arguments}) > {log} 2>&1"
