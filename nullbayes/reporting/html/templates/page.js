// Handles the controls, and renders each chart or panel when it approaches the viewport.
"use strict";

// Controls

async function copyCommand(button) {
  const command = button.parentElement.querySelector("pre:not([hidden])");
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  } catch {
    getSelection().selectAllChildren(command);
  }
}

function selectCommandTab(button) {
  const steps = button.closest(".steps");
  const commands = queryAll("pre", steps);
  queryAll(".tabs button", steps).forEach((tab, index) => {
    tab.setAttribute("aria-pressed", tab === button);
    commands[index].hidden = tab !== button;
  });
}

function toggleTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  dataset.theme = (dataset.theme ?? system) === "dark" ? "light" : "dark";
}

function revealElement(target, block) {
  for (let section = target; section; section = section.parentElement) {
    if (section.matches("details")) section.open = true;
  }
  target.scrollIntoView({ block });
  target.tabIndex = -1;
  target.focus({ preventScroll: true });
}

// Default navigation inside a notebook's iframe would load the notebook into the frame.
function followLink(link, event) {
  event.preventDefault();
  const target = document.getElementById(link.getAttribute("href").slice(1));
  if (isTopLevel) history.pushState(history.state, "", link.getAttribute("href"));
  const panel = "column" in link.dataset && target.querySelector(".panel");
  if (panel) {
    target.open = true;
    panel.querySelector("select").selectedIndex = link.dataset.column;
    updatePanel(panel);
  }
  revealElement(panel || target, "start");
}

document.addEventListener("click", (event) => {
  if (!event.target.closest(".plot")) {
    document.getElementById("vg-tooltip-element")?.classList.remove("visible");
  }
  moveTooltipIntoViewport();
  const control = event.target.closest("a, button, .opens");
  if (control?.matches(".copy")) copyCommand(control);
  else if (control?.matches(".tabs *")) selectCommandTab(control);
  else if (control?.matches(".choose *")) toggleVerdict(control);
  else if (control?.matches("#verdicts .clear")) setVerdicts([]);
  else if (control?.matches(".opens")) revealElement(findGroupEntry(control), "nearest");
  else if (control?.matches(".list")) searchFor(control.value);
  else if (control?.matches("#search .all")) runSearch(Infinity);
  else if (control?.matches("#theme")) toggleTheme();
  else if (control?.matches("a")) followLink(control, event);
});
for (const type of ["pointermove", "mousemove"])
  document.addEventListener(type, moveTooltipIntoViewport);
if (verdictBar) {
  restoreVerdicts();
  addEventListener("popstate", renderVerdictBar); // the earlier entry has the earlier verdicts
}
document.addEventListener("input", ({ target }) => {
  if (target.matches("#search input")) runSearch();
});
// After back navigation, browsers restore form values without firing a change event.
addEventListener("pageshow", () =>
  setTimeout(() => {
    for (const panel of queryAll(".panel[data-started]")) {
      if (panel.querySelector("select").selectedIndex !== Number(panel.dataset.started))
        updatePanel(panel);
    }
    if (searchBox?.querySelector("input").value) runSearch();
  }),
);
document.addEventListener("change", ({ target }) => {
  if (target.matches(".panel select")) updatePanel(target.closest(".panel"));
});
document.addEventListener(
  "toggle",
  ({ target }) => {
    if (target.matches(".numbers")) renderDataTable(target.parentElement);
  },
  true,
);

// Lazy rendering

function activateSection(section) {
  if (!section.checkVisibility()) return;
  if (!section.matches(".panel")) drawChart(section);
  else if ("started" in section.dataset) queryAll("figure", section).forEach(drawChart);
  else updatePanel(section);
}

const sections = queryAll(".panel, .chart:not(.panel *)");
const nearViewport = new Set();
const observer = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (isIntersecting) nearViewport.add(target);
      else nearViewport.delete(target);
      if (isIntersecting) setTimeout(activateSection, 0, target);
    }
  },
  { rootMargin: "500px" },
);
sections.forEach((section) => observer.observe(section));
// The observer waits for a first frame, which a browser that takes a screenshot may not paint.
sections
  .filter((section) => section.getBoundingClientRect().top < innerHeight)
  .forEach(activateSection);

let resizeTimer;
addEventListener("resize", () => {
  clearTimeout(resizeTimer);
  resizeTimer = setTimeout(() => nearViewport.forEach(activateSection), 150);
});
addEventListener("beforeprint", () => {
  isPrinting = true;
  sections.forEach(activateSection);
});
addEventListener("afterprint", () => {
  isPrinting = false;
  nearViewport.forEach(activateSection);
});
