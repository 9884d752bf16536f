/** @file Render the view of one material, with an optional overlay. */

const J_PER_M2 = 16.0218; // in 1 eV/Å²
const STATISTIC_TITLES = {
  min: "Lowest",
  median: "Median",
  mean: "Mean",
  max: "Highest",
  std: "Standard deviation",
};
const overlaysByName = new Map(
  [...data.materials.filter(({ aeds }) => aeds), ...data.referenceFacets].map((overlay) => [
    overlay.name,
    overlay,
  ]),
);

function createMaterialSummary(material) {
  const facts = [];
  if (material.formula !== material.label) {
    facts.push(material.formula);
  }
  if (material.reference) {
    facts.push(createTag("reference", "reference"));
  } else if (material.tested) {
    facts.push(createTag("", "tested"));
  }
  if (material.validation in data.validationLabels) {
    const label = data.validationLabels[material.validation];
    facts.push(createTag(material.validation, `${data.validationMethod}: ${label}`));
  }
  if (material.activity_rank) {
    const rank = formatRank(
      material.activity_rank,
      material.activity_rank_low,
      material.activity_rank_high,
    );
    facts.push(`Rank by activity ${rank}`, material.activitySummary);
  }
  if (material.rank) {
    facts.push(
      `Rank by similarity ${formatRank(material.rank, material.rank_low, material.rank_high)}`,
    );
  }
  if (material.cluster) {
    const support = material.cluster_support;
    const supportSuffix = support === null ? "" : `, support ${formatPercent(support)}`;
    facts.push(`Cluster ${material.cluster}${supportSuffix}`);
  }
  if (material.emae !== null) {
    facts.push(`EMAE ${formatNumber(material.emae)} eV`);
  }
  if (Number.isFinite(material.held_out_error)) {
    facts.push(`Error after correction ${formatNumber(material.held_out_error)} eV`);
  }
  if (material.log) {
    facts.push(`Log: ${material.log}`);
  }
  return createFactList(...facts);
}

/** Tabulate the statistics of each AED, followed by those of the overlay's AED. */
function createStatisticsTable(material, overlay) {
  const rows = [];
  data.adsorbates.forEach((adsorbate, index) => {
    const statistics = material.statistics?.[index];
    const overlayStatistics = overlay?.statistics[index];
    const canCompare = statistics?.count > 0 && overlayStatistics?.count > 0;
    rows.push({
      ...statistics,
      adsorbate,
      name: material.shortLabel,
      statusCounts: material.statusCounts?.[index],
      meanDifference: canCompare ? statistics.mean - overlayStatistics.mean : null,
    });
    if (overlay) {
      rows.push({
        ...overlayStatistics,
        name: overlay.shortLabel,
        statusCounts: overlay.statusCounts?.[index],
      });
    }
  });
  const columns = [
    {
      title: "Adsorbate",
      getCell: ({ adsorbate }) => adsorbate && createSwatch(adsorbate.color, adsorbate.label),
      isText: true,
    },
    overlay && { title: "Material", getCell: ({ name }) => name, isText: true },
    { title: "Energies", getCell: ({ count }) => count?.toLocaleString("en") },
    ...Object.entries(STATISTIC_TITLES).map(([key, title]) => ({
      title,
      getCell: (row) => formatNumber(row[key]),
    })),
    overlay && {
      title: "Difference of the means",
      getCell: ({ meanDifference }) =>
        (meanDifference >= 0.005 ? "+" : "") + formatNumber(meanDifference),
    },
    {
      title: "Relaxation outcomes",
      getCell: ({ statusCounts }) => statusCounts,
      isText: true,
    },
  ];
  const table = createTable(columns, rows);
  if (overlay) {
    table
      .querySelectorAll("tbody tr")
      .forEach((row, index) => row.classList.add(index % 2 ? "muted" : "joined"));
  }
  return populateElement(table, { id: "statistics" });
}

function describeDistance(material, overlay) {
  const distance =
    overlay.name === material.nearest_reference
      ? material.distance
      : data.distances?.[material.row][overlay.row];
  if (distance === undefined) {
    return "";
  }
  const value = formatNumber(distance, data.distanceUnit ? 3 : 4) + data.distanceUnit;
  return ` The distance between ${material.label} and ${overlay.label} is ${value}.`;
}

