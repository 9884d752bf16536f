from aedflow.snakemake_adapter.job_command import JobCommands
from aedflow.snakemake_adapter.job_resources import LOCAL_JOB_MEMORY_MB, JobResources
from aedflow.snakemake_adapter.session import Session
from aedflow.template import ENVS_DIRECTORY

session = Session(workflow, checkpoints)
settings = session.settings
job_resources = JobResources(session)
job_commands = JobCommands(session)

AEDFLOW_ENVIRONMENT = ENVS_DIRECTORY / "aedflow.yaml"
DFT_ENVIRONMENTS = {
    "vasp": AEDFLOW_ENVIRONMENT,
    "gpaw": ENVS_DIRECTORY / "gpaw.yaml",
    "model": AEDFLOW_ENVIRONMENT,
}

# For the study's Snakefile: the default target, and an input function over all materials.
SCREENING = session.get_report_targets
each_material = session.expand_materials


report: "../report/workflow.rst"


wildcard_constraints:
    material=r"[^/]+",


include: "plan.smk"
include: "bulks.smk"
include: "facets.smk"
include: "alloy_stability.smk"
include: "validation.smk"
include: "transition_states.smk"
include: "rounds.smk"
include: "aggregate.smk"
include: "nanoclusters.smk"
