/** @file Draw the scatter plots that views/scatter.py describes. Each point is a link. */

const REQUIRED_LABEL_COUNT = 5; // the first labels, which may cover several points
const MAX_ZOOMED_LABELS = 20;
const MIN_DRAG_DISTANCE = 8; // px; a shorter drag is a click
let plotCount = 0;
// Candidate positions of a label relative to its point, in px, the closest first.
const LABEL_OFFSETS = [
  [11, -11],
  [11, 11],
  [26, -18],
  [26, 18],
  [55, -8],
  [55, 8],
  [55, -28],
  [55, 28],
  [30, 42],
  [30, 58],
  [85, -18],
  [85, 18],
  [85, 44],
];

function getPaddedExtent(values, minMargin = 0.05) {
  const [low, high] = getExtent(values);
  const margin = Math.max(0.08 * (high - low), minMargin);
  return [low - margin, high + margin];
}

/** Return the width of a chart in `container`, so that its text keeps about its nominal size. */
function getFittedChartWidth(container) {
  return Math.min(Math.max(container.clientWidth, 380), 620);
}

/** Return whether two label boxes `{left, right, y}` overlap. A point is a box of zero width. */
function hasOverlap(a, b) {
  return b.left < a.right + 4 && b.right > a.left - 4 && Math.abs(b.y - a.y) < 11;
}

function wrapInPointLink({ facet, material }, ...children) {
  const href = facet ? buildDiagramFragment(facet) : buildFragment({ material });
  return createSvg("a", { href, tabindex: -1 }, children);
}

/** Label `labeledPoints` where they cover the fewest `obstacles`, and never another label. */
function drawPointLabels(labeledPoints, obstacles, getPixelPosition, bounds) {
  const pointBoxes = obstacles.map(getPixelPosition).map(([x, y]) => ({ left: x, right: x, y }));
  const labelBoxes = [];
  const nodes = [];
  const isInBounds = ({ left, right, y }) =>
    left > bounds.left && right < bounds.right && y > bounds.top && y < bounds.bottom;
  const countCoveredPoints = (box) => pointBoxes.filter((point) => hasOverlap(box, point)).length;
  for (const point of labeledPoints) {
    const [x, y] = getPixelPosition(point);
    const labelWidth = 7 * point.label.length;
    const [best] = LABEL_OFFSETS.flatMap(([dx, dy]) => [
      { left: x + dx, right: x + dx + labelWidth, y: y + dy },
      { left: x - dx - labelWidth, right: x - dx, y: y + dy },
    ])
      .filter((box) => isInBounds(box) && !labelBoxes.some((other) => hasOverlap(box, other)))
      .map((box) => ({ ...box, coveredCount: countCoveredPoints(box) }))
      .sort((a, b) => a.coveredCount - b.coveredCount);
    if (!best || (labelBoxes.length >= REQUIRED_LABEL_COUNT && best.coveredCount > 1)) {
      continue;
    }
    labelBoxes.push(best);
    const isLeft = best.left < x;
    const anchorX = isLeft ? best.right : best.left;
    nodes.push(
      drawLine(x, y, anchorX + (isLeft ? 2 : -2), best.y, {
        stroke: MUTED_COLOR,
        "stroke-width": 0.7,
        "pointer-events": "none",
      }),
      wrapInPointLink(
        point,
        drawText(anchorX, best.y, point.label, isLeft ? "end" : "start", { class: "name" }),
      ),
    );
  }
  return nodes;
}

/** Return the legend entry of a `Series` or `Curve`. */
function getLegendEntry({ color, label, is_hollow: isHollow, points }) {
  if (isHollow) {
    return { color: "white", outline: color, label, shape: "ring" };
  }
  return { color, label, shape: points ? "line" : "box" };
}

/** Call `onSelect` with the corners, in chart coordinates, of a box dragged with the mouse. */
function enableBoxSelection(chart, onSelect) {
  const box = drawRect(0, 0, 0, 0, { class: "hit selected", "pointer-events": "none" });
  const getPosition = ({ clientX, clientY }) =>
    new DOMPoint(clientX, clientY).matrixTransform(chart.getScreenCTM().inverse());
  let origin = null;
  chart.addEventListener("dragstart", (event) => event.preventDefault());
  chart.addEventListener("pointerdown", (event) => {
    origin = event.pointerType === "mouse" ? getPosition(event) : null;
  });
  chart.addEventListener("pointermove", (event) => {
    if (!origin || !event.buttons) {
      return;
    }
    const { x, y } = getPosition(event);
    const [width, height] = [Math.abs(x - origin.x), Math.abs(y - origin.y)];
    if (Math.min(width, height) < MIN_DRAG_DISTANCE) {
      box.remove();
      return;
    }
    chart.setPointerCapture(event.pointerId);
    const corner = { x: Math.min(x, origin.x), y: Math.min(y, origin.y) };
    chart.append(populateElement(box, { ...corner, width, height }));
  });
  chart.addEventListener("pointerup", (event) => {
    if (box.isConnected) {
      onSelect([origin, getPosition(event)]);
    }
    origin = null;
  });
}

/** Return the [xRange, yRange] that contains `coordinates`. */
function computeRanges(coordinates, minMargin) {
  return [0, 1].map((axis) => {
    const values = coordinates.map((point) => point[axis]);
    return getPaddedExtent(values, minMargin);
  });
}

