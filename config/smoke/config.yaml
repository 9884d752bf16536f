# H on Cu(111) and Pt(111), with the model and the DFT set-up of your config/config.yaml:
#   snakemake all try_model --profile slurm --configfile config/smoke/config.yaml
#   aedflow compare config/smoke/published.csv --tolerance 0.15
materials: config/smoke/materials.tsv
adsorbates: [H]
facets: {only: [111], image_distance: 5}
validation: {full: [], refine: 0}
references: []
tested: []
windows:
