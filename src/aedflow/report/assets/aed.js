/** @file Draw the AEDs of one material. */

const BIN_EDGE_DIGITS = Math.max(
  2,
  Math.min(5, (`${data.binWidth / 2}`.split(".")[1] ?? "").length),
);
// Coordinates in the chart, in px.
const AED_LEFT = 110;
const AED_TOP = 26;
const AED_BASELINE = 200;
const FACET_ROWS_TOP = AED_BASELINE + 58;
const FACET_ROW_HEIGHT = 17;
const MIN_PANEL_WIDTH = 150;

/** Return the lower edge of `bin`, in eV. */
function getLowerEdge(bin) {
  return (bin - 0.5) * data.binWidth;
}

/** Format the energy range of the bins `from` to `to`, inclusive. Either may be infinite. */
function formatBinRange({ from, to }) {
  const low = formatNumber(getLowerEdge(from), BIN_EDGE_DIGITS);
  const high = formatNumber(getLowerEdge(to + 1), BIN_EDGE_DIGITS);
  if (from === -Infinity) {
    return to === Infinity ? "all energies" : `below ${high} eV`;
  }
  return to === Infinity ? `above ${low} eV` : `${low} to ${high} eV`;
}

/** Decode a histogram, its first bin followed by the heights, to a list of `{bin, probability}`. */
function decodeHistogram(histogram) {
  if (!histogram) {
    return [];
  }
  const [firstBin, ...heights] = histogram;
  return heights.map((height, index) => ({
    bin: firstBin + index,
    probability: height * data.probabilityUnit,
  }));
}

function selectOccupiedBins(bins) {
  return bins.filter(({ probability }) => probability > 0);
}

function selectBinRange(bins, from, to) {
  return bins.filter(({ bin }) => bin >= from && bin <= to);
}

function sumProbabilities(bins) {
  return bins.reduce((sum, { probability }) => sum + probability, 0);
}

function getBarId({ adsorbate, facet, from, to }) {
  return JSON.stringify([adsorbate, facet, from, to]);
}

/** Return the SVG path data of a histogram's outline. */
function buildOutlinePath(bins, xScale, yScale) {
  if (!bins.length) {
    return "";
  }
  const steps = bins.map(
    ({ bin, probability }) => `V${yScale(probability)}H${xScale(getLowerEdge(bin + 1))}`,
  );
  return `M${xScale(getLowerEdge(bins[0].bin))} ${yScale(0)}${steps.join("")}V${yScale(0)}`;
}

/** Return the first and last bin to draw. Outliers are omitted unless they are half of an AED. */
function computeVisibleRange(inlierRange, aeds, additionalBins) {
  const [from, to] = inlierRange.map((energy) => Math.round(energy / data.binWidth));
  const aedBins = aeds.flatMap((bins) => {
    const inliers = selectBinRange(bins, from, to);
    return sumProbabilities(inliers) > 0.5 ? inliers : bins;
  });
  const visibleBins = selectOccupiedBins([...aedBins, ...selectBinRange(additionalBins, from, to)]);
  return getExtent(visibleBins.map(({ bin }) => bin));
}

/** Shade the part of an energy window that overlaps the axis range from `low` to `high`. */
function drawEnergyWindow([windowLow, windowHigh], low, high, xScale) {
  if (windowLow >= high || windowHigh <= low) {
    return null;
  }
  const left = xScale(Math.max(low, windowLow));
  const right = xScale(Math.min(high, windowHigh));
  return [
    drawRect(left, 22, right - left, AED_BASELINE - 22, { fill: "#eef2f5" }),
    drawText((left + right) / 2, 31, "window", "middle", { class: "muted" }),
  ];
}

