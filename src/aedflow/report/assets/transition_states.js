/** @file List the computed transition states, and show their structures. */

function findTransitionState(facetName, step) {
  return data.transitionStates.find((row) => row.facetName === facetName && row.step === step);
}

function buildTransitionStateFragment({ id }) {
  return buildFragment({ transition_state: id, at: "transition-state" });
}

function createTransitionStateLink(row, label) {
  return createHtml("a", { href: buildTransitionStateFragment(row) }, label);
}

function createTransitionStateView(row) {
  const material = materialsByName.get(row.material);
  const title = `Transition state of ${row.step} on ${material.label} ${row.facet}`;
  const info = {
    material: row.material,
    facet: row.facet,
    step: row.step.normalize("NFKC").replace("→", "->"),
    imaginary_frequency: row.frequency,
  };
  return [
    createHtml("h3", {}, title),
    createDefinitionList(
      ["Status", row.status],
      ["Imaginary frequency", row.frequency !== null && `${formatNumber(row.frequency, 0)}i cm⁻¹`],
      ["Uncertainty (1σ)", row.structure && formatQuantity(row.uncertainty, "eV")],
      [row.isUsed ? "Note" : "Not used", row.reason],
    ),
    row.structure && createAdslabScene(row.structure, title, info, row.bond),
  ];
}

function renderTransitionStates({ transition_state: id }) {
  const rows = data.transitionStates;
  const selectedRow =
    rows.find((row) => row.id === id) ?? rows.find((row) => row.structure) ?? rows[0];
  const columns = [
    {
      title: "Surface",
      getCell: (row) => [createSubjectLink(materialsByName.get(row.material)), ` ${row.facet}`],
      isText: true,
    },
    { title: "Step", getCell: (row) => createTransitionStateLink(row, row.step), isText: true },
    { title: "Status", getCell: (row) => row.status, isText: true },
    { title: "Computed (eV)", getCell: (row) => formatNumber(row.computedBarrier) },
    { title: "Estimated (eV)", getCell: (row) => formatNumber(row.estimatedBarrier) },
    { title: "In the rate (eV)", getCell: (row) => formatNumber(row.barrier) },
    { title: "Source", getCell: (row) => row.source, isText: true },
  ];
  const markRows = (pageRows, elements) => markCurrentRow(pageRows, elements, selectedRow);
  getElement("transition-state-table").replaceChildren(
    createPaginatedTable(columns, rows, markRows, selectedRow),
  );
  getElement("transition-state").replaceChildren(
    createHtml("div", {}, createTransitionStateView(selectedRow)),
  );
}

if (data.transitionStates.length) {
  registerView(["transition_state"], renderTransitionStates);
}
