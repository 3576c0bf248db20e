// Draws each figure once it comes near the screen, and gives curves their switches. A sweep's curves share them.
"use strict";

const charts = [];

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

async function load(figure) {
  const { spec, layouts } = await unpack(figure.dataset.chart);
  const params = Object.fromEntries(spec.params.map(({ name, value }) => [name, value]));
  const canvas = element("div", { className: "canvas" });
  const sweep = figure.closest(".sweep").id;
  const chart = { figure, spec, layouts, params, canvas, sweep, hasCurves: "eachSeed" in params, step: 1e15 };
  charts.push(chart);

  canvas.onpointermove = canvas.onpointerdown = (event) => pointAt(chart, event);
  figure.onpointerleave = (event) => event.pointerType === "touch" || pickNothing(chart);
  figure.querySelector("figcaption").after(canvas, ...(chart.hasCurves ? switches(chart) : []));
  await draw(chart);
}

function isOn(chart, name, byDefault = true) {
  return state.choices[`${chart.sweep} ${name}`] ?? byDefault;
}

// The switch of a setting outlasts a change in its number of seeds.
function settingName(chart, setting) {
  return `setting ${chart.params.labels[setting].replace(/ \(n=\d+\)$/, "")}`;
}

function layoutOf(chart) {
  return chart.layouts.findLast(([width]) => width <= chart.figure.clientWidth) ?? chart.layouts[0];
}

// Draws one at a time, so that the last switch that was set is the one that shows.
function draw(chart) {
  chart.drawing = Promise.allSettled([chart.drawing]).then(() => drawNow(chart));
  return chart.drawing;
}

async function drawNow(chart) {
  const spec = structuredClone(chart.spec);
  chart.layout = layoutOf(chart);
  [, spec.columns, spec.spec.width] = chart.layout;
  if (chart.hasCurves) {
    const isShown = ({ setting, seed }) => isOn(chart, settingName(chart, setting)) && isOn(chart, `seed ${seed}`);
    spec.data.values = spec.data.values.filter(isShown);
    for (const param of spec.params.filter(({ name }) => name === "bands" || name === "eachSeed")) {
      param.value = isOn(chart, param.name, param.value);
    }
    for (const box of chart.figure.querySelectorAll("input")) box.checked = isOn(chart, box.name, box.defaultChecked);
    const hidden = chart.figure.querySelectorAll(".seeds input:not(:checked)").length;
    chart.figure.querySelector(".switches mark").textContent = hidden ? `${hidden} seed(s) hidden, and not in these means` : "";
  }

  // The policy forbids `eval`, so Vega interprets its expressions.
  const options = { renderer: "svg", ast: true, actions: false, defaultStyle: false, tooltip: false, hover: false };
  options.logLevel = 1; // Only errors: it warns of each layer that is switched off.
  if (chart.hasCurves) options.patch = (compiled) => ({ ...compiled, legends: [] }); // The switches are the legend.
  const drawn = element("div");
  const { view } = await vegaEmbed(drawn, { ...spec, background: "transparent" }, options);
  view.finalize();
  chart.canvas.replaceChildren(drawn);
}

function setSwitches(sweep, names, value) {
  for (const name of names) state.choices[`${sweep} ${name}`] = value;
  history.replaceState(state, "");
  for (const chart of charts.filter((one) => one.sweep === sweep && one.hasCurves)) draw(chart);
}

function toggle(chart, name, byDefault, ...content) {
  const box = element("input", { type: "checkbox", name, defaultChecked: byDefault });
  box.onchange = () => setSwitches(chart.sweep, [name], box.checked);
  return element("label", {}, box, ...content);
}

// Returns buttons that set all of these switches at once.
function allOrNone(chart, labels) {
  return Object.entries({ All: true, None: false }).map(([text, value]) => {
    const button = element("button", { type: "button" }, text);
    button.onclick = () => setSwitches(chart.sweep, labels.map((label) => label.control.name), value);
    return button;
  });
}

function switches(chart) {
  const settings = chart.params.labels.map((_, setting) => legendEntry(chart, setting));
  const numbers = [...new Set(chart.spec.data.values.map(({ seed }) => seed))].sort((a, b) => a - b);
  const seeds = numbers.map((seed) => toggle(chart, `seed ${seed}`, true, `${seed}`));
  const summary = element("summary", {}, "Seeds in these curves");
  const options = [
    toggle(chart, "bands", chart.params.bands, "± one standard deviation"),
    toggle(chart, "eachSeed", false, "A line for each seed"),
    element("details", {}, summary, element("div", { className: "switches seeds" }, ...seeds, ...allOrNone(chart, seeds))),
    element("mark"),
  ];
  return [
    element("div", { className: "switches settings" }, ...settings, ...allOrNone(chart, settings)),
    element("div", { className: "switches" }, ...options),
  ];
}

function legendEntry(chart, setting) {
  const look = { d: "M0,6H26", stroke: chart.params.colours[setting], "stroke-dasharray": chart.params.dashes[setting] };
  const key = svgElement("svg", {}, svgElement("path", look));
  const label = toggle(chart, settingName(chart, setting), true, key, chart.params.labels[setting]);

  const show = (step) => {
    // Under the legend, the values hide neither the curves nor the other labels.
    const place = { clientX: label.getBoundingClientRect().left, clientY: label.parentNode.getBoundingClientRect().bottom - 12 };
    pickCurve(chart, { setting, step }, { ...place, below: true });
  };
  label.onpointerenter = label.control.onfocus = () => show(chart.step);
  label.onpointerleave = label.control.onblur = () => pickNothing(chart);
  label.onkeydown = (event) => {
    const steps = chart.spec.data.values.find((curve) => curve.setting === setting)?.step ?? [];
    if (event.key === "ArrowLeft") show(steps.findLast((step) => step < chart.step) ?? chart.step);
    if (event.key === "ArrowRight") show(steps.find((step) => step > chart.step) ?? chart.step);
  };
  return label;
}

const figures = window.vegaEmbed ? [...document.querySelectorAll("figure")] : [];
const loads = new Map();

function loadOnce(figure) {
  if (!loads.has(figure)) loads.set(figure, load(figure));
  return loads.get(figure);
}

const watcher = new IntersectionObserver(
  (entries) => entries.filter((entry) => entry.isIntersecting).forEach((entry) => loadOnce(entry.target)),
  { rootMargin: "100% 0px" },
);
for (const figure of figures) watcher.observe(figure);

addEventListener("resize", () => charts.filter((chart) => layoutOf(chart) !== chart.layout).forEach(draw));
addEventListener("scroll", () => (readout.hidden = true));

// After a reload, what was above the reader has to have its height again before the page can scroll back.
if (state.scroll) {
  const { scroll } = state;
  delete state.scroll;
  const above = figures.filter((figure) => figure.checkVisibility() && figure.offsetTop < scroll + innerHeight);
  Promise.all(above.map(loadOnce)).then(() => scrollTo(0, scroll));
}