/** Draw `plot` within `zoom`, an [xRange, yRange] or null. A drag calls `onZoom` with another. */
function drawScatterChart(plot, width, height, zoom, onZoom) {
  const { curves, series } = plot;
  const left = 58;
  const baseline = height - 42;
  const curvePoints = curves.flatMap((curve) => curve.points);
  const [xRange, yRange] =
    zoom ??
    computeRanges([
      ...plot.points.map(({ x, y }) => [x, y]),
      ...plot.points.flatMap(({ x, interval }) => (interval ?? []).map((y) => [x, y])),
      ...curvePoints,
    ]);
  const isWithin = (value, [low, high]) => value >= low && value <= high;
  const points = plot.points.filter(({ x, y }) => isWithin(x, xRange) && isWithin(y, yRange));
  const xScale = createLinearScale(...xRange, left, width - 8);
  const yScale = createLinearScale(...yRange, baseline, 8);
  const getPixelPosition = ({ x, y }) => [xScale(x), yScale(y)];

  function drawCurve(curve) {
    return createSvg("polyline", {
      points: curve.points.map(([x, y]) => `${xScale(x)},${yScale(y)}`).join(" "),
      fill: "none",
      stroke: curve.color,
    });
  }

  function drawInterval({ x, interval }) {
    const attributes = { class: "error-bar", stroke: BORDER_COLOR, "stroke-width": 2 };
    const [low, high] = interval.map(yScale);
    return drawLine(xScale(x), low, xScale(x), high, attributes);
  }

  function drawPoint(point) {
    const [cx, cy] = getPixelPosition(point);
    const { color, is_hollow: isHollow } = series[point.series];
    const radius = (points.length > 300 ? 2.5 : 4.5) * point.size;
    const attributes = {
      class: "point",
      cx,
      cy,
      r: radius,
      fill: isHollow ? "white" : color,
      stroke: isHollow ? color : "white",
      "stroke-width": isHollow ? 1.4 : 0.5,
    };
    const ring = { cx, cy, r: radius + 2, fill: "none", stroke: TEXT_COLOR, "stroke-width": 1.2 };
    return wrapInPointLink(
      point,
      point.is_reference && createSvg("circle", ring),
      createSvg("circle", attributes, createSvg("title", {}, point.tooltip)),
    );
  }

  const labeledPoints = zoom
    ? points.slice(0, MAX_ZOOMED_LABELS)
    : plot.label_order.map((index) => points[index]);
  const obstacles = [...points, ...curvePoints.map(([x, y]) => ({ x, y }))];
  const bounds = { left, right: width, top: 6, bottom: baseline - 6 };
  const clipId = `plot-area-${plotCount++}`;
  const chart = createChart(
    width,
    height,
    plot.title,
    createSvg("clipPath", { id: clipId }, drawRect(left, 0, width - left, baseline)),
    drawXAxis(xScale, ...xRange, baseline, computeTicks(...xRange, width / 80)),
    drawYAxis(yScale, ...yRange, left, 8),
    drawText((left + width) / 2, height - 8, plot.x_label, "middle", { class: "muted" }),
    drawVerticalText(10, baseline / 2, plot.y_label),
    createSvg(
      "g",
      { "clip-path": `url(#${clipId})` },
      points.filter(({ interval }) => interval).map(drawInterval),
      curves.map(drawCurve),
    ),
    points.toReversed().map(drawPoint), // the first points are on top
    drawPointLabels(labeledPoints, obstacles, getPixelPosition, bounds),
  );
  const invertX = createLinearScale(left, width - 8, ...xRange);
  const invertY = createLinearScale(baseline, 8, ...yRange);
  enableBoxSelection(chart, (corners) =>
    onZoom([
      getExtent(corners.map(({ x }) => invertX(x))),
      getExtent(corners.map(({ y }) => invertY(y))),
    ]),
  );
  return populateElement(chart, { class: "zoomable" });
}

/** Create the figure of a `ScatterPlot`. */
function createScatterPlot(plot, width, height = 380) {
  const { points, curves, series, leader_count: leaderCount } = plot;
  if (!points.length) {
    return createNote(plot.notes.join(" "));
  }
  const leaders = points.slice(0, leaderCount).map(({ x, y }) => [x, y]);
  const zoomToLeaders = () => setZoom(computeRanges(leaders, 0.005));
  const resetButton = createButton("Reset zoom", () => setZoom(null), { class: "plain" });
  resetButton.hidden = true;

  function setZoom(zoom) {
    figure.querySelector("svg").replaceWith(drawScatterChart(plot, width, height, zoom, setZoom));
    resetButton.hidden = !zoom;
  }

  const usedSeries = series.filter((_, index) => points.some((point) => point.series === index));
  const legend = [
    [...usedSeries, ...curves].filter(({ label }) => label).map(getLegendEntry),
    points.some((point) => point.is_reference) && {
      color: "white",
      label: "reference",
      shape: "ring",
    },
    plot.notes,
  ];
  const figure = createFigure(drawScatterChart(plot, width, height, null, setZoom), legend, [
    resetButton,
    leaderCount > 0 && createButton("Zoom to the leaders", zoomToLeaders, { class: "plain" }),
  ]);
  return figure;
}

for (const plot of data.scatterPlots) {
  const container = getElement(plot.name);
  container.append(createScatterPlot(plot, getFittedChartWidth(container)));
}
getElement("scaling")?.append(
  ...data.scalingPlots.map((plot) =>
    createCard(createHtml("h3", {}, plot.title), createScatterPlot(plot, 390, 280)),
  ),
);
