# Catalysts that turn CO2 into methanol, among the materials of Pisal et al.
# A key that you leave out takes its default; README.md in this folder says where to find them all.

materials:  # or a table, such as config/materials.tsv
  elements: [K, V, Mn, Fe, Co, Ni, Cu, Zn, Ga, Y, Ru, Rh, Pd, Ag, In, Ir, Pt, Au]
# reaction: methanol        # the default; ammonia, her, co2-to-co, orr, a file of your own, none
# adsorbates: [H, OH, OCHO, OCH3]  # by default, the reaction's
model: {name: uma-s-1p2p1}  # 7net-omni needs no token; 7net-l3i5 and 7net-0 no download
bulk: {relax: vasp}         # gpaw, model, none
facets: {max_miller: 2}
relax: {fmax: 0.03}
validation: {code: vasp}    # gpaw, model, none; `refine` and `budget` set how much DFT runs
# vasp: {command: vasp_std, potcar_library: /apps/vasp/potpaw_PBE.54}

# Known good catalysts: candidates are ranked by their distance to these.
references: [Cu, CuZn, NiZn, Ga2Cu, InPt3]
# Already tried in the laboratory: ranked, but marked as not new.
tested: [Cu, CuZn, NiZn, Ga2Cu, InPt3, Ni, Zn-Pd, In-Pd, In-Pt, Ni-Zn]
