// Picks out the setting that is pointed at, and gives its values. Vega leaves each SVG element's item in `__data__`.
"use strict";

const REACH_PIXELS = 40;
const readout = document.getElementById("readout");

function marksOf(chart) {
  return [...chart.canvas.querySelectorAll(".role-mark > *")].filter((node) => node.__data__?.datum);
}

function isLine(node) {
  return node.__data__.mark.marktype === "line";
}

// Returns the items that a node draws: all of a line's that have a value, or else its only one.
function itemsOf(node) {
  return isLine(node) ? node.__data__.mark.items.filter((item) => item.defined !== false) : [node.__data__];
}

function least(items, size) {
  return items.reduce((best, item) => (size(item) < size(best) ? item : best), items[0]);
}

// Returns a node's item that is nearest to the pointer, and how far the pointer is from what the node draws.
function nearestOf(node, event) {
  const pointer = new DOMPoint(event.clientX, event.clientY).matrixTransform(node.parentNode.getScreenCTM().inverse());
  const items = itemsOf(node);
  const item = least(items, (one) => Math.abs(one.x - pointer.x));
  if (!isLine(node)) {
    const { x1, x2, y1, y2 } = item.bounds;
    const outside = Math.hypot(Math.max(x1 - pointer.x, 0, pointer.x - x2), Math.max(y1 - pointer.y, 0, pointer.y - y2));
    const fromMiddle = Math.hypot((x1 + x2) / 2 - pointer.x, (y1 + y2) / 2 - pointer.y);
    return { node, item, distance: outside + fromMiddle / 100 };
  }
  const distances = items.map((one, index) => distanceToSegment(pointer, one, items[index + 1] ?? one));
  return { node, item, distance: Math.min(...distances) };
}

function distanceToSegment(point, from, to) {
  const across = to.x - from.x;
  const up = to.y - from.y;
  const along = ((point.x - from.x) * across + (point.y - from.y) * up) / (across ** 2 + up ** 2) || 0;
  const share = Math.min(Math.max(along, 0), 1);
  return Math.hypot(from.x + share * across - point.x, from.y + share * up - point.y);
}

function pointAt(chart, event) {
  const targets = marksOf(chart).filter((node) => ["line", "symbol", "text", "rect"].includes(node.__data__.mark.marktype));
  const found = least(targets.map((node) => nearestOf(node, event)), (one) => one.distance);
  if (!found || found.distance > REACH_PIXELS) return pickNothing(chart);

  const { datum } = found.item;
  if (chart.hasCurves) pickCurve(chart, datum, event);
  else pick(chart, datum, [nameOf(chart, datum), datum.text], event);
}

// Gives one curve's values in every panel, at the step that is nearest to `step`.
function pickCurve(chart, { setting, seed, step }, place) {
  const found = new Map();
  for (const node of marksOf(chart)) {
    const { datum, mark } = node.__data__;
    if (datum.setting !== setting || datum.seed !== seed || mark.marktype === "area") continue;
    const earlier = found.has(datum.panel) ? [found.get(datum.panel)] : [];
    const candidates = [...earlier, ...itemsOf(node).map((item) => ({ node, item }))];
    if (candidates.length) found.set(datum.panel, least(candidates, (one) => Math.abs(one.item.datum.step - step)));
  }
  const points = [...found.values()].sort((a, b) => a.item.datum.panel - b.item.datum.panel);
  if (!points.length) return pick(chart, { setting }, [chart.params.labels[setting]], place);

  const first = points[0].item.datum;
  chart.step = first.step;
  const seeds = seed === undefined ? `, mean of ${first.seeds} seed(s)` : "";
  const values = points.map(({ item }) => valueText(chart, item.datum, first.step));
  pick(chart, { setting, seed }, [nameOf(chart, first), `step ${first.step}${seeds}`, ...values], place);
  for (const { node, item } of points) {
    node.parentNode.append(svgElement("circle", { class: "dot", cx: item.x, cy: item.y, r: 4 }));
  }
}

function valueText(chart, datum, step) {
  const title = chart.params.names[datum.panel];
  const value = chart.params.smoothing > 1 ? `${number(datum.value)} smoothed, ${number(datum.raw)} raw` : number(datum.raw);
  return `${title}: ${value}${datum.step === step ? "" : ` (step ${datum.step})`}`;
}

function number(value) {
  if (typeof value !== "number") return "-";
  const isSmall = value !== 0 && Math.abs(value) < 0.01;
  return isSmall ? value.toPrecision(2) : value.toFixed(Math.abs(value) < 10 ? 3 : 1);
}

function nameOf(chart, datum) {
  const label = chart.params.labels?.[datum.setting] ?? chart.params.names[datum.panel];
  const seed = datum.seed === undefined ? "" : ` seed=${datum.seed}`;
  return `${label}${seed}${datum.unfinished ? ` (${datum.unfinished}, unfinished)` : ""}`;
}

function pick(chart, { setting, seed }, [name, ...lines], place) {
  pickNothing(chart);
  for (const node of marksOf(chart)) {
    const { datum } = node.__data__;
    const isOtherSeed = chart.hasCurves && seed !== undefined && datum.seed !== seed;
    node.classList.toggle("dim", datum.setting !== undefined && (datum.setting !== setting || isOtherSeed));
    node.classList.toggle("bold", isLine(node) && datum.setting === setting && datum.seed === seed);
  }
  chart.figure.querySelectorAll(".settings label")[setting]?.classList.add("picked");

  readout.replaceChildren(element("strong", {}, name), ...lines.map((line) => element("div", {}, line)));
  readout.hidden = false;
  const { width, height } = readout.getBoundingClientRect();
  const above = place.clientY - height - 16;
  readout.style.left = `${Math.max(4, Math.min(place.clientX + 16, document.documentElement.clientWidth - width - 4))}px`;
  readout.style.top = `${place.below || above < 0 ? place.clientY + 16 : above}px`;
}

function pickNothing(chart) {
  for (const node of chart.figure.querySelectorAll(".dim, .bold, .picked")) node.classList.remove("dim", "bold", "picked");
  for (const dot of chart.canvas.querySelectorAll(".dot")) dot.remove();
  readout.hidden = true;
}
