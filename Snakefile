# An aedflow study. Its settings are in config/config.yaml; the rules come with the package.

from aedflow.template import RULES


include: RULES / "study.smk"


rule all:
    default_target: True
    input:
        SCREENING,
