/**
 * @file Keep the view state in the URL fragment, such as #material=ZnRh&overlay=Cu&search=Zn,
 * so that reloading, the Back button and a copied link restore it.
 */

const registeredViews = [];
const clickedLinks = new Map(); // by the fragment at the time of the click

function buildFragment(parameters) {
  const entries = Object.entries(parameters).filter(([, value]) => value != null);
  return `#${new URLSearchParams(entries)}`;
}

/** Parse a fragment into its parameters. A plain #methods is equivalent to #at=methods. */
function parseFragment(fragment) {
  if (!fragment.includes("=")) {
    return { at: fragment.slice(1) || null };
  }
  return Object.fromEntries(new URLSearchParams(fragment.slice(1)));
}

/**
 * Call `render` with the fragment's parameters on load and whenever one of `keys` changes.
 * Parameters that `render` returns are merged into the fragment.
 */
function registerView(keys, render) {
  registeredViews.push({ keys, render, renderedState: null });
}

function serializeState(keys) {
  const parameters = parseFragment(location.hash);
  return JSON.stringify(keys.map((key) => parameters[key]));
}

function renderViews() {
  for (const view of registeredViews) {
    if (serializeState(view.keys) === view.renderedState) {
      continue;
    }
    const defaults = view.render(parseFragment(location.hash));
    if (defaults) {
      history.replaceState(
        null,
        "",
        buildFragment({ ...parseFragment(location.hash), ...defaults }),
      );
    }
    view.renderedState = serializeState(view.keys);
  }
}

/** Apply `changes` to the fragment; null removes a parameter. `replace` adds no history entry. */
function updateFragment(changes, { replace = false } = {}) {
  const fragment = buildFragment({ ...parseFragment(location.hash), ...changes });
  if (fragment !== location.hash) {
    if (replace) {
      history.replaceState(null, "", fragment);
    } else {
      history.pushState(null, "", fragment);
    }
  }
  renderViews();
}

/** Apply `changes`, which the views already show, to the fragment without rendering them again. */
function recordInFragment(changes) {
  history.replaceState(null, "", buildFragment({ ...parseFragment(location.hash), ...changes }));
  for (const view of registeredViews) {
    view.renderedState = serializeState(view.keys);
  }
}

/** Scroll to the element `id`, and move the keyboard focus to its heading. */
function focusSection(id) {
  const section = getElement(id);
  const heading = section?.querySelector("h2, h3");
  if (!heading) {
    return;
  }
  heading.tabIndex = -1;
  heading.focus({ preventScroll: true });
  section.scrollIntoView({ block: section.matches("section") ? "start" : "nearest" });
}

/** Render the views, and scroll to the section that the fragment refers to. */
function restoreFromFragment() {
  renderViews();
  const parameters = parseFragment(location.hash);
  focusSection(parameters.at ?? (data.subject in parameters ? data.subject : null));
}

/** Return the item whose name is `name`, in which subscripts count as digits. */
function findByName(itemsByName, name) {
  const hasName = (item) => item.name.normalize("NFKC") === name?.normalize("NFKC");
  return itemsByName.get(name) ?? [...itemsByName.values()].find(hasName);
}

/**
 * Return the material or cluster named in `parameters`, by default that of the conclusion,
 * and an alert element if the requested name is unknown.
 */
function resolveSubject(parameters, subjectsByName) {
  const requestedName = parameters[data.subject];
  const subject = findByName(subjectsByName, requestedName);
  if (subject) {
    return [subject, null];
  }
  const topLink = document.querySelector(".answer a");
  const topName = topLink ? parseFragment(topLink.hash)[data.subject] : null;
  const fallback = subjectsByName.get(topName) ?? subjectsByName.values().next().value;
  if (requestedName === undefined) {
    return [fallback, null];
  }
  const message = `This report has no ${data.subject} named ${requestedName}.`;
  return [fallback, createHtml("p", { class: "alert" }, message)];
}

function createSubjectLink({ name, label }) {
  const href = buildFragment({ [data.subject]: name });
  return createHtml("a", { class: "subject", href }, label);
}

function openSubject(name, parameters = {}) {
  updateFragment({ [data.subject]: name, overlay: null, structure: null, at: null, ...parameters });
}

document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) {
    return;
  }
  event.preventDefault();
  clickedLinks.set(location.hash, link);
  const parameters = parseFragment(link.getAttribute("href"));
  if (data.subject in parameters) {
    openSubject(parameters[data.subject], parameters);
  } else {
    updateFragment(parameters);
  }
  focusSection(parameters.at ?? data.subject);
});

addEventListener("popstate", () => {
  const link = clickedLinks.get(location.hash);
  if (!link && location.hash) {
    restoreFromFragment();
    return;
  }
  renderViews();
  link?.focus({ preventScroll: true });
});
