/** @file Filter the materials table. A material must match every search term. */

const MAX_FORMULA_LENGTH = 24; // characters; the number of parses grows exponentially
const ELEMENT_SYMBOLS = new Map(
  data.elements.slice(1).map(({ symbol }) => [symbol.toLowerCase(), symbol]),
);
const materialsByName = new Map(data.materials.map((material) => [material.name, material]));

/** Return every parse of `term` as a chemical formula, each a list of [symbol, amount]. */
function parseFormulas(term, ignoreCase = false) {
  if (!term) {
    return [[]];
  }
  return [2, 1].flatMap((length) => {
    const letters = term.slice(0, length);
    const symbol = ELEMENT_SYMBOLS.get(letters.toLowerCase());
    if (!symbol || letters.length < length || (!ignoreCase && symbol !== letters)) {
      return [];
    }
    const [amount] = term.slice(length).match(/^(\d+(\.\d+)?)?/);
    const suffixes = parseFormulas(term.slice(length + amount.length), ignoreCase);
    return suffixes.map((suffix) => [[symbol, amount], ...suffix]);
  });
}

/** Return whether `composition` has the elements of `formula`, and its ratios if it has amounts. */
function matchesFormula(composition, formula) {
  if (formula.length === 1 && formula[0][1]) {
    return false; // Pt3 is part of a name
  }
  if (!formula.every(([symbol]) => symbol in composition)) {
    return false;
  }
  if (formula.every(([, amount]) => !amount)) {
    return true;
  }
  const total = formula.reduce((sum, [, amount]) => sum + Number(amount || 1), 0);
  return formula.every(
    ([symbol, amount]) => Math.abs(composition[symbol] - (amount || 1) / total) < 1e-4,
  );
}

/** Return a predicate that tests an entry of `searchIndex` against `term`. */
function createMatcher(term) {
  const lowercaseTerm = term.toLowerCase();
  const symbol = ELEMENT_SYMBOLS.get(lowercaseTerm);
  const isParsable = term.length <= MAX_FORMULA_LENGTH;
  const exactFormulas = isParsable ? parseFormulas(term) : [];
  let formulas = exactFormulas;
  // Case distinguishes Co from CO, so it is ignored only if there is no case-sensitive parse.
  if (isParsable && !exactFormulas.length) {
    formulas = symbol ? [[[symbol, ""]]] : parseFormulas(term, true);
  }
  // Element symbols match only whole tokens, so that Cu does not match "cubic".
  const isSymbolsOnly = (exactFormulas.length > 0 || Boolean(symbol)) && !/\d/.test(term);
  return ({ composition, fullText, tokens, tags }) => {
    if (formulas.some((formula) => matchesFormula(composition, formula))) {
      return true;
    }
    if (isSymbolsOnly) {
      return term.length > 2 && tokens.includes(lowercaseTerm);
    }
    return fullText.includes(lowercaseTerm) || tags.some((tag) => tag.startsWith(lowercaseTerm));
  };
}

const searchIndex = [...getElement("material-table").tBodies[0].rows].map((row, index) => {
  const { name, formula, composition } = data.materials[index];
  const tags = [...row.querySelectorAll(".tag")].flatMap((tag) =>
    tag.textContent.toLowerCase().split(" "),
  );
  return {
    row,
    composition,
    tags,
    name: normalizeText(name),
    fullText: normalizeText(`${name} ${formula}`),
    tokens: normalizeText(name).split(/[^\p{L}\p{N}]+/u),
  };
});

function filterMaterials({ search = "" }) {
  const terms = search
    .normalize("NFKC")
    .split(/[\s,\-–]+/)
    .filter(Boolean);
  const matchers = terms.map(createMatcher);
  if (getElement("search").value !== search) {
    getElement("search").value = search;
  }
  for (const entry of searchIndex) {
    const isExactName = entry.name === normalizeText(search).trim();
    entry.row.hidden = !isExactName && !matchers.every((matcher) => matcher(entry));
  }
  const matchCount = searchIndex.filter(({ row }) => !row.hidden).length;
  getElement("matches").textContent = terms.length
    ? `${matchCount} of ${searchIndex.length} match “${search}”`
    : formatCount(matchCount, "material");
}

registerView(["search"], filterMaterials);
getElement("search").addEventListener("input", (event) =>
  updateFragment({ search: event.target.value || null, at: "materials" }, { replace: true }),
);
