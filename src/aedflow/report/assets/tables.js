/** @file Build, sort, paginate and print tables. */

const ROWS_PER_PAGE = 10;
const PAPER_WIDTH = 690; // px, within the margins of A4

/**
 * Create a table of `rows`, omitting columns that are falsy or empty in `allRows`.
 * A column has a `title`, a function `getCell(row)`, and `isText` unless it is numeric.
 */
function createTable(columns, rows, allRows = rows) {
  const visibleColumns = columns.filter(
    (column) => column && allRows.some((row) => column.getCell(row)),
  );
  function createRow(tagName, getContent) {
    const cells = visibleColumns.map((column) =>
      createHtml(tagName, { class: column.isText ? "wrap" : "number" }, getContent(column)),
    );
    return createHtml("tr", {}, cells);
  }
  const headerRow = createRow("th", (column) => column.title);
  const bodyRows = rows.map((row) => createRow("td", (column) => column.getCell(row)));
  const table = createHtml(
    "table",
    {},
    createHtml("thead", {}, headerRow),
    createHtml("tbody", {}, bodyRows),
  );
  return createHtml("div", { class: "scroll" }, table);
}

/** Highlight the one of `elements` whose entry in `rows` is `currentRow`. */
function markCurrentRow(rows, elements, currentRow) {
  elements.forEach((element, index) =>
    element.setAttribute("aria-current", rows[index] === currentRow),
  );
}

/**
 * Create a paginated table that opens on the page of `initialRow`.
 * `onPageChange` receives the visible rows and their elements.
 */
function createPaginatedTable(columns, rows, onPageChange = () => {}, initialRow = rows[0]) {
  const body = createHtml("div");
  const status = createHtml("output");
  const previousButton = createButton("Previous", () => shiftPage(-ROWS_PER_PAGE));
  const nextButton = createButton("Next", () => shiftPage(ROWS_PER_PAGE));
  let firstIndex = ROWS_PER_PAGE * Math.floor(Math.max(0, rows.indexOf(initialRow)) / ROWS_PER_PAGE);

  function shiftPage(offset) {
    firstIndex += offset;
    const pageRows = rows.slice(firstIndex, firstIndex + ROWS_PER_PAGE);
    const hadFocus = [previousButton, nextButton].includes(document.activeElement);
    body.replaceChildren(createTable(columns, pageRows, rows));
    const range = `${firstIndex + 1} to ${firstIndex + pageRows.length}`;
    status.textContent = `${range} of ${rows.length.toLocaleString("en")}, ${ROWS_PER_PAGE} to a page`;
    previousButton.disabled = firstIndex === 0;
    nextButton.disabled = firstIndex + ROWS_PER_PAGE >= rows.length;
    // A disabled button loses the keyboard focus.
    if (hadFocus && offset > 0 && nextButton.disabled) {
      previousButton.focus();
    } else if (hadFocus && offset < 0 && previousButton.disabled) {
      nextButton.focus();
    }
    onPageChange(pageRows, [...body.querySelectorAll("tbody tr")]);
  }

  shiftPage(0);
  const pager = createHtml("div", { class: "pager" }, previousButton, nextButton, status);
  return createHtml("div", {}, body, rows.length > ROWS_PER_PAGE && pager);
}

/** Sort the rows of a table by the column of `header`. Empty cells stay last. */
function sortByColumn(header, order) {
  const sign = order === "descending" ? -1 : 1;
  const body = header.closest("table").tBodies[0];
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const compareKeys = header.classList.contains("number") ? (a, b) => a - b : collator.compare;
  const entries = [...body.rows].map((row) => {
    const cell = row.cells[header.cellIndex];
    return [cell.dataset.value ?? normalizeText(cell.textContent), row];
  });
  entries.sort(([a], [b]) => {
    if (a === b) {
      return 0;
    }
    if (a === "") {
      return 1;
    }
    if (b === "") {
      return -1;
    }
    return sign * compareKeys(a, b);
  });
  body.append(...entries.map(([, row]) => row));
}

/** Let the headers of `table` sort it, through the fragment's `sort` and `order`. */
function makeSortable(table) {
  const initialRows = [...table.tBodies[0].rows];
  const headers = new Map([...table.tHead.rows[0].cells].map((cell) => [cell.textContent, cell]));
  for (const [label, header] of headers) {
    const toggleOrder = () => {
      const order = header.getAttribute("aria-sort") === "ascending" ? "descending" : "ascending";
      const at = table.closest("section").id;
      updateFragment({ sort: label, order, at }, { replace: true });
    };
    // Browsers repeat a table header on every printed page, but not the buttons in it.
    header.replaceChildren(
      createButton(label, toggleOrder, { class: "on-screen" }),
      createHtml("span", { class: "on-paper" }, label),
    );
  }
  registerView(["sort", "order"], ({ sort, order }) => {
    headers.forEach((header) => header.removeAttribute("aria-sort"));
    table.tBodies[0].append(...initialRows);
    if (headers.has(sort)) {
      sortByColumn(headers.get(sort), order);
    }
  });
}

document.querySelectorAll(".sortable").forEach(makeSortable);

for (const button of document.querySelectorAll(".show-all")) {
  button.addEventListener("click", () => {
    button.parentElement.classList.add("open");
    button.parentElement.querySelector("tr.more a")?.focus();
    button.remove();
  });
}

// For printing, expand all collapsed elements and shrink tables that are wider than the paper.
let expandedForPrint = [];
addEventListener("beforeprint", () => {
  expandedForPrint = [...document.querySelectorAll("details:not([open])")];
  for (const details of expandedForPrint) {
    details.open = true;
  }
  document.body.classList.add("measuring");
  for (const table of document.querySelectorAll("table")) {
    table.style.setProperty("--fit", PAPER_WIDTH / table.offsetWidth);
  }
  document.body.classList.remove("measuring");
});
addEventListener("afterprint", () => {
  for (const details of expandedForPrint) {
    details.open = false;
  }
});
