aed_adsorbates: [H]
steps: [N2 -> 2 N*, {step: N* + 1.5 H2 -> NH3, barrier: 0}]
