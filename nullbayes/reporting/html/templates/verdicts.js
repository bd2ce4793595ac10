// Collects the verdicts that the user clicks on the cards, and shows one command for all of them.
"use strict";

const verdictBar = document.getElementById("verdicts");
const listChosenVerdicts = () => queryAll('.choose [aria-pressed="true"]');

// The command's ends are quoted already. A button's value is only ids and fixed words.
function renderVerdictBar() {
  const values = listChosenVerdicts().map((button) => button.value);
  const { prefix, suffix } = readJsonChild(verdictBar);
  verdictBar.hidden = !values.length;
  verdictBar.querySelector("b").textContent =
    `${formatCount(values.length, "verdict")}, not saved yet.`;
  verdictBar.querySelector("pre").textContent = [prefix, ...values, ...suffix].join(" ");
  // The history entry keeps the verdicts through a reload.
  if (isTopLevel) history.replaceState({ page: verdictBar.dataset.page, values }, "");
}

function toggleVerdict(button) {
  const isChosen = button.ariaPressed !== "true";
  for (const other of queryAll("button", button.parentElement))
    other.ariaPressed = isChosen && other === button;
  renderVerdictBar();
}

function setVerdicts(values) {
  for (const button of queryAll(".choose button")) button.ariaPressed = values.includes(button.value);
  renderVerdictBar();
}

function restoreVerdicts() {
  if (history.state?.page === verdictBar.dataset.page) setVerdicts(history.state.values);
}