function createFacetCard({ name, facets }) {
  if (!facets?.some((facet) => "surface_energy" in facet || "logRate" in facet)) {
    return null;
  }

  function createDiagramLink({ facet, logRate }) {
    if (logRate == null) {
      return null;
    }
    const facetName = name + (facet.startsWith("(") ? facet : `(${facet})`);
    const text = formatNumber(logRate, 1);
    if (!facetsByName.has(facetName)) {
      return text;
    }
    return createHtml("a", { href: buildDiagramFragment(facetName) }, text);
  }

  const columns = [
    { title: "Facet", getCell: ({ facet }) => facet, isText: true },
    { title: "Termination", getCell: ({ surface }) => surface, isText: true },
    { title: "Layers", getCell: ({ layers }) => formatNumber(layers, 0) },
    {
      title: "Surface energy (J/m²)",
      getCell: ({ surface_energy: energy }) =>
        energy == null ? null : formatNumber(energy * J_PER_M2),
    },
    {
      title: "Wulff area fraction",
      getCell: ({ wulff_share: fraction }) => (fraction == null ? null : formatPercent(fraction)),
    },
    { title: "log₁₀ TOF (s⁻¹)", getCell: createDiagramLink },
  ];
  return createCard(
    createHtml("h3", {}, "Facets"),
    createHtml("div", { class: "scroll tall" }, createTable(columns, facets)),
  );
}

/** Return the normal of a projected polygon. The sign compensates for the downward y axis. */
function computePolygonNormal(points) {
  const normal = [0, 0, 0];
  points.forEach((a, index) => {
    const b = points[(index + 1) % points.length];
    for (const k of [0, 1, 2]) {
      normal[k] -= a[(k + 1) % 3] * b[(k + 2) % 3] - a[(k + 2) % 3] * b[(k + 1) % 3];
    }
  });
  return normal;
}

/** Draw a shaded face of the Wulff shape, or nothing if it faces away from the viewer. */
function drawWulffFace(facet, points, color) {
  const normal = computePolygonNormal(points);
  const isFrontFacing = normal[2] > 0;
  if (!isFrontFacing) {
    return null;
  }
  const coordinates = points.map(([x, y]) => `${x},${y}`).join(" ");
  const drawPolygon = (style) =>
    createSvg("polygon", { points: coordinates, ...style }, createSvg("title", {}, facet));
  const shading = 0.35 * (1 - normal[2] / Math.hypot(...normal));
  return [
    drawPolygon({ fill: color }),
    drawPolygon({ "fill-opacity": shading, stroke: "white", "stroke-linejoin": "round" }),
  ];
}

function createWulffCard({ label, wulff, facets }) {
  if (!facets?.some((facet) => facet.surface_energy != null)) {
    return null;
  }
  const heading = createHtml("h3", {}, "Equilibrium (Wulff) shape");
  if (!wulff) {
    return createCard(
      heading,
      createNote("The computed facets and surface energies do not determine a shape."),
    );
  }
  const areaFractions = wulff.areaFractions.toSorted((a, b) => b[1] - a[1]);
  // Terminations of one facet, such as (100)a and (100)b, are the same planes of the shape.
  const getPlane = (facet) => facet.replace(/\)[a-z]+$/, ")");
  const planes = [...new Set(areaFractions.map(([facet]) => getPlane(facet)))];
  const getColor = (facet) => data.palette[planes.indexOf(getPlane(facet))] ?? PALE_COLOR;
  const cornerDistances = wulff.faces.flatMap(([, corners]) =>
    corners.map((corner) => Math.hypot(...corner)),
  );
  const scene = createScene({
    title: `Wulff shape of ${label}`,
    drawContent: (project) =>
      wulff.faces.map(([facet, corners]) =>
        drawWulffFace(facet, corners.map(project), getColor(facet)),
      ),
    radius: 1.05 * getExtent(cornerDistances)[1],
    legend: areaFractions.map(([facet, fraction]) => ({
      color: getColor(facet),
      label: `${facet} ${formatPercent(fraction)}`,
    })),
  });
  return createCard(heading, scene);
}

/** Return the legend entry of a species, which need not have an AED. Repeated colors are rings. */
function getSpeciesLegendEntry(index) {
  const color = data.palette[index % data.palette.length];
  const label = data.speciesLabels[index];
  return getLegendEntry({ color, label, is_hollow: index >= data.palette.length });
}

