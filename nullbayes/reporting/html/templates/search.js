// Searches all tables and columns, including those that the charts omit.
"use strict";

const DEFAULT_RESULT_LIMIT = 30;
const MAX_FINDINGS_PER_COLUMN = 4;
const VERDICTS = { mistake: "a mistake", intended: "intended" };
const searchBox = document.getElementById("search");
let allEntries;

// Returns the tables and columns that match, best first. A table's entry has no `name`.
function findEntries(query) {
  allEntries ??= readJsonChild(searchBox).flatMap((table) => [
    { table },
    ...table.columns.map(([name, missing, cellCounts]) => ({ table, name, missing, cellCounts })),
  ]);
  const needle = query.toLowerCase();
  const getMatchRank = ({ table, name }) => {
    const [tableName, columnName] = [table.name.toLowerCase(), name?.toLowerCase()];
    const isTable = name === undefined;
    const ownName = columnName ?? tableName;
    const qualifiedName = isTable ? tableName : `${tableName}.${columnName}`;
    return [
      isTable && (tableName === needle || tableName.endsWith(`.${needle}`)),
      ownName === needle || qualifiedName === needle,
      isTable && tableName.startsWith(needle),
      (needle.includes(".") ? qualifiedName : ownName).startsWith(needle),
      ownName.includes(needle),
      qualifiedName.includes(needle),
    ].indexOf(true);
  };
  return allEntries
    .map((entry) => [getMatchRank(entry), entry])
    .filter(([rank]) => rank >= 0)
    .sort(([left], [right]) => left - right)
    .map(([, entry]) => entry);
}

// Returns a link to the element with this id, or plain text if there is no such element.
function createLink(id, text) {
  return id && document.getElementById(id) ? createElement("a", { href: `#${id}` }, text) : text;
}

function renderTableResult(table) {
  const findings = table.findings.length ? formatCount(table.findings.length, "finding") : "";
  return createElement(
    "li",
    {},
    createElement("span", {}, createLink(table.anchor, createElement("b", {}, table.name))),
    createElement("span", {}, `table of ${formatCount(table.columns.length, "column")}`),
    createElement("div", {}, findings),
  );
}

function renderSearchResult({ table, name, missing, cellCounts }) {
  if (name === undefined) return renderTableResult(table);
  const title = createLink(table.anchor, createElement("b", {}, name));
  const choices = title.href ? queryAll(`#${table.anchor} .panel option`) : [];
  const index = choices.findIndex((option) => option.textContent === name);
  if (index >= 0) title.dataset.column = index;
  const parts = cellCounts.slice(0, MAX_FINDINGS_PER_COLUMN).map(([cells, index]) => {
    const [id, verdict, summary] = table.findings[index];
    const text = `${cells.toLocaleString("en")} ${VERDICTS[verdict] ?? "undecided"}: `;
    return createElement("p", { className: verdict }, text, createLink(id, summary));
  });
  const rest = cellCounts.slice(MAX_FINDINGS_PER_COLUMN).reduce((sum, [cells]) => sum + cells, 0);
  if (rest) parts.push(createElement("p", {}, `${rest.toLocaleString("en")} in smaller findings`));
  const count = missing ? `${missing} missing` : cellCounts.length ? "no NULL" : "never missing";
  return createElement(
    "li",
    {},
    createElement(
      "span",
      {},
      createElement("span", { className: "muted" }, `${table.name}.`),
      title,
    ),
    createElement("span", {}, count),
    createElement("div", {}, ...parts),
  );
}

function runSearch(limit = DEFAULT_RESULT_LIMIT) {
  const query = searchBox.querySelector("input").value.trim();
  const matches = query ? findEntries(query) : [];
  const count = formatCount(matches.length, "result");
  searchBox.querySelector(".card").hidden = !query;
  searchBox.querySelector("[role=status]").textContent = matches.length ? count : "No such name.";
  searchBox.querySelector("ul").replaceChildren(...matches.slice(0, limit).map(renderSearchResult));
  searchBox.querySelector(".all").hidden = matches.length <= limit;
}

function searchFor(query) {
  searchBox.querySelector("input").value = query;
  runSearch(Infinity);
  searchBox.scrollIntoView();
}
