from aedflow.screening.tasks.aggregate import ChooseSamplesTask


checkpoint choose_samples:
    """Select a round of single points, transition states or relaxations, from the ranking so far."""
    input:
        configurations=ancient(session.make_input_function(ChooseSamplesTask, "configurations")),
        alloys=ancient(session.make_input_function(ChooseSamplesTask, "alloys")),
        frequencies=ancient(session.make_input_function(ChooseSamplesTask, "frequencies")),
        interactions=ancient(session.make_input_function(ChooseSamplesTask, "interactions")),
        rounds=ancient(session.make_input_function(ChooseSamplesTask, "rounds")),
        validations=ancient(session.make_input_function(ChooseSamplesTask, "validations")),
        transition_states=ancient(
            session.make_input_function(ChooseSamplesTask, "transition_states")
        ),
    output:
        manifest=ChooseSamplesTask.MANIFEST,
    log:
        ChooseSamplesTask.LOG,
    wildcard_constraints:
        round=r"0|[1-9]\d*",
    retries: 0
    localrule: True
    conda:
        AEDFLOW_ENVIRONMENT
    threads: 1
    resources:
        mem_mb=LOCAL_JOB_MEMORY_MB,
    params:
        python=job_commands.get_python,
        arguments=job_commands.format_arguments,
    shell:
        "({params.python} -m aedflow.engine screening.tasks.aggregate:ChooseSamplesTask"
        " {params.arguments}) > {log} 2>&1"
