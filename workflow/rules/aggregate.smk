from aedflow.screening.tasks.aggregate import AggregateTask
from aedflow.store.layout import RESULTS_DIRECTORY
from aedflow.store.tables import TABLE_SCHEMAS

# The files in `snakemake --report`, with their categories. Each key names a caption in ../report.
REPORT_ENTRIES = {
    "page": ("report.html", "Summary"),
    "materials": ("materials.csv", "Summary"),
    "candidates": ("candidates.csv", "Candidates"),
    "ranking": ("figures/candidates.png", "Candidates"),
    "dendrogram": ("figures/clusters.png", "Distributions"),
    "statistics": ("statistics.csv", "Distributions"),
    "parity": ("figures/validation.png", "Validation"),
    "provenance": ("study.json", "Provenance"),
    "timings": ("timings.csv", "Provenance"),
}
REPORT_OUTPUTS = {name: RESULTS_DIRECTORY / table.filename for name, table in TABLE_SCHEMAS.items()}
for name, (filename, category) in REPORT_ENTRIES.items():
    REPORT_OUTPUTS[name] = report(RESULTS_DIRECTORY / filename, f"../report/{name}.rst", category)


rule aggregate:
    """Compare the materials' AEDs, and write the tables, the figures and the report."""
    input:
        plan=session.make_input_function(AggregateTask, "plan"),
        configurations=session.make_input_function(AggregateTask, "configurations"),
        frequencies=session.make_input_function(AggregateTask, "frequencies"),
        interactions=session.make_input_function(AggregateTask, "interactions"),
        validations=session.make_input_function(AggregateTask, "validations"),
        alloys=session.make_input_function(AggregateTask, "alloys"),
        gases=session.make_input_function(AggregateTask, "gases"),
        rounds=session.make_input_function(AggregateTask, "rounds"),
        transition_states=session.make_input_function(AggregateTask, "transition_states"),
    output:
        # With `update`, the previous files remain until they are replaced.
        **{name: update(path) for name, path in REPORT_OUTPUTS.items()},
        manifest=AggregateTask.MANIFEST,
    log:
        AggregateTask.LOG,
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
        "({params.python} -m aedflow.engine screening.tasks.aggregate:AggregateTask"
        " {params.arguments}) > {log} 2>&1"
