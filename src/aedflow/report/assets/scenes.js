/** @file Rotatable 3D views, drawn back to front as SVG so that they can be saved and printed. */

const SCENE_WIDTH = 480;
const SCENE_HEIGHT = 380;
// Atom tags, as in OC20.
const FIXED_TAG = 0;
const ADSORBATE_TAG = 2;
const MAX_BOND_RATIO = 1.2; // distance over the sum of the covalent radii
const MAX_ATOMS_WITH_BONDS = 600; // the atoms of a larger particle hide its bonds
const ROTATION_STEPS = {
  ArrowLeft: [-0.15, 0],
  ArrowRight: [0.15, 0],
  ArrowUp: [0, -0.15],
  ArrowDown: [0, 0.15],
};
const SITE_PHRASES = new Map([
  ["top", "on top of"],
  ["bridge", "bridge of"],
  ["fcc", "fcc hollow of"],
  ["hcp", "hcp hollow of"],
  ["hollow", "hollow of"],
]);
let sceneCount = 0;

/**
 * Create a figure that can be rotated with the pointer or the arrow keys.
 * `drawContent(project, pixelsPerUnit)` returns SVG nodes. `project` maps a 3D point to
 * [right, down, toward the viewer] in pixels.
 */
function createScene({
  title,
  radius,
  drawContent,
  legend,
  actions = [],
  azimuth = 0.45,
  elevation = 0.6,
}) {
  const chart = createChart(SCENE_WIDTH, SCENE_HEIGHT, title);
  const pixelsPerUnit = SCENE_HEIGHT / 2 / radius;
  populateElement(chart, {
    class: "scene",
    tabindex: 0,
    "aria-description": "Drag or use the arrow keys to rotate.",
  });
  let isRedrawPending = false;

  function projectPoint([x, y, z]) {
    const right = x * Math.cos(azimuth) - y * Math.sin(azimuth);
    const back = x * Math.sin(azimuth) + y * Math.cos(azimuth);
    const up = z * Math.cos(elevation) + back * Math.sin(elevation);
    const depth = z * Math.sin(elevation) - back * Math.cos(elevation);
    return [
      SCENE_WIDTH / 2 + right * pixelsPerUnit,
      SCENE_HEIGHT / 2 - up * pixelsPerUnit,
      depth * pixelsPerUnit,
    ];
  }

  function redrawScene() {
    isRedrawPending = false;
    chart.replaceChildren(createSvg("g", {}, drawContent(projectPoint, pixelsPerUnit)));
  }

  function rotateScene(azimuthChange, elevationChange) {
    azimuth += azimuthChange;
    elevation = Math.max(-Math.PI / 2, Math.min(Math.PI / 2, elevation + elevationChange));
    if (!isRedrawPending) {
      requestAnimationFrame(redrawScene);
    }
    isRedrawPending = true;
  }

  function createViewButton(label, angle) {
    return createButton(label, () => rotateScene(0, angle - elevation), { class: "plain" });
  }

  chart.addEventListener("pointerdown", (event) => chart.setPointerCapture(event.pointerId));
  chart.addEventListener("pointermove", (event) => {
    if (event.buttons) {
      rotateScene(event.movementX / 100, event.movementY / 100);
    }
  });
  chart.addEventListener("keydown", (event) => {
    const step = ROTATION_STEPS[event.key];
    if (!step) {
      return;
    }
    event.preventDefault();
    rotateScene(...step);
  });
  redrawScene();
  return createFigure(chart, legend, [
    createHtml("span", {}, "Drag to rotate"),
    createViewButton("From above", Math.PI / 2),
    createViewButton("From the side", 0),
    actions,
  ]);
}

/** Blend `rgb` toward the gray level `target` (0 to 255) by `fraction`. */
function blendColor(rgb, target, fraction) {
  return rgb.map((channel) => Math.round(channel + (target - channel) * fraction));
}

function computeDistance(a, b) {
  return Math.hypot(a[0] - b[0], a[1] - b[1], a[2] - b[2]);
}

/**
 * Convert a structure, whose `positions` are a flat list in 0.001 Å, to a list of atoms.
 * Substrate elements take `substrateColors` in order, because most metals are gray in Jmol's scheme.
 */
function decodeAtoms({ numbers, positions, tags }, substrateColors) {
  const isSubstrate = (index) => tags?.[index] !== ADSORBATE_TAG;
  const substrateNumbers = [...new Set(numbers.filter((_, index) => isSubstrate(index)))];
  substrateNumbers.sort((a, b) => a - b);
  return numbers.map((number, index) => {
    const element = data.elements[number];
    const substrateColor = isSubstrate(index)
      ? substrateColors[substrateNumbers.indexOf(number)]
      : null;
    return {
      ...element,
      rgb: substrateColor ?? element.rgb,
      tag: tags?.[index],
      position: positions.slice(3 * index, 3 * index + 3).map((value) => value / 1000),
    };
  });
}

function describeSite({ binding_site: siteType, bonded_to: bondedAtoms }) {
  if (siteType === "none") {
    return "physisorbed";
  }
  if (!bondedAtoms) {
    return siteType;
  }
  return `${SITE_PHRASES.get(siteType) ?? (siteType || "on")} ${bondedAtoms}`;
}

