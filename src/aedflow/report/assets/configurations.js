/** @file List the configurations in a range of AED bins, and show their structures. */

const SLAB_COLORS = [
  [226, 178, 84],
  [112, 172, 216],
  [96, 190, 158],
  [204, 150, 186],
  [176, 160, 130],
  [150, 150, 214],
];
const REACTING_BOND_COLOR = data.palette[2];
const ALL_BINS = { from: -Infinity, to: Infinity };

/** Decode base64-encoded, gzipped JSON columns to rows, which are sorted by energy. */
async function unpackConfigurations(packed) {
  const blob = new Blob([Uint8Array.from(atob(packed), (character) => character.charCodeAt(0))]);
  const stream = blob.stream().pipeThrough(new DecompressionStream("gzip"));
  const columns = Object.entries(await new Response(stream).json());
  const [, firstColumn] = columns[0];
  return firstColumn.map((_, index) =>
    Object.fromEntries(columns.map(([name, values]) => [name, values[index]])),
  );
}

/** Return the value of the fragment's `structure` for the configuration `row`. */
function getStructureId({ adsorbate, facet, start }) {
  return `${data.adsorbates[adsorbate].name}:${facet}:${start}`;
}

/**
 * Create the 3D view of an adslab. `info` goes into its extxyz file.
 * @param reactingBond The indices of the two atoms whose bond breaks or forms, if any.
 */
function createAdslabScene(structure, title, info, reactingBond = null) {
  const atoms = decodeAtoms(structure, SLAB_COLORS);
  const bondedIndices = new Set(structure.bonds.flat());
  const balls = atoms.map((atom, index) => ({
    ...atom,
    tooltip: atom.symbol,
    isHighlighted: atom.tag === ADSORBATE_TAG || bondedIndices.has(index),
    size: atom.tag === ADSORBATE_TAG ? 0.25 + 0.42 * atom.radius : 0.68 * atom.radius,
    rgb: atom.tag === FIXED_TAG ? blendColor(atom.rgb, 255, 0.6) : atom.rgb,
  }));
  const slabBalls = balls.filter(({ tag }) => tag !== ADSORBATE_TAG);
  const adsorbateBalls = balls.filter(({ tag }) => tag === ADSORBATE_TAG);
  const bindingStyle = { class: "bond binding", stroke: TEXT_COLOR, width: 0.16 };
  const reactingBalls = (reactingBond ?? []).map((index) => balls[index]);
  const reactingStyle = { class: "bond reacting", stroke: REACTING_BOND_COLOR, width: 0.2 };
  const sticks = [
    ...buildBondSticks(slabBalls, { stroke: "#b4c0cb", width: 0.16 }),
    ...buildBondSticks(adsorbateBalls, { class: "bond", stroke: TEXT_COLOR, width: 0.2 }).filter(
      ([a, b]) => !(reactingBalls.includes(a) && reactingBalls.includes(b)),
    ),
    ...structure.bonds.map(([a, b]) => [balls[a], balls[b], bindingStyle]),
    ...(reactingBond ? [[...reactingBalls, reactingStyle]] : []),
  ];
  const reactingLength =
    reactingBond && computeDistance(...reactingBalls.map(({ position }) => position));
  return createBallAndStickScene({
    title,
    balls,
    sticks,
    legend: [
      buildElementLegend(atoms),
      reactingBond && {
        color: REACTING_BOND_COLOR,
        label: `reacting bond, ${formatNumber(reactingLength)} Å`,
        shape: "line",
      },
      "Dark bonds are the adsorbate's. Paler atoms are fixed.",
    ],
    actions: createDownloadButton("Structure (extxyz)", () =>
      downloadFile(title, "extxyz", formatExtendedXyz(atoms, info, structure.cell)),
    ),
  });
}

