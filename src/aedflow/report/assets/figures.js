/** @file Wrap a chart and its legend in a figure that can be downloaded as SVG or PNG. */

const LEGEND_LINE_HEIGHT = 17; // px
const printCallbacks = new Map(); // functions that redraw a chart, by the chart's id
let isPrinting = false;

/** Return the width of a full-width chart, reduced for printing so that text stays legible. */
function getChartWidth() {
  return isPrinting ? 900 : 1300;
}

function setPrintMode(isEnabled) {
  isPrinting = isEnabled;
  for (const redraw of printCallbacks.values()) {
    redraw();
  }
}

addEventListener("beforeprint", () => setPrintMode(true));
addEventListener("afterprint", () => setPrintMode(false));

/** Download `content`, a Blob or a string, under a sanitized file name. */
function downloadFile(name, suffix, content) {
  const url = URL.createObjectURL(content instanceof Blob ? content : new Blob([content]));
  const safeName = name
    .normalize("NFKC")
    .replaceAll("−", "-")
    .replace(/[^\p{L}\p{N}()+.,-]+/gu, "_")
    .replace(/^[_.-]+|_+$/g, "")
    .slice(0, 120);
  createHtml("a", { href: url, download: `${safeName}.${suffix}` }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

function drawLegendSymbol(x, y, { color, shape, outline = TEXT_COLOR }) {
  if (shape === "ring") {
    return createSvg("circle", {
      cx: x + 5,
      cy: y,
      r: 4.5,
      fill: color,
      stroke: outline,
      "stroke-width": 1.5,
    });
  }
  if (shape === "line") {
    return drawRect(x, y - 1, 11, 2, { fill: color });
  }
  return drawRect(x, y - 5, 11, 10, { fill: color });
}

/** Serialize `chart`, with `title` above it and `legend` below it, as a standalone SVG file. */
function serializeSvg(chart, title, legend) {
  const { width, height } = chart.viewBox.baseVal;
  const copy = chart.cloneNode(true);
  for (const node of copy.querySelectorAll(".hit")) {
    node.remove();
  }
  for (const link of copy.querySelectorAll("a")) {
    link.replaceWith(...link.childNodes);
  }
  const context = createHtml("canvas").getContext("2d");
  const nodes = [];
  let x = 0;
  let y = 12;

  /** Append `entries` from left to right, wrapping at the chart's width. */
  function appendEntries(entries, attributes, font) {
    context.font = `${font} system-ui, sans-serif`;
    for (const entry of entries) {
      const indent = entry.color ? 16 : 0;
      const entryWidth = indent + context.measureText(entry.label).width + (entry.color ? 14 : 4);
      if (x > 0 && x + entryWidth > width) {
        x = 0;
        y += LEGEND_LINE_HEIGHT;
      }
      if (entry.color) {
        nodes.push(drawLegendSymbol(x, y, entry));
      }
      nodes.push(drawText(x + indent, y, entry.label, "start", attributes));
      x += entryWidth;
    }
  }

  const splitSentence = (sentence) => sentence.split(" ").map((label) => ({ label }));
  appendEntries(splitSentence(title), { class: "strong" }, "600 12px");
  const transform = `translate(0 ${y + LEGEND_LINE_HEIGHT})`;
  nodes.push(createSvg("g", { transform }, [...copy.childNodes]));
  x = 0;
  y += height + 2 * LEGEND_LINE_HEIGHT;
  const legendEntries = legend.flatMap((entry) => (entry.color ? entry : splitSentence(entry)));
  appendEntries(legendEntries, { class: "muted" }, "11px");
  const size = { width: width + 20, height: y + LEGEND_LINE_HEIGHT };
  const root = createSvg(
    "svg",
    { ...size, viewBox: `-10 0 ${size.width} ${size.height}` },
    createSvg("title", {}, title),
    createSvg("style", {}, getElement("figure-style").textContent),
    drawRect(-10, 0, size.width, size.height, { fill: "white" }),
    nodes,
  );
  return new XMLSerializer().serializeToString(root).toWellFormed();
}

/** Rasterize an SVG document to a PNG Blob. */
async function convertToPng(svgSource) {
  const image = createHtml("img", { src: `data:image/svg+xml,${encodeURIComponent(svgSource)}` });
  await image.decode();
  const zoom = Math.min(4, 8000 / Math.max(image.width, image.height));
  const canvas = createHtml("canvas", { width: zoom * image.width, height: zoom * image.height });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return new Promise((resolve) => canvas.toBlob(resolve));
}

function createDownloadButton(label, onClick) {
  return createButton(label, onClick, { class: "download" });
}

/**
 * Wrap `chart` in a figure with download buttons. The chart's title is the file name.
 * @param legend Sentences, or `{color, label}` entries with an optional `shape` ("line", "ring")
 *   and a ring's `outline` color.
 * @param actions Additional buttons.
 */
function createFigure(chart, legend = [], actions = []) {
  const entries = legend.flat().filter(Boolean);
  const figure = createHtml("figure", {}, createHtml("div", { class: "scroll" }, chart));
  const title = chart.getAttribute("aria-label");
  const getSvgSource = () => serializeSvg(figure.querySelector("svg"), title, entries);
  const legendItems = entries.map((entry) =>
    entry.color
      ? createSwatch(entry.color, entry.label, entry.shape, entry.outline)
      : createHtml("span", {}, entry),
  );
  const buttons = createHtml(
    "span",
    { class: "actions" },
    actions,
    createDownloadButton("SVG", () => downloadFile(title, "svg", getSvgSource())),
    createDownloadButton("PNG", async () =>
      downloadFile(title, "png", await convertToPng(getSvgSource())),
    ),
  );
  figure.append(createHtml("figcaption", {}, legendItems, buttons));
  return figure;
}
