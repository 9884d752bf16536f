# A volcano for ammonia synthesis, in minutes on a laptop.
# The bundled model is for trying the workflow, not for ranking catalysts.
materials: config/ammonia/materials.tsv
reaction: {name: ammonia, temperature: 700, pressures: {N2: 25, H2: 75, NH3: 1}}  # K, bar
model: {name: 7net-0}
bulk: {relax: model}
facets: {max_miller: 1, image_distance: 5}  # small slabs, for speed
# This model's barriers are worse than the scaling lines, so the default would not use them.
kinetics: {transition_states: 1, barriers: computed}  # for the best candidate and the references
validation: {code: none}
references: [Ru]
