/** @file Draw a facet's free-energy diagram, and tabulate coverages and degrees of rate control. */

const PROFILE_COLOR = data.palette[0];
const LIMITING_STEP_COLOR = "#fcefd0";
const facetsByName = new Map(data.activity?.facets.map((facet) => [facet.name, facet]));

function buildDiagramFragment(facetName) {
  return buildFragment({ facet: facetName, at: "diagram" });
}

/** Create a table cell's content: `value`, after a bar whose full length corresponds to 1. */
function createBar(value) {
  if (value === null) {
    return null;
  }
  const style = `width:${100 * Math.min(Math.abs(value), 1)}%`;
  const bar = createHtml("i", { class: value < 0 ? "negative" : "", style });
  return [createHtml("span", { class: "bar" }, bar), formatNumber(value)];
}

/** Draw a bar per state, and connectors through the transition states, dashed if estimated. */
function drawEnergyProfile(facet, xScale, yScale, color) {
  const { states, route, estimatedSources } = data.activity;
  const { stateEnergies, transitionStateEnergies, barrierSources } = facet;
  const formatPoint = (position, energy) => `${xScale(position)},${yScale(energy)}`;
  const connectors = transitionStateEnergies.map((peak, index) => {
    const points = [formatPoint(index + 0.25, stateEnergies[index])];
    if (peak !== null) {
      points.push(formatPoint(index + 0.5, peak));
    }
    points.push(formatPoint(index + 0.75, stateEnergies[index + 1]));
    const isEstimated = peak !== null && estimatedSources.includes(barrierSources[route[index]]);
    return createSvg("polyline", {
      points: points.join(" "),
      fill: "none",
      stroke: color,
      "stroke-dasharray": isEstimated ? "4 2" : "none",
    });
  });
  const bars = stateEnergies.map((energy, state) => {
    const attributes = {
      x1: xScale(state - 0.25),
      x2: xScale(state + 0.25),
      y1: yScale(energy),
      y2: yScale(energy),
      stroke: color,
      "stroke-width": 4,
    };
    const tooltip = `${states[state]}: ${formatNumber(energy)} eV`;
    return createSvg("line", attributes, createSvg("title", {}, tooltip));
  });
  return [connectors, bars];
}

/** Label each barrier, as a link to its transition state if that is the barrier's source. */
function drawBarrierLabels({ name, barriers, transitionStateEnergies }, xScale, yScale) {
  const { steps, route } = data.activity;
  return transitionStateEnergies.map((peak, index) => {
    if (peak === null) {
      return null;
    }
    const barrier = formatNumber(barriers[index]);
    const label = drawText(xScale(index + 0.5), yScale(peak) - 9, barrier, "middle", {
      class: "name barrier",
    });
    const search = findTransitionState(name, steps[route[index]]);
    if (!search?.isUsed) {
      return label;
    }
    const href = buildTransitionStateFragment(search);
    return createSvg("a", { href, tabindex: -1 }, createSvg("title", {}, search.source), label);
  });
}

function drawStateLabels(states, xScale, y) {
  return states.map((state, index) => {
    const transform = `translate(${xScale(index) + 4} ${y}) rotate(-40)`;
    return drawText(0, 0, state, "end", { class: "muted", transform });
  });
}

/** Create the free-energy diagram of `facet`, over that of the optional `otherFacet`. */
function createFreeEnergyDiagram(facet, otherFacet) {
  const { states, route, axisLabel } = data.activity;
  const width = getFittedChartWidth(getElement("diagram"));
  const baseline = 270;
  const labelHeight = 20 + 4.5 * Math.max(...states.map((state) => state.length));
  const profiles = otherFacet ? [facet, otherFacet] : [facet];
  const energies = profiles
    .flatMap((profile) => [...profile.stateEnergies, ...profile.transitionStateEnergies])
    .filter((energy) => energy !== null);
  const xRange = [-0.4, route.length + 0.4];
  const yRange = getPaddedExtent(energies);
  const xScale = createLinearScale(...xRange, 58, width - 8);
  const yScale = createLinearScale(...yRange, baseline, 8);
  const highlights = route.flatMap((step, index) => {
    if (step !== facet.limitingStep) {
      return [];
    }
    return drawRect(xScale(index + 0.25), 8, xScale(0.5) - xScale(0), baseline - 8, {
      fill: LIMITING_STEP_COLOR,
    });
  });
  const chart = createChart(
    width,
    baseline + labelHeight,
    `Free-energy diagram of ${facet.label}`,
    highlights,
    drawXAxis(xScale, ...xRange, baseline, []),
    drawStateLabels(states, xScale, baseline + 10),
    drawYAxis(yScale, ...yRange, 58, 6),
    drawVerticalText(10, baseline / 2, axisLabel),
    otherFacet && drawEnergyProfile(otherFacet, xScale, yScale, PALE_COLOR),
    drawEnergyProfile(facet, xScale, yScale, PROFILE_COLOR),
    drawBarrierLabels(facet, xScale, yScale),
  );
  const hasBarriers = facet.transitionStateEnergies.some((energy) => energy !== null);
  return createFigure(chart, [
    { color: PROFILE_COLOR, label: `${facet.label}: ${facet.rate}` },
    otherFacet && { color: PALE_COLOR, label: `${otherFacet.label}: ${otherFacet.rate}` },
    highlights.length > 0 && { color: LIMITING_STEP_COLOR, label: "rate-controlling step" },
    "At zero coverage.",
    !highlights.length && facet.limitingStep >= 0 && "Another branch controls the rate.",
    hasBarriers &&
      "Numbers are barriers of single steps in eV: dashed if estimated, solid if computed or tabulated.",
  ]);
}

