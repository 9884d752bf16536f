/** @file The page data, and DOM and formatting helpers. Strings become text nodes, never markup. */

const data = JSON.parse(document.getElementById("data").textContent);
const { TEXT_COLOR, MUTED_COLOR, PALE_COLOR, BORDER_COLOR } = data.themeColors;
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const collator = new Intl.Collator("en", { numeric: true });

function getElement(id) {
  return document.getElementById(id);
}

/** Set `attributes` on `node` and append `children`, flattening arrays and skipping falsy values. */
function populateElement(node, attributes, children = []) {
  for (const [name, value] of Object.entries(attributes)) {
    node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child) {
      node.append(child);
    }
  }
  return node;
}

function createHtml(tagName, attributes = {}, ...children) {
  return populateElement(document.createElement(tagName), attributes, children);
}

function createSvg(tagName, attributes = {}, ...children) {
  return populateElement(document.createElementNS(SVG_NAMESPACE, tagName), attributes, children);
}

/** Create the root of an SVG chart, with `title` as its accessible name. */
function createChart(width, height, title, ...children) {
  const attributes = { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title };
  return createSvg("svg", attributes, children);
}

function drawLine(x1, y1, x2, y2, attributes = {}) {
  return createSvg("line", { x1, y1, x2, y2, ...attributes });
}

function drawRect(x, y, width, height, attributes = {}) {
  return createSvg("rect", { x, y, width, height, ...attributes });
}

function drawText(x, y, content, anchor = "start", attributes = {}) {
  return createSvg("text", { x, y, dy: "0.35em", "text-anchor": anchor, ...attributes }, content);
}

function drawVerticalText(x, y, content) {
  const transform = `translate(${x} ${y}) rotate(-90)`;
  return drawText(0, 0, content, "middle", { class: "muted", transform });
}

function createSwatch(color, label, shape = "box", outline = TEXT_COLOR) {
  const style = `background:${color};border-color:${outline}`;
  const symbol = createHtml("span", { class: `key ${shape}`, style });
  return createHtml("span", {}, symbol, label);
}

function createCard(...children) {
  return createHtml("div", { class: "card" }, children);
}

function createFactList(...facts) {
  const spans = facts.filter(Boolean).map((fact) => createHtml("span", {}, fact));
  return createHtml("p", { class: "facts" }, spans);
}

function createNote(...children) {
  return createHtml("p", { class: "note" }, children);
}

function createTag(className, label) {
  return createHtml("span", { class: `tag ${className}` }, label);
}

/** Create a definition list from [term, value] pairs, omitting pairs with an empty value. */
function createDefinitionList(...pairs) {
  const items = pairs
    .filter(([, value]) => value)
    .map(([term, value]) => [createHtml("dt", {}, term), createHtml("dd", {}, value)]);
  return createHtml("dl", { class: "pairs" }, items);
}

function createButton(label, onClick, attributes = {}) {
  const button = createHtml("button", { type: "button", ...attributes }, label);
  button.addEventListener("click", onClick);
  return button;
}

/** Convert `text` to lowercase, and its subscripts to digits. */
function normalizeText(text) {
  return text.normalize("NFKC").toLowerCase();
}

/** Add an option for each `{name, label}` item to `select`, sorted by label. */
function populateSelect(select, items) {
  const entries = items.map((item) => [normalizeText(item.label), item]);
  entries.sort(([a], [b]) => collator.compare(a, b));
  for (const [, { name, label }] of entries) {
    select.add(new Option(label, name));
  }
}

/** List the caveats of one material or cluster, or return null if it has none. */
function createCaveatList(subjectName) {
  const items = [];
  for (const caveat of data.caveats) {
    for (const [name, remark] of caveat.materials) {
      if (name !== subjectName) {
        continue;
      }
      const title = createHtml("b", {}, caveat.subject_title || caveat.title);
      const explanation = caveat.text && createHtml("p", {}, caveat.text);
      items.push(
        createHtml("li", { class: caveat.level }, title, remark && `: ${remark}`, explanation),
      );
    }
  }
  return items.length ? createHtml("ul", { class: "caveats" }, items) : null;
}

function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function formatRank(rank, low, high) {
  return low === high ? `${rank}` : `${rank} (90% interval ${low}–${high})`;
}

/** Format `value` with a Unicode minus sign, or return "" if it is missing. */
function formatNumber(value, digits = 2) {
  if (value == null) {
    return "";
  }
  const rounded = Number(value.toFixed(digits)); // so that -0.001 is not shown as −0.00
  return rounded.toFixed(digits).replace("-", "−");
}

function formatPercent(fraction) {
  if (fraction > 0 && fraction < 0.005) {
    return "<1%";
  }
  if (fraction >= 0.995 && fraction < 1 - 1e-9) {
    return ">99%";
  }
  return `${Math.round(fraction * 100)}%`;
}

/** Return a function that maps the domain [low, high] linearly onto the range [start, end]. */
function createLinearScale(low, high, start, end) {
  return (value) => start + ((value - low) / (high - low)) * (end - start);
}

/** Return the [minimum, maximum] of `values`. */
function getExtent(values) {
  return values.reduce(
    ([low, high], value) => [Math.min(low, value), Math.max(high, value)],
    [Infinity, -Infinity],
  );
}

/** Return up to about `count` round values between `low` and `high`, as [value, label] pairs. */
function computeTicks(low, high, count) {
  const minStep = (high - low) / count;
  const magnitude = 10 ** Math.floor(Math.log10(minStep));
  const step = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= minStep);
  const digits = Math.max(0, -Math.floor(Math.log10(step) + 1e-9));
  const ticks = [];
  for (let i = Math.ceil(low / step); i * step <= high; i++) {
    ticks.push([i * step, formatNumber(i * step, digits)]);
  }
  return ticks;
}

function drawXAxis(xScale, low, high, y, ticks) {
  const marks = ticks.map(([value, label]) => [
    drawLine(xScale(value), y, xScale(value), y + 4),
    drawText(xScale(value), y + 13, label, "middle"),
  ]);
  return createSvg("g", { class: "axis" }, drawLine(xScale(low), y, xScale(high), y), marks);
}

function drawYAxis(yScale, low, high, x, tickCount) {
  const marks = computeTicks(low, high, tickCount).map(([value, label]) => [
    drawLine(x - 4, yScale(value), x, yScale(value)),
    drawText(x - 7, yScale(value), label, "end"),
  ]);
  return createSvg("g", { class: "axis" }, drawLine(x, yScale(low), x, yScale(high)), marks);
}

/** Return the [left, right] edges of `count` equally wide panels between `start` and `end`. */
function computePanelEdges(count, start, end, gap) {
  const step = (end - start + gap) / count;
  return Array.from({ length: count }, (_, i) => [start + i * step, start + (i + 1) * step - gap]);
}