/** Draw a parity plot of `samples`, each [species index, DFT energy, model energy]. */
function drawParityChart(title, samples) {
  const [minEnergy, maxEnergy] = getExtent(samples.flatMap(([, ...energies]) => energies));
  const low = minEnergy - 0.2;
  const high = maxEnergy + 0.2;
  const xScale = createLinearScale(low, high, 60, 310);
  const yScale = createLinearScale(low, high, 258, 8);
  const points = samples.map(([index, dftEnergy, modelEnergy]) => {
    const { label, color, outline } = getSpeciesLegendEntry(index);
    const tooltip = `${label}: model ${formatNumber(modelEnergy)}, ${data.validationMethod} ${formatNumber(dftEnergy)} eV`;
    const attributes = {
      cx: xScale(dftEnergy),
      cy: yScale(modelEnergy),
      r: samples.length > 60 ? 2.5 : 4,
      fill: color,
      stroke: outline ?? "none",
      opacity: 0.8,
    };
    return createSvg("circle", attributes, createSvg("title", {}, tooltip));
  });
  return createChart(
    340,
    300,
    title,
    drawLine(xScale(low), yScale(low), xScale(high), yScale(high), { stroke: BORDER_COLOR }),
    drawXAxis(xScale, low, high, 258, computeTicks(low, high, 5)),
    drawYAxis(yScale, low, high, 60, 5),
    drawText(185, 290, `${data.validationMethod} (eV)`, "middle", { class: "muted" }),
    drawVerticalText(14, 133, "Model, uncorrected (eV)"),
    points,
  );
}

function createParityCard({ label, dftSamples, failedDftSamples }) {
  if (!dftSamples && !failedDftSamples) {
    return null;
  }
  const card = createCard(createHtml("h3", {}, `Model vs. ${data.validationMethod}`));
  if (dftSamples) {
    const chart = drawParityChart(`Model vs. ${data.validationMethod} on ${label}`, dftSamples);
    const indices = [...new Set(dftSamples.map(([index]) => index))].sort((a, b) => a - b);
    card.append(createFigure(chart, indices.map(getSpeciesLegendEntry)));
  }
  if (failedDftSamples) {
    const reasons = failedDftSamples.slice(0, 4).join("; ");
    card.append(createNote(`${formatCount(failedDftSamples.length, "check")} failed. ${reasons}`));
  }
  return card;
}

/** Functions that return a material's card, several cards, or null. */
const MATERIAL_CARDS = [
  createKineticsCard,
  createStabilityCard,
  createFacetCard,
  createWulffCard,
  createPhaseDiagramCards,
  createParityCard,
];

function createAedSection(material, overlay, parameters) {
  const configurationList = createConfigurationList(material, parameters);
  const hint = "Select a bar to see the configurations behind it.";
  return [
    createHtml("h3", {}, "AEDs ", createHtml("span", { class: "note on-screen" }, hint)),
    createAedFigure(material, overlay, configurationList),
    configurationList.node,
    createHtml("h3", { class: "apart" }, "Statistics"),
    createNote("Energies are in eV.", overlay && describeDistance(material, overlay)),
  ];
}

/** Render the material in `parameters`. The default overlay is its nearest reference. */
function renderMaterial(parameters) {
  const [material, alert] = resolveSubject(parameters, materialsByName);
  const requested = findByName(overlaysByName, parameters.overlay ?? material.nearest_reference);
  const overlay = material.aeds && requested !== material ? requested : null;
  const hasStatistics = material.statistics || material.statusCounts?.some(Boolean);
  getElement("material-name").textContent = material.label;
  getElement("material-select").value = material.name;
  getElement("overlay-select").value = overlay?.name ?? "";
  getElement("overlay-select").disabled = !material.aeds;
  getElement("material-body").replaceChildren(
    createHtml(
      "div",
      {},
      alert,
      createMaterialSummary(material),
      createCaveatList(material.name),
      material.configurations && createAedSection(material, overlay, parameters),
      hasStatistics && createStatisticsTable(material, overlay),
      createHtml(
        "div",
        { class: "cards" },
        MATERIAL_CARDS.map((createMaterialCard) => createMaterialCard(material)),
      ),
    ),
  );
  return "material" in parameters ? { overlay: overlay?.name ?? "" } : null;
}

if (data.materials.length) {
  const materialSelect = getElement("material-select");
  const overlaySelect = getElement("overlay-select");
  overlaySelect.add(new Option("none", ""));
  populateSelect(materialSelect, data.materials);
  populateSelect(overlaySelect, [...overlaysByName.values()]);
  materialSelect.addEventListener("change", () => openSubject(materialSelect.value));
  overlaySelect.addEventListener("change", () =>
    updateFragment({ material: materialSelect.value, overlay: overlaySelect.value, at: null }),
  );
  registerView(["material", "overlay", "structure"], renderMaterial);
}
