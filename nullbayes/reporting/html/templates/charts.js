// Draws the charts. All scripts insert user text only as text nodes, and never parse it as HTML
// or as an expression.
"use strict";

const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];
const isTopLevel = window === parent; // a notebook shows the report in an iframe
const readJsonChild = (parent, index = 0) =>
  JSON.parse(queryAll(":scope > script", parent)[index].textContent);
const { specifications, colorVariables } = JSON.parse(
  document.getElementById("shared").textContent,
);

const formatCount = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const LANE_MARGIN = 64; // Vega's autosize does not support faceted charts
const MIN_SCALE = 0.9; // a chart that would have to shrink more scrolls instead
const CHARACTER_WIDTH = 7.2; // pixels, in the widest of the usual fonts
const MAX_LABEL_WIDTH = 560;
const TOOLTIP_MARGIN = 8;
let isPrinting = false;
const charts = new Map(); // <figure> element -> { content, width, view }

function buildSpecification(content, width) {
  const spec = structuredClone(specifications[content.kind]);
  spec.datasets = {};
  for (const [name, [fields, ...rows]] of Object.entries(content.data)) {
    spec.datasets[name] = rows.map((row) => Object.fromEntries(fields.map((f, i) => [f, row[i]])));
  }
  const label = Math.min(content.maxLabelLength * CHARACTER_WIDTH + 12, MAX_LABEL_WIDTH);
  if (spec.facet) spec.spec.width = width - LANE_MARGIN;
  else if (spec.usermeta?.fluid) spec.width = Math.max(width, label);
  if (spec.usermeta?.stackedStep && label > 0.42 * width) {
    spec.params.find(({ name }) => name === "stacked").value = true;
    spec.height.step = spec.usermeta.stackedStep;
  }
  return spec;
}

// Removes Vega's legend, because the HTML legend can wrap. Autosize is set after compilation,
// because Vega-Lite warns when it is combined with a step height.
function patchCompiledSpec({ legends, ...compiled }, spec) {
  if (spec.usermeta?.fluid) compiled.autosize = { type: "fit-x", contains: "padding" };
  return compiled;
}

function buildLegendItems(view, { usermeta, datasets }) {
  const colorScale = view.scale("color");
  const isListed = (name) =>
    !usermeta?.listedIfDrawn?.includes(name) || datasets.rows.some(({ what }) => what === name);
  return colorScale
    .domain()
    .filter(isListed)
    .map((name) => {
      const entry = createElement("li", {}, name);
      entry.style.setProperty("--tone", `var(--${colorVariables[colorScale(name)]})`);
      return entry;
    });
}

// Printing starts before the page is laid out for paper, so those widths are taken from A4.
function getChartWidth(figure) {
  if (!isPrinting) return figure.clientWidth;
  if (figure.matches(".evidence")) return 200;
  return figure.matches(":is(.grid, .alert) :not(.wide)") ? 380 : 680;
}

async function drawChart(figure) {
  const plot = figure.querySelector(".plot");
  const chart = charts.get(figure) ?? {};
  charts.set(figure, chart);
  const width = getChartWidth(figure);
  if (!figure.checkVisibility() || chart.width === width) return;
  chart.content ??= readJsonChild(figure);
  chart.width = width;
  const spec = buildSpecification(chart.content, chart.width);
  const slider = spec.params?.find(({ bind }) => bind);
  if (slider) slider.value = chart.view?.signal(slider.name) ?? chart.content.slider;
  chart.view?.finalize();
  // With `ast`, expressions are interpreted, so the page can forbid eval.
  const options = { renderer: "svg", actions: false, ast: true, defaultStyle: false };
  let hasLegend = false;
  options.patch = (compiled) => {
    hasLegend = Boolean(compiled.legends);
    return patchCompiledSpec(compiled, spec);
  };
  chart.view = (await vegaEmbed(plot, spec, options)).view;
  if (slider)
    chart.view.addSignalListener(slider.name, () => setTimeout(renderDataTable, 0, figure));
  // Touch screens have no hover event, so a click also shows the tooltip.
  chart.view.addEventListener("click", (event, item) => {
    chart.view.tooltip()(null, event, item, item?.tooltip);
  });
  if (hasLegend)
    figure.querySelector(".key").replaceChildren(...buildLegendItems(chart.view, spec));
  const svg = plot.querySelector("svg");
  plot.style.setProperty("--min-width", `${MIN_SCALE * svg.getAttribute("width")}px`);
  plot.dataset.drawn = chart.content.kind;
  plot.setAttribute("aria-label", chart.content.title);
  const isOverflowing = () => plot.scrollWidth > plot.clientWidth + 1;
  if (!isPrinting && isOverflowing() && figure.matches(".table > .grid > *"))
    figure.classList.add("wide");
  const scrolls = isOverflowing();
  if (scrolls) plot.tabIndex = 0;
  figure.querySelector(".sideways")?.toggleAttribute("hidden", !scrolls);
  for (const label of queryAll("text", svg))
    label.classList.toggle("opens", Boolean(findGroupEntry(label)));
  renderDataTable(figure);
}

// Vega flips a tooltip to the pointer's other side, which on a narrow screen is no wider.
function moveTooltipIntoViewport() {
  const tooltip = document.querySelector("#vg-tooltip-element.visible");
  if (!tooltip) return;
  const { left, top, width, height } = tooltip.getBoundingClientRect();
  const { clientWidth, clientHeight } = document.documentElement;
  const clamp = (start, max) => Math.max(TOOLTIP_MARGIN, Math.min(start, max - TOOLTIP_MARGIN));
  tooltip.style.left = `${clamp(left, clientWidth - width)}px`;
  tooltip.style.top = `${clamp(top, clientHeight - height)}px`;
}

// Returns the <dt> that lists the columns of a label such as "Weight +2".
function findGroupEntry(label) {
  const entries = queryAll(".names dt", label.closest("figure"));
  return entries.find((entry) => entry.textContent === label.textContent);
}

function showChart(figure, content) {
  figure.hidden = !content;
  if (!content) return;
  figure.querySelector("h4").textContent = content.title;
  figure.querySelector("figcaption p").textContent = content.note;
  charts.set(figure, { view: charts.get(figure)?.view, content });
  drawChart(figure);
}

// Renders the tooltip values as a table, for keyboard and screen reader users.
function renderDataTable(figure) {
  const view = charts.get(figure)?.view;
  const box = figure.querySelector(".numbers[open] div");
  if (!view || !box) return;
  const tooltips = new Map();
  (function collectTooltips(item) {
    // Deduplicates the marks of one datum, but keeps equal values at different positions.
    if (item.tooltip)
      tooltips.set(JSON.stringify([item.tooltip, item.datum?.position]), item.tooltip);
    item.items?.forEach(collectTooltips);
  })(view.scenegraph().root);
  const createRow = (tag, cells) =>
    createElement("tr", {}, ...cells.map((cell) => createElement(tag, {}, cell)));
  const rows = [...tooltips.values()];
  const table = createElement("table", {}, createRow("th", Object.keys(rows[0] ?? {})));
  for (const row of rows) table.append(createRow("td", Object.values(row)));
  box.replaceChildren(table);
}