function formatQuantity(value, unit) {
  return value === null ? null : `${formatNumber(value)} ${unit}`;
}

function createFacetSummary(facet) {
  const { steps } = data.activity;
  const href = buildFragment({
    material: facet.material,
    structure: facet.structureId,
    at: "structure",
  });
  const site = facet.structureId ? createHtml("a", { href }, facet.site) : facet.site;
  return createDefinitionList(
    ["Material", createSubjectLink(materialsByName.get(facet.material))],
    ["Fraction of its rate", facet.rateFraction !== null && formatPercent(facet.rateFraction)],
    ["Selectivity", facet.selectivity],
    ["Overpotential", formatQuantity(facet.overpotential, "V")],
    ["Rate-controlling step", steps[facet.limitingStep]],
    ["Apparent activation energy", formatQuantity(facet.activationEnergy, "eV")],
    ["Reaction orders", facet.orders],
    ["Binding regime", facet.binding],
    ["Dominant site", site],
    ["Facet type", facet.kind],
  );
}

function createSpeciesTable(facet) {
  const { species } = data.activity;
  const columns = [
    { title: "Species", getCell: (index) => species[index], isText: true },
    { title: "Coverage", getCell: (index) => createBar(facet.coverages[index]) },
    { title: "Free energy (eV)", getCell: (index) => formatNumber(facet.freeEnergies[index]) },
    { title: "Source", getCell: (index) => facet.energySources[index], isText: true },
    { title: "Interaction (eV)", getCell: (index) => formatNumber(facet.interactions[index]) },
    { title: "Source", getCell: (index) => facet.interactionSources[index], isText: true },
  ];
  return populateElement(createTable(columns, [...species.keys()]), { id: "facet-species" });
}

function createStepTable(facet) {
  const { steps } = data.activity;
  const searches = steps.map((step) => findTransitionState(facet.name, step));
  const columns = [
    { title: "Step", getCell: (index) => steps[index], isText: true },
    { title: "Degree of rate control", getCell: (index) => createBar(facet.rateControl[index]) },
    {
      title: "Barrier source",
      getCell: (index) => searches[index]?.source ?? facet.barrierSources[index],
      isText: true,
    },
    {
      title: "Transition state",
      getCell: (index) =>
        searches[index] && createTransitionStateLink(searches[index], searches[index].status),
      isText: true,
    },
  ];
  return populateElement(createTable(columns, [...steps.keys()]), { id: "facet-steps" });
}

/** Tabulate the `names` whose `values` do not round to zero, the largest first. */
function createBarTable(nameTitle, valueTitle, names, values) {
  const indices = [...names.keys()]
    .filter((index) => Math.abs(values[index]) >= 0.005)
    .sort((a, b) => values[b] - values[a]);
  const columns = [
    { title: nameTitle, getCell: (index) => names[index], isText: true },
    { title: valueTitle, getCell: (index) => createBar(values[index]) },
  ];
  return createTable(columns, indices);
}

/** Create the card with the coverages and degrees of rate control of a material's whole surface. */
function createKineticsCard({ coverages, rateControl }) {
  if (!coverages) {
    return null;
  }
  const { species, steps } = data.activity;
  const freeFraction = 1 - coverages.reduce((sum, coverage) => sum + coverage, 0);
  const names = [...species, "free sites"];
  return createCard(
    createHtml("h3", {}, "Steady state of the whole surface"),
    createBarTable("Species", "Coverage", names, [...coverages, freeFraction]),
    createBarTable("Step", "Degree of rate control", steps, rateControl),
  );
}

function initializeFacetView({ facets, reference }) {
  const topMaterial = resolveSubject({}, materialsByName)[0];
  const defaultFacet = facets.find((facet) => facet.material === topMaterial.name) ?? facets[0];
  const facetSelect = getElement("facet");
  const otherFacetSelect = getElement("other-facet");
  otherFacetSelect.add(new Option("none", ""));
  populateSelect(facetSelect, facets);
  populateSelect(otherFacetSelect, facets);
  facetSelect.addEventListener("change", () =>
    updateFragment({ facet: facetSelect.value, at: "diagram" }),
  );
  otherFacetSelect.addEventListener("change", () =>
    updateFragment({ beside: otherFacetSelect.value, at: "diagram" }),
  );
  registerView(["facet", "beside"], ({ facet, beside }) => {
    const selectedFacet = facetsByName.get(facet) ?? defaultFacet;
    const otherFacet = beside === undefined ? facets[reference] : facetsByName.get(beside);
    facetSelect.value = selectedFacet.name;
    otherFacetSelect.value = otherFacet?.name ?? "";
    const diagram = createFreeEnergyDiagram(
      selectedFacet,
      otherFacet === selectedFacet ? null : otherFacet,
    );
    getElement("diagram-body").replaceChildren(
      createHtml("div", {}, diagram, createFacetSummary(selectedFacet)),
      createHtml("div", {}, createSpeciesTable(selectedFacet), createStepTable(selectedFacet)),
    );
  });
}

if (getElement("diagram")) {
  initializeFacetView(data.activity);
}
