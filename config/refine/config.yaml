# The whole DFT path on a laptop: a second, larger model stands for DFT.
# It samples, corrects, and relaxes the leading materials. With `code: vasp` or `gpaw`, DFT does.
materials: config/refine/materials.tsv
reaction: her
model: {name: 7net-0}
bulk: {relax: model}
facets: {only: [111, 100], image_distance: 5}  # small slabs, for speed
validation: {code: model, model: {name: 7net-l3i5}, refine: 2}
references: [Pt]