/** Return one legend entry for each distinct element and color among `atoms`. */
function buildElementLegend(atoms) {
  const entries = new Map();
  for (const { symbol, rgb } of atoms) {
    entries.set(`${symbol}${rgb}`, { color: `rgb(${rgb})`, label: symbol, shape: "ring" });
  }
  return [...entries.values()];
}

/** Return a stick with `style` for each pair of `balls` within bonding distance. */
function buildBondSticks(balls, style) {
  if (balls.length > MAX_ATOMS_WITH_BONDS) {
    return [];
  }
  const isBonded = (a, b) =>
    computeDistance(a.position, b.position) < MAX_BOND_RATIO * (a.radius + b.radius);
  return balls.flatMap((a, index) =>
    balls
      .slice(0, index)
      .filter((b) => isBonded(a, b))
      .map((b) => [a, b, style]),
  );
}

function createSphereGradient(id, rgb) {
  const stops = [
    [0, blendColor(rgb, 255, 0.5)],
    [0.6, rgb],
    [1, blendColor(rgb, 0, 0.2)],
  ];
  return createSvg(
    "radialGradient",
    { id, fx: 0.33, fy: 0.33 },
    stops.map(([offset, color]) => createSvg("stop", { offset, "stop-color": `rgb(${color})` })),
  );
}

/**
 * Create a ball-and-stick scene. A ball has `position`, `size`, `rgb`, `tooltip` and optionally
 * `isHighlighted`. A stick is [ball, ball, style], where the style has a `width` in Å.
 * The initial view faces the point `focus`, if one is given.
 */
function createBallAndStickScene({ balls, sticks, focus, ...sceneOptions }) {
  const center = [0, 1, 2]
    .map((axis) => getExtent(balls.map(({ position }) => position[axis])))
    .map(([low, high]) => (low + high) / 2);
  const [, maxDistance] = getExtent(
    balls.map(({ position, size }) => computeDistance(position, center) + size),
  );
  const sceneId = `scene-${sceneCount++}`;
  const getGradientId = (rgb) => `${sceneId}-${rgb.join("-")}`;
  const colorsById = new Map(balls.map(({ rgb }) => [getGradientId(rgb), rgb]));
  const gradients = [...colorsById].map(([id, rgb]) => createSphereGradient(id, rgb));

  function drawContent(project, pixelsPerUnit) {
    const projectCentered = (position) =>
      project(position.map((value, axis) => value - center[axis]));
    const circles = balls.map(({ position, size, rgb, tooltip, isHighlighted }) => {
      const [cx, cy, depth] = projectCentered(position);
      const attributes = {
        cx,
        cy,
        r: pixelsPerUnit * size,
        fill: `url(#${getGradientId(rgb)})`,
        stroke: isHighlighted ? TEXT_COLOR : `rgb(${blendColor(rgb, 0, 0.35)})`,
        "stroke-width": isHighlighted ? 1.8 : 0.6,
      };
      return { depth, node: createSvg("circle", attributes, createSvg("title", {}, tooltip)) };
    });
    const lines = sticks.map(([a, b, { width, ...style }]) => {
      const length = computeDistance(a.position, b.position);
      const interpolatePoint = (fraction) =>
        a.position.map((value, axis) => value + (b.position[axis] - value) * fraction);
      // A stick runs between the surfaces of its balls.
      const [x1, y1] = projectCentered(interpolatePoint(a.size / length));
      const [x2, y2] = projectCentered(interpolatePoint(1 - b.size / length));
      // Just in front of its farther ball, it is occluded by the nearer ball and by any between.
      const depth = Math.min(projectCentered(a.position)[2], projectCentered(b.position)[2]) + 0.01;
      const attributes = {
        "stroke-width": pixelsPerUnit * width,
        "stroke-linecap": "round",
        ...style,
      };
      return { depth, node: drawLine(x1, y1, x2, y2, attributes) };
    });
    const nodes = [...circles, ...lines].sort((a, b) => a.depth - b.depth).map(({ node }) => node);
    return [createSvg("defs", {}, gradients), nodes];
  }

  if (focus) {
    const [x, y, z] = focus.map((value, axis) => value - center[axis]);
    sceneOptions.azimuth = Math.atan2(-x, -y);
    sceneOptions.elevation = Math.atan2(z, Math.hypot(x, y));
  }
  return createScene({ radius: 0.98 * maxDistance, drawContent, ...sceneOptions });
}

/** Format `atoms` as extended XYZ for ASE. With a `cell`, add periodicity, tags and constraints. */
function formatExtendedXyz(atoms, info, cell) {
  const header = [];
  if (cell) {
    header.push(`Lattice="${cell.join(" ")}"`);
  }
  header.push(`Properties=species:S:1:pos:R:3${cell ? ":tags:I:1:move_mask:L:1" : ""}`);
  for (const [key, value] of Object.entries(info)) {
    // ASE's JSON notation keeps a name such as 001 a string.
    if (typeof value === "string") {
      header.push(`${key}=${JSON.stringify(`_JSON ${JSON.stringify(value)}`)}`);
    } else if (value != null) {
      header.push(`${key}=${value}`);
    }
  }
  header.push(`pbc="${cell ? "T T T" : "F F F"}"`);
  const rows = atoms.map(({ symbol, position, tag }) => {
    const fields = [symbol, ...position.map((value) => value.toFixed(3))];
    if (cell) {
      fields.push(tag, tag === FIXED_TAG ? "F" : "T");
    }
    return fields.join(" ");
  });
  return [atoms.length, header.join(" "), ...rows, ""].join("\n");
}