/** Draw one adsorbate's AED as bars, the overlay's as a line, and a row for each facet. */
function drawAedPanel({ material, overlay, adsorbate, left, right, yScale, onSelect }) {
  const { label, color, window: energyWindow, inlierRange } = data.adsorbates[adsorbate];
  const center = (left + right) / 2;
  const facets = material.facets ?? [];
  const materialBins = decodeHistogram(material.aeds[adsorbate]);
  const overlayBins = decodeHistogram(overlay?.aeds[adsorbate]);
  const bandEdges = material.bands?.[adsorbate]?.map(decodeHistogram) ?? [];
  const facetBins = facets.map((facet) => decodeHistogram(facet.aeds[adsorbate]));
  const headings = [drawText(center, 10, label, "middle", { class: "strong" })];
  if (!materialBins.length) {
    headings.push(
      drawText(center, AED_BASELINE - 20, "nothing kept", "middle", { class: "muted" }),
    );
    if (!overlayBins.length) {
      return headings;
    }
  }
  const [firstBin, lastBin] = computeVisibleRange(
    inlierRange,
    [materialBins, overlayBins],
    facetBins.flat(),
  );
  const low = getLowerEdge(firstBin - 2);
  const high = getLowerEdge(lastBin + 3);
  const xScale = createLinearScale(low, high, left, right);
  const selectVisible = (bins) => selectOccupiedBins(selectBinRange(bins, firstBin, lastBin));
  const buildOutline = (bins) =>
    buildOutlinePath(selectBinRange(bins, firstBin, lastBin), xScale, yScale);

  function drawBin(bin, top, height, attributes) {
    const width = xScale(data.binWidth) - xScale(0);
    return drawRect(xScale(getLowerEdge(bin)), top, width, height, attributes);
  }

  function drawBar(bin, top, height, opacity) {
    return drawBin(bin, top, height, { fill: color, opacity, "shape-rendering": "crispEdges" });
  }

  function buildErrorBarPath({ bin }) {
    const [bottom, top] = bandEdges.map((bins) =>
      yScale(sumProbabilities(selectBinRange(bins, bin, bin))),
    );
    const x = xScale(bin * data.binWidth);
    return `M${x} ${bottom}V${top}M${x - 2} ${bottom}h4M${x - 2} ${top}h4`;
  }

  function makeSelectable(node, range, tooltip) {
    const selection = { adsorbate, ...range };
    node.append(createSvg("title", {}, `${formatBinRange(range)}: ${tooltip}`));
    node.addEventListener("click", () => onSelect(selection));
    return populateElement(node, { class: "hit", "data-bar": getBarId(selection) });
  }

  function drawClickTarget({ bin, probability }) {
    let tooltip = formatPercent(probability);
    if (overlayBins.length) {
      const overlayProbability = sumProbabilities(selectBinRange(overlayBins, bin, bin));
      tooltip += `; ${formatPercent(overlayProbability)} on ${overlay.label}`;
    }
    const node = drawBin(bin, AED_TOP, AED_BASELINE - AED_TOP);
    return makeSelectable(node, { from: bin, to: bin }, tooltip);
  }

  function drawOverflowMarker(from, to) {
    const probability = sumProbabilities(selectBinRange(materialBins, from, to));
    if (!probability) {
      return null;
    }
    const percentage = formatPercent(probability);
    const isLeft = from === -Infinity;
    const marker = isLeft
      ? drawText(left, AED_TOP + 20, `← ${percentage}`, "start", { class: "muted" })
      : drawText(right, AED_TOP + 20, `${percentage} →`, "end", { class: "muted" });
    const target = drawRect(isLeft ? left : right - 50, AED_TOP + 11, 50, 18);
    return [marker, makeSelectable(target, { from, to }, percentage)];
  }

  function drawFacetRow(bins, row) {
    const top = FACET_ROWS_TOP + row * FACET_ROW_HEIGHT;
    const height = FACET_ROW_HEIGHT - 2;
    const cells = selectVisible(bins).map(({ bin, probability }) => [
      drawBar(bin, top, height, 0.1 + 0.9 * probability ** 0.7),
      makeSelectable(
        drawBin(bin, top, height),
        { from: bin, to: bin, facet: facets[row].facet },
        `${formatPercent(probability)} of this facet`,
      ),
    ]);
    return [drawRect(left, top, right - left, height, { fill: "#f6f8fa" }), cells];
  }

  return [
    headings,
    energyWindow && drawEnergyWindow(energyWindow, low, high, xScale),
    selectVisible(materialBins).map(({ bin, probability }) =>
      drawBar(bin, yScale(probability), AED_BASELINE - yScale(probability), 0.72),
    ),
    bandEdges.length > 0 &&
      createSvg("path", {
        class: "error-bars",
        d: selectVisible(materialBins).map(buildErrorBarPath).join(""),
        stroke: MUTED_COLOR,
      }),
    overlayBins.length > 0 &&
      createSvg("path", {
        class: "overlay",
        d: buildOutline(overlayBins),
        fill: "none",
        stroke: TEXT_COLOR,
        "stroke-width": 1.6,
      }),
    drawXAxis(
      xScale,
      low,
      high,
      AED_BASELINE,
      computeTicks(low, high, Math.max(2, (right - left) / 50)),
    ),
    drawText(center, AED_BASELINE + 32, "Adsorption energy (eV)", "middle", { class: "muted" }),
    selectVisible(materialBins).map(drawClickTarget),
    drawOverflowMarker(-Infinity, firstBin - 1),
    drawOverflowMarker(lastBin + 1, Infinity),
    facetBins.map(drawFacetRow),
  ];
}

