# `snakemake nanoclusters`: minutes on a laptop. The bundled model is for trying the workflow; its
# energies on clusters are far from DFT's.
model: {name: 7net-0}
nanoclusters:
  sets:
    MoS2: {build: mos2, edges: [4, 5], caps: [0], coverages: [0, 50, 100], points: 120}
    AuCu13: {build: aucu13, gold: [4, 6, 8], isomers: 2, points: 150}
    Au40Cu40: {build: au40cu40, points: 600}
  compare: [mbtr, acsf_h, cm_local]