/** Create the heading, site description and 3D view of the configuration `row`. */
function createStructureView(material, row) {
  const adsorbate = data.adsorbates[row.adsorbate];
  const title = `${adsorbate.label} on ${material.label} ${row.facet}, ${formatNumber(row.energy, 3)} eV`;
  const site = describeSite(row);
  const info = {
    material: material.name,
    facet: row.facet,
    adsorbate: adsorbate.name,
    start: row.start,
    adsorption_energy: row.energy,
  };
  return [
    createHtml("h3", {}, title),
    site && createNote(`Site: ${site}${row.bound_by ? `, bound by ${row.bound_by}` : ""}.`),
    row.source === "refined" && createNote(`Relaxed with ${data.validationMethod}.`),
    createAdslabScene(row.structure, title, info),
  ];
}

/** Explain how to export a structure that the page does not embed. */
function createExportNote({ energy }) {
  const minEnergy = formatNumber(energy - 0.001, 3).replace("−", "-");
  const maxEnergy = formatNumber(energy + 0.001, 3).replace("−", "-");
  return createNote(
    "To stay small, the page leaves this structure out. Get it from ",
    createHtml("code", {}, "aedflow export"),
    ` with --material, --adsorbate, --min-energy ${minEnergy} and --max-energy ${maxEnergy}.`,
  );
}

function formatAedFraction({ fraction }) {
  return fraction > 0 && fraction < 0.0005 ? "<0.1%" : `${formatNumber(100 * fraction, 1)}%`;
}

/** Create a paginated table of `rows`, which calls `onSelect` with the selected row. */
function createConfigurationTable(rows, initialRow, onSelect) {
  let pageRows = [];
  let rowElements = [];

  function selectRow(row) {
    markCurrentRow(pageRows, rowElements, row);
    onSelect(row);
  }

  function createEnergyCell(row) {
    const label = formatNumber(row.energy, 3);
    if (!data.hasStructures) {
      return label;
    }
    return createButton(label, () => selectRow(row), { class: "plain" });
  }

  const columns = [
    { title: "Energy (eV)", getCell: createEnergyCell },
    { title: "± (eV)", getCell: (row) => formatNumber(row.uncertainty) },
    { title: "Source", getCell: (row) => row.source, isText: true },
    {
      title: `${data.validationMethod} single point (eV)`,
      getCell: (row) => formatNumber(row.dft_energy, 3),
    },
    { title: "Facet", getCell: (row) => row.facet, isText: true },
    { title: "Site", getCell: describeSite, isText: true },
    { title: "Bound by", getCell: (row) => row.bound_by, isText: true },
    { title: "Fraction of the AED", getCell: formatAedFraction },
  ];
  function showPage(visibleRows, elements) {
    pageRows = visibleRows;
    rowElements = elements;
    if (data.hasStructures) {
      selectRow(pageRows.includes(initialRow) ? initialRow : pageRows[0]);
    }
  }

  return createPaginatedTable(columns, rows, showPage, initialRow);
}

/** Replace the options of `select` by [label, value] pairs. `onChange` receives the new value. */
function setSelectOptions(select, options, selectedValue, onChange) {
  select.replaceChildren(...options.map(([label], index) => new Option(label, index)));
  select.selectedIndex = options.findIndex(([, value]) => value === selectedValue);
  select.onchange = () => onChange(options[select.selectedIndex][1]);
}

/**
 * Create the list's `node`, and `showSelection({adsorbate, facet, from, to})` to update it.
 * The list opens on the fragment's `structure`, if the material has it.
 */
