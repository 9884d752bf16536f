from aedflow.screening.tasks.collect import CollectTask, ExportStructuresTask
from aedflow.screening.tasks.facets import RelaxFacetsTask
from aedflow.screening.tasks.interactions import RelaxOverlayersTask
from aedflow.screening.tasks.vibrations import VibrateTask


rule relax_facets:
    """Build a chunk of a material's facets, and relax every adsorbate on each of their sites."""
    input:
        bulk=ancient(session.make_input_function(RelaxFacetsTask, "bulk")),
        host=ancient(session.make_input_function(RelaxFacetsTask, "host")),
    output:
        manifest=RelaxFacetsTask.MANIFEST,
    log:
        RelaxFacetsTask.LOG,
    conda:
        AEDFLOW_ENVIRONMENT
    threads: job_resources.make_batch_threads_function(RelaxFacetsTask)
    resources:
        **job_resources.select_queue(RelaxFacetsTask),
        gpu=job_resources.estimate(RelaxFacetsTask, "gpu"),
        mem_mb=job_resources.estimate(RelaxFacetsTask, "mem_mb"),
        runtime=job_resources.estimate(RelaxFacetsTask, "runtime"),
    params:
        python=job_commands.get_model_python,
        arguments=job_commands.format_model_arguments,
    shell:
        "({params.python} -m aedflow.engine screening.tasks.facets:RelaxFacetsTask"
        " {params.arguments}) > {log} 2>&1"


rule collect:
    """Merge a material's relaxed configurations into one table, and mark the duplicates."""
    input:
        bulk=session.make_input_function(CollectTask, "bulk"),
        facets=session.make_input_function(CollectTask, "facets"),
    output:
        configurations=CollectTask.OUTPUT,
        manifest=CollectTask.MANIFEST,
    log:
        CollectTask.LOG,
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
        "({params.python} -m aedflow.engine screening.tasks.collect:CollectTask"
        " {params.arguments}) > {log} 2>&1"


rule vibrate:
    """Compute the vibrational frequencies of a material's low-energy configurations."""
    input:
        configurations=ancient(session.make_input_function(VibrateTask, "configurations")),
    output:
        manifest=VibrateTask.MANIFEST,
    log:
        VibrateTask.LOG,
    conda:
        AEDFLOW_ENVIRONMENT
    threads: job_resources.make_batch_threads_function(VibrateTask)
    resources:
        **job_resources.select_queue(VibrateTask),
        gpu=job_resources.estimate(VibrateTask, "gpu"),
        mem_mb=job_resources.estimate(VibrateTask, "mem_mb"),
        runtime=job_resources.estimate(VibrateTask, "runtime"),
    params:
        python=job_commands.get_model_python,
        arguments=job_commands.format_model_arguments,
    shell:
        "({params.python} -m aedflow.engine screening.tasks.vibrations:VibrateTask"
        " {params.arguments}) > {log} 2>&1"


rule relax_overlayers:
    """Relax an overlayer of each species on each facet, for its lateral interaction."""
    input:
        facets=ancient(session.make_input_function(RelaxOverlayersTask, "facets")),
    output:
        manifest=RelaxOverlayersTask.MANIFEST,
    log:
        RelaxOverlayersTask.LOG,
    conda:
        AEDFLOW_ENVIRONMENT
    threads: job_resources.make_batch_threads_function(RelaxOverlayersTask)
    resources:
        **job_resources.select_queue(RelaxOverlayersTask),
        gpu=job_resources.estimate(RelaxOverlayersTask, "gpu"),
        mem_mb=job_resources.estimate(RelaxOverlayersTask, "mem_mb"),
        runtime=job_resources.estimate(RelaxOverlayersTask, "runtime"),
    params:
        python=job_commands.get_model_python,
        arguments=job_commands.format_model_arguments,
    shell:
        "({params.python} -m aedflow.engine screening.tasks.interactions:RelaxOverlayersTask"
        " {params.arguments}) > {log} 2>&1"


rule export_structures:
    """Write a material's kept configurations as structures, with the model's energies."""
    input:
        configurations=session.make_input_function(ExportStructuresTask, "configurations"),
    output:
        structures=ExportStructuresTask.OUTPUT,
        manifest=ExportStructuresTask.MANIFEST,
    log:
        ExportStructuresTask.LOG,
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
        "({params.python} -m aedflow.engine screening.tasks.collect:ExportStructuresTask"
        " {params.arguments}) > {log} 2>&1"
