// The what-if calculator of the panel that explains one column.
"use strict";

function formatPercent(rate) {
  if (rate > 0 && rate < 0.001) return "<0.1%";
  if (rate > 0.999 && rate < 1) return ">99.9%";
  return `${Number((100 * rate).toFixed(1))}%`;
}

// Naive Bayes as in `explain --given`: only the first given column of each block is counted.
function computePosterior(prior, given) {
  const predictorByBlock = new Map();
  let odds = Math.log(prior / (1 - prior));
  for (const predictor of given) {
    if (predictorByBlock.has(predictor.block)) continue;
    predictorByBlock.set(predictor.block, predictor);
    const [ifMissing, ifPresent] = predictor[predictor.given];
    odds += Math.log(ifMissing) - Math.log(ifPresent);
  }
  // Without smoothing, evidence can give both classes a score of 0; the prior is used then.
  return { chance: Number.isNaN(odds) ? prior : 1 / (1 + Math.exp(-odds)), predictorByBlock };
}

// `patterns` has a row count for each mask. Bit 0 is the explained column, set if it is missing.
function describeObserved(patterns, given) {
  if (!patterns || given.some(({ bit }) => bit === null))
    return "For the observed count, run nullbayes explain --given.";
  let [missingCount, rowCount] = [0, 0];
  for (const [mask, count] of patterns) {
    if (given.some(({ bit, given }) => Boolean((mask >> bit) & 1) !== (given === "null"))) continue;
    rowCount += count;
    if (mask & 1) missingCount += count;
  }
  if (!rowCount) return "No row matches, so nothing is observed.";
  const share = `${missingCount.toLocaleString("en")} of ${formatCount(rowCount, "matching row")}`;
  return `Observed: ${share} (${formatPercent(missingCount / rowCount)}).`;
}

let radioGroupCount = 0;

function renderPredictorRow(predictor, changed) {
  const name = `predictor-${radioGroupCount++}`;
  const choices = createElement("div", {
    className: "choices",
    role: "radiogroup",
    ariaLabel: predictor.name,
  });
  for (const [value, label] of [
    ["null", "missing"],
    ["", "unknown"],
    ["present", "present"],
  ]) {
    const input = createElement("input", { type: "radio", name, value, autocomplete: "off" });
    input.checked = value === (predictor.given ?? "");
    input.addEventListener("change", () => {
      predictor.given = value;
      changed(predictor);
    });
    choices.append(createElement("label", {}, input, label));
  }
  predictor.remark = createElement("small");
  return createElement(
    "div",
    { className: "predictor" },
    createElement("span", {}, predictor.name, predictor.remark),
    choices,
  );
}

function renderWhatIf(box, name, { missing, rows, predictors, patterns }) {
  const prior = missing / rows;
  let given = predictors.filter((predictor) => predictor.given); // in the order that they were set
  function update(changed) {
    given = [...new Set([...given, changed])].filter((predictor) => predictor?.given);
    const { chance, predictorByBlock } = computePosterior(prior, given);
    const output = box.querySelector("output");
    output.textContent = formatPercent(chance);
    output.dataset.posterior = chance;
    const before = given.length ? `, from ${formatPercent(prior)}` : "";
    box.querySelector(".answer span").textContent = `${given.length ? "estimated " : ""}chance that ${name} is missing${before}`;
    box.querySelector(".observed").textContent = describeObserved(patterns, given);
    box.querySelector(".meter i").style.width = `${100 * chance}%`;
    box.querySelector(".meter b").style.left = `${100 * prior}%`;
    for (const predictor of predictors) {
      const representative = predictor.given ? predictorByBlock.get(predictor.block) : predictor;
      predictor.remark.textContent =
        representative === predictor ? "" : `counts once with ${representative.name}`;
    }
  }
  box.hidden = !predictors.length;
  box
    .querySelector(".predictors")
    .replaceChildren(...predictors.map((predictor) => renderPredictorRow(predictor, update)));
  update();
}

function updatePanel(panel) {
  const select = panel.querySelector("select");
  const column = readJsonChild(panel, select.selectedIndex);
  renderWhatIf(
    panel.querySelector(".what-if"),
    select.selectedOptions[0].textContent,
    column.whatIf,
  );
  panel.querySelector(".quiet").hidden = column.figures.some(Boolean);
  queryAll("figure", panel).forEach((figure, index) => showChart(figure, column.figures[index]));
  panel.querySelector(".stack").hidden = !column.whatIf.predictors.length && !column.figures[0];
  panel.dataset.started = select.selectedIndex;
}