function createConfigurationList(material, { structure: structureId, at }) {
  let isInitialized = false;
  const { packed, isComplete } = material.configurations;
  const rowsPromise = unpackConfigurations(packed);
  const listing = createHtml("div", { id: "listing" });
  const structurePanel = createHtml("div", { id: "structure" });
  const adsorbateSelect = createHtml("select");
  const facetSelect = createHtml("select");
  const barSelect = createHtml("select", { id: "bar" });
  const controls = createHtml(
    "div",
    { class: "pager on-screen" },
    createHtml("label", {}, "Adsorbate ", adsorbateSelect),
    material.facets && createHtml("label", {}, "Facet ", facetSelect),
    createHtml("label", {}, "Bar ", barSelect),
  );
  const heading = createHtml("h3", { tabindex: -1 });
  const node = createHtml(
    "div",
    { id: "configurations", class: "halves" },
    createHtml("div", {}, heading, controls, listing),
    data.hasStructures && structurePanel,
  );

  function updateControls(selection, aedRows) {
    const { adsorbate, facet, from, to } = selection;
    const bins = [...new Set(aedRows.map(({ bin }) => bin))];
    const ranges = [ALL_BINS, ...bins.map((bin) => ({ from: bin, to: bin }))];
    let selectedRange = ranges.find((range) => range.from === from && range.to === to);
    if (!selectedRange) {
      selectedRange = { from, to };
      ranges.push(selectedRange);
    }
    const adsorbateOptions = data.adsorbates.map(({ label }, index) => [label, index]);
    const facetOptions = [
      ["all facets", undefined],
      ...(material.facets ?? []).map((record) => [record.facet, record.facet]),
    ];
    const barOptions = ranges.map((range) => [formatBinRange(range), range]);
    setSelectOptions(adsorbateSelect, adsorbateOptions, adsorbate, (value) =>
      showSelection({ adsorbate: value, facet, ...ALL_BINS }),
    );
    setSelectOptions(facetSelect, facetOptions, facet, (value) =>
      showSelection({ ...selection, facet: value }),
    );
    setSelectOptions(barSelect, barOptions, selectedRange, (range) =>
      showSelection({ ...selection, ...range }),
    );
    for (const bar of document.querySelectorAll("#aeds .hit")) {
      bar.classList.toggle("selected", bar.dataset.bar === getBarId(selection));
    }
  }

  function showStructure(row) {
    const content = row.structure ? createStructureView(material, row) : createExportNote(row);
    structurePanel.replaceChildren(createHtml("div", {}, content));
    if (isInitialized) {
      const structure = getStructureId(row);
      recordInFragment({ material: material.name, structure, at: "structure" });
    }
  }

  async function showSelection(selection, { focus = false, initialRow } = {}) {
    const { adsorbate, facet, from, to } = selection;
    const adsorbateRows = (await rowsPromise).filter((row) => row.adsorbate === adsorbate);
    // A facet that is absent from the Wulff shape may have zero weight in the material's AED.
    const aedRows = adsorbateRows.filter((row) =>
      facet === undefined ? row.fraction > 0 : row.facet === facet,
    );
    const rows = selectBinRange(aedRows, from, to);
    updateControls(selection, aedRows);

    const count = isComplete ? formatCount(rows.length, "configuration") : "Configurations";
    const facetSuffix = facet ? ` on ${facet}` : "";
    const { label } = data.adsorbates[adsorbate];
    heading.textContent = `${count} of ${label}${facetSuffix}, ${formatBinRange(selection)}`;
    structurePanel.replaceChildren();
    listing.replaceChildren(
      createHtml(
        "div",
        {},
        rows.length > 0 && createConfigurationTable(rows, initialRow, showStructure),
        !isComplete &&
          createNote(
            "To stay small, the page lists only the lowest configuration of each bar of this material. ",
            data.hasStructures ? "configurations.parquet" : "Your table",
            " has them all.",
          ),
      ),
    );
    if (focus) {
      heading.focus({ preventScroll: true });
      listing.scrollIntoView({ block: "nearest" });
    }
  }

  async function showInitialSelection() {
    const initialRow = (await rowsPromise).find((row) => getStructureId(row) === structureId);
    const adsorbate = initialRow?.adsorbate ?? Math.max(0, material.aeds.findIndex(Boolean));
    await showSelection({ adsorbate, facet: initialRow?.facet, ...ALL_BINS }, { initialRow });
    isInitialized = true;
    if (at === "structure") {
      focusSection(at);
    }
  }

  showInitialSelection();
  return { node, showSelection };
}
