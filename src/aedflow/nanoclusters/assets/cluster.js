/** @file Render one cluster with its sites colored by ΔG, and the strip plots of the ranking. */

const clustersByName = new Map(data.clusters.map((cluster) => [cluster.name, cluster]));
// Atoms are gray, because color encodes the ΔG of the sites.
const ATOM_COLORS = [
  [222, 224, 228],
  [128, 134, 144],
  [205, 192, 165],
  [84, 88, 96],
  [176, 180, 187],
];
const SELECTED_COLOR = [255, 221, 0];
const OUTER_THRESHOLD = data.window + 0.3; // eV
const ENERGY_CATEGORIES = [
  {
    matches: (energy) => energy < -OUTER_THRESHOLD,
    rgb: [176, 66, 0],
    label: `below ${formatNumber(-OUTER_THRESHOLD)} eV: far too strong`,
  },
  {
    matches: (energy) => energy < -data.window,
    rgb: [240, 160, 90],
    label: `${formatNumber(-OUTER_THRESHOLD)} to ${formatNumber(-data.window)}: too strong`,
  },
  {
    matches: (energy) => energy <= data.window,
    rgb: [0, 178, 122],
    label: `within ±${formatNumber(data.window)}: in the window`,
    isInWindow: true,
  },
  {
    matches: (energy) => energy <= OUTER_THRESHOLD,
    rgb: [120, 190, 235],
    label: `${formatNumber(data.window)} to ${formatNumber(OUTER_THRESHOLD)}: too weak`,
  },
  {
    matches: () => true,
    rgb: [20, 84, 160],
    label: `above ${formatNumber(OUTER_THRESHOLD)}: far too weak`,
  },
];

function getEnergyCategory(site) {
  return ENERGY_CATEGORIES.find(({ matches }) => matches(site.free_energy));
}

function getSiteColor(site) {
  return `rgb(${getEnergyCategory(site).rgb})`;
}

/** Return `sites` in ascending order of |ΔG|. */
function sortSites(sites) {
  return sites.toSorted((a, b) => Math.abs(a.free_energy) - Math.abs(b.free_energy));
}

/** Draw a mark for each distinct site on a ΔG axis, clamped to ±1 eV. */
function drawStripPlot({ name, distinct: sites }) {
  const linearScale = createLinearScale(-1, 1, 2, 198);
  const xScale = (energy) => linearScale(Math.max(-1, Math.min(1, energy)));
  const windowLeft = xScale(-data.window);
  const marks = sites.map((site) => {
    const x = xScale(site.free_energy);
    return drawLine(x, 3, x, 17, { stroke: getSiteColor(site), "stroke-width": 1.5 });
  });
  return createChart(
    200,
    20,
    `ΔG of the sites of ${name}`,
    drawLine(2, 10, 198, 10, { stroke: BORDER_COLOR }),
    drawRect(windowLeft, 0, xScale(data.window) - windowLeft, 20, { fill: "#dcf2ea" }),
    marks,
  );
}

/** Return a ball for each symmetry-equivalent position of `site`. */
function buildSiteBalls(site, isSelected) {
  const { rgb, isInWindow } = getEnergyCategory(site);
  const tooltip = `ΔG ${formatNumber(site.free_energy)} eV, ${describeSite(site)}`;
  const size = isInWindow ? 0.34 : 0.25;
  return site.copies.map((position) => ({
    position,
    rgb: isSelected ? SELECTED_COLOR : rgb,
    isHighlighted: isInWindow || isSelected,
    size: isSelected ? 0.5 : size,
    tooltip,
  }));
}

