# The materials of the paper's Table 2, with the model of your config/config.yaml; see docs/validation/accuracy.md.
# The paper gives no ids: these are matched by formula, model-labelled, and least sure for InPd3,
# Cu3Pd, In2Ag and K.
materials: config/table2/materials.tsv
adsorbates: [H, OH, OCHO, OCH3]
reaction: none
facets: {max_miller: 2, terminations: lowest}  # one face, as in the paper
validation: {code: none}
references: [Cu, CuZn, NiZn, Ga2Cu, InPt3]
