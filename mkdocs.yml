site_name: aedflow
use_directory_urls: false  # so that the site opens from disk
theme:
  name: readthedocs
  highlightjs: false  # it would be loaded from the network
extra_css: [site.css]
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/mkdocs_hooks.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            members_order: source
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
validation:
  nav: {omitted_files: warn}
  links: {anchors: warn, unrecognized_links: warn}

nav:
  - index.md
  - Tutorial: tutorial.md
  - How-to:
      - how-to/study.md
      - how-to/examples.md
      - how-to/surfaces.md
      - how-to/materials-project.md
      - how-to/reactions.md
      - how-to/adsorbates.md
      - how-to/models.md
      - how-to/dft.md
      - how-to/refinement.md
      - how-to/cluster.md
      - how-to/report.md
      - how-to/sharing.md
      - how-to/energies.md
      - how-to/nanoclusters.md
      - how-to/extending.md
  - Reference:
      - reference/settings.md
      - reference/outputs.md
      - reference/rules.md
      - reference/dft.md
      - reference/structures.md
      - reference/tables.md
      - reference/api.md
      - reference/glossary.md
  - Method:
      - method/adsorption.md
      - method/correction.md
      - method/activity.md
      - method/transition-states.md
      - method/stability.md
      - method/similarity.md
      - method/nanoclusters.md
  - Validation:
      - validation/accuracy.md
      - validation/speed.md
      - validation/limits.md
  - Development:
      - development/architecture.md