/** Draw the cluster with its sites. A `selectedSite` is marked, and faces the viewer. */
function createClusterFigure({ name, structure, distinct: sites }, selectedSite) {
  const atoms = decodeAtoms(structure, ATOM_COLORS);
  const atomBalls = atoms.map((atom) => ({
    ...atom,
    size: 0.72 * atom.radius,
    tooltip: atom.symbol,
  }));
  const legend = buildElementLegend(atoms);
  const actions = [
    createDownloadButton("Cluster (extxyz)", () =>
      downloadFile(name, "extxyz", formatExtendedXyz(atoms, { cluster: name })),
    ),
  ];
  if (sites.length) {
    const site = selectedSite ?? sortSites(sites)[0];
    const hydrogen = { ...data.elements[1], position: site.copies[0] };
    const info = { cluster: name, adsorption_free_energy: site.free_energy };
    legend.push(
      "Small balls are sites, by ΔG:",
      ...ENERGY_CATEGORIES.map(({ rgb, label }) => ({ color: `rgb(${rgb})`, label })),
    );
    if (selectedSite) {
      legend.push({ color: `rgb(${SELECTED_COLOR})`, label: "selected" });
    }
    actions.push(
      createDownloadButton(`With H on ${selectedSite ? "the selected" : "its best"} site`, () =>
        downloadFile(`${name} with H`, "extxyz", formatExtendedXyz([...atoms, hydrogen], info)),
      ),
    );
  }
  return createBallAndStickScene({
    title: `${name} and its sites`,
    balls: [...atomBalls, ...sites.flatMap((site) => buildSiteBalls(site, site === selectedSite))],
    sticks: buildBondSticks(atomBalls, { stroke: "#aab6c1", width: 0.16 }),
    elevation: 1,
    focus: selectedSite?.copies[0],
    legend,
    actions,
  });
}

/** Create the table of sites. Selecting a row marks its site in `structurePanel`. */
function createSiteTable(cluster, structurePanel) {
  const sites = cluster.distinct;

  function createEnergyButton(site) {
    const selectSite = ({ target }) => {
      const rows = [...target.closest("tbody").rows];
      markCurrentRow(rows, rows, target.closest("tr"));
      structurePanel.replaceChildren(createClusterFigure(cluster, site));
    };
    return createButton(formatNumber(site.free_energy, 3), selectSite, { class: "plain" });
  }

  const title = `${formatCount(sites.length, "distinct site")}, the nearest to ΔG = 0 first`;
  const columns = [
    { title: "ΔG (eV)", getCell: createEnergyButton },
    {
      title: "Site",
      getCell: (site) => createSwatch(getSiteColor(site), describeSite(site)),
      isText: true,
    },
    { title: "Multiplicity", getCell: ({ copies }) => `${copies.length}` },
  ];
  return createHtml(
    "div",
    { id: "sites" },
    createHtml("h3", {}, title),
    createPaginatedTable(columns, sortSites(sites)),
  );
}

function createClusterSummary(cluster) {
  const facts = [];
  if (cluster.rank) {
    const siteCount = formatCount(cluster.sites, "site");
    facts.push(
      `Rank ${formatRank(cluster.rank, cluster.rank_low, cluster.rank_high)}`,
      `${cluster.near_zero} of ${siteCount} in the window (${formatPercent(cluster.share)})`,
    );
  }
  if (cluster.lost) {
    facts.push(`${formatCount(cluster.lost, "relaxation")} of H gave no site`);
  }
  return createFactList(...facts);
}

function renderCluster(parameters) {
  const [cluster, alert] = resolveSubject(parameters, clustersByName);
  const sites = cluster.distinct;
  const introduction = createHtml(
    "p",
    { class: "intro" },
    cluster.formula && `${cluster.formula}, `,
    cluster.changed_shape && "built as ",
    `${cluster.description}.`,
  );
  const body = createHtml(
    "div",
    {},
    alert,
    introduction,
    createClusterSummary(cluster),
    createCaveatList(cluster.name),
  );
  if (cluster.structure) {
    const structurePanel = createHtml("div", { id: "structure" }, createClusterFigure(cluster));
    body.append(
      createHtml(
        "div",
        { class: "halves" },
        structurePanel,
        sites.length > 0 && createSiteTable(cluster, structurePanel),
      ),
    );
  }
  getElement("cluster-name").textContent = cluster.name;
  getElement("clusters").value = cluster.name;
  getElement("cluster-body").replaceChildren(body);
}

registerView(["cluster"], renderCluster);
populateSelect(getElement("clusters"), data.clusters);
getElement("clusters").addEventListener("change", (event) => openSubject(event.target.value));
document
  .querySelectorAll("td.strip")
  .forEach((cell, row) => cell.append(drawStripPlot(data.clusters[row])));