function drawFacetLabel({ facet }, row) {
  const label = facet.length > 13 ? `${facet.slice(0, 12)}…` : facet;
  const y = FACET_ROWS_TOP + (row + 0.5) * FACET_ROW_HEIGHT;
  return drawText(AED_LEFT - 12, y, label || "not given", "end");
}

/**
 * Draw a panel per adsorbate, in as many rows as the width requires.
 * Clicking a bar calls `onSelect({adsorbate, facet, from, to})`.
 */
function drawAedChart(material, overlay, onSelect) {
  const facets = material.facets ?? [];
  const availableWidth = Math.max(getElement("material-body").clientWidth, 320);
  const width = isPrinting ? getChartWidth() : Math.min(getChartWidth(), availableWidth);
  const adsorbates = [...data.adsorbates.keys()];
  const rowCount = Math.ceil(adsorbates.length / Math.floor((width - AED_LEFT) / MIN_PANEL_WIDTH));
  const columnCount = Math.ceil(adsorbates.length / rowCount);
  const rowHeight = facets.length
    ? FACET_ROWS_TOP + facets.length * FACET_ROW_HEIGHT + 14
    : AED_BASELINE + 48;
  const histograms = [
    ...material.aeds,
    ...(overlay?.aeds ?? []),
    ...(material.bands?.flat() ?? []),
  ];
  const probabilities = histograms.flatMap(decodeHistogram).map(({ probability }) => probability);
  const yMax = 1.05 * getExtent(probabilities)[1];
  const yScale = createLinearScale(0, yMax, AED_BASELINE, AED_TOP);
  const percentScale = createLinearScale(0, 100 * yMax, AED_BASELINE, AED_TOP);
  const panelEdges = computePanelEdges(columnCount, AED_LEFT, width - 12, 22);
  const rows = Array.from({ length: rowCount }, (_, row) =>
    createSvg(
      "g",
      { transform: `translate(0 ${row * rowHeight})` },
      drawYAxis(percentScale, 0, 100 * yMax, AED_LEFT - 8, 5),
      drawVerticalText(AED_LEFT - 52, (AED_BASELINE + AED_TOP) / 2, "Fraction of the AED (%)"),
      facets.length > 0 &&
        drawText(AED_LEFT - 12, FACET_ROWS_TOP - 12, "By facet", "end", { class: "strong" }),
      facets.map(drawFacetLabel),
      adsorbates.slice(row * columnCount, (row + 1) * columnCount).map((adsorbate, column) => {
        const [left, right] = panelEdges[column];
        return drawAedPanel({ material, overlay, adsorbate, left, right, yScale, onSelect });
      }),
    ),
  );
  return createChart(width, rowCount * rowHeight, `AEDs of ${material.label}`, rows);
}

/** Create the AED figure. Clicking a bar shows its configurations in `configurationList`. */
function createAedFigure(material, overlay, configurationList) {
  const drawChart = () =>
    drawAedChart(material, overlay, (selection) =>
      configurationList.showSelection(selection, { focus: true }),
    );
  const figure = createFigure(drawChart(), [
    `Bars: ${material.label}.`,
    overlay && { color: TEXT_COLOR, label: overlay.label, shape: "line" },
    material.bands && "Error bars: 1σ of a bar's height, from the energies' uncertainty.",
    material.facetCount > material.facets?.length &&
      `The first ${material.facets.length} of ${material.facetCount} facets; aed_facets.csv has them all.`,
  ]);
  printCallbacks.set("aeds", () => figure.querySelector("svg").replaceWith(drawChart()));
  return populateElement(figure, { id: "aeds" });
}
