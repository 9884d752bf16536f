/**
 * @file ESLint configuration for the reports' scripts.
 *
 * A report concatenates its scripts into one global scope. Each script is therefore linted together
 * with the other scripts of every report that includes it, which finds undefined, unused and
 * redeclared names across files.
 */

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

const PACKAGE_DIRECTORY = join(import.meta.dirname, "src/aedflow");
const BROWSER_GLOBALS = `
  Blob DOMPoint DecompressionStream Option Response URL URLSearchParams XMLSerializer
  addEventListener atob document history location requestAnimationFrame setTimeout
`;

function listScripts(directory) {
  const names = readdirSync(join(PACKAGE_DIRECTORY, directory));
  return names
    .filter((name) => name.endsWith(".js"))
    .map((name) => join(PACKAGE_DIRECTORY, directory, name));
}

function listSharedScripts() {
  const source = readFileSync(join(PACKAGE_DIRECTORY, "report/html/base.py"), "utf8");
  const [assignment] = source.match(/^SHARED_SCRIPTS = \[[^\]]*\]/m);
  const names = assignment.match(/[\w-]+\.js/g);
  return names.map((name) => join(PACKAGE_DIRECTORY, "report/assets", name));
}

const SCRIPTS_BY_REPORT = [
  listScripts("report/assets"),
  [...listSharedScripts(), ...listScripts("nanoclusters/assets")],
];
const lineCounts = new Map();

const sharedScopeProcessor = {
  /** Return one source per report. `text` comes first, so that its line numbers stay valid. */
  preprocess(text, path) {
    lineCounts.set(path, text.split("\n").length);
    return SCRIPTS_BY_REPORT.filter((scripts) => scripts.includes(path)).map((scripts) => {
      const otherPaths = scripts.filter((script) => script !== path);
      return [text, ...otherPaths.map((script) => readFileSync(script, "utf8"))].join("\n");
    });
  },

  /** Keep the messages on the script itself. A name is unused only if no report uses it. */
  postprocess(messagesByReport, path) {
    const getKey = ({ ruleId, line, column }) => `${ruleId}:${line}:${column}`;
    const keysByReport = messagesByReport.map((messages) => new Set(messages.map(getKey)));
    const messages = new Map(messagesByReport.flat().map((message) => [getKey(message), message]));
    return [...messages.values()].filter((message) => {
      if (message.fatal) {
        return true; // a syntax error or a redeclaration in any script disables all rules
      }
      if (message.line > lineCounts.get(path)) {
        return false;
      }
      if (message.ruleId === "no-unused-vars") {
        return keysByReport.every((keys) => keys.has(getKey(message)));
      }
      return true;
    });
  },
};

const globalNames = BROWSER_GLOBALS.trim().split(/\s+/);

export default [
  {
    files: ["src/aedflow/{report,nanoclusters}/assets/*.js"],
    processor: sharedScopeProcessor,
    languageOptions: {
      sourceType: "script",
      parserOptions: { ecmaFeatures: { impliedStrict: true } },
      globals: Object.fromEntries(globalNames.map((name) => [name, "readonly"])),
    },
    rules: {
      "curly": "error",
      "eqeqeq": ["error", "always", { null: "ignore" }],
      "no-const-assign": "error",
      "no-dupe-keys": "error",
      "no-multi-assign": "error",
      "no-nested-ternary": "error",
      "no-redeclare": "error",
      "no-return-assign": "error",
      "no-shadow": "error",
      "no-undef": "error",
      "no-unreachable": "error",
      "no-unused-expressions": "error",
      "no-unused-vars": "error",
      "no-var": "error",
      "one-var": ["error", "never"],
      "prefer-const": "error",
    },
  },
];
