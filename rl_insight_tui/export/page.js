// Draws the data of page.py. Names reach the page only through textContent and fillText.
"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const canvas = document.querySelector("canvas"), pen = canvas.getContext("2d"), scroller = byId("scroller");
const RULER = 40, ROW = Math.max(14, Math.min(26, Math.floor(480 / data.lanes.length)));
const FONT = "12px system-ui, sans-serif", UNITS = [["s", 1e9], ["ms", 1e6], ["µs", 1e3], ["ns", 1]];

// How many of the sorted items have a key of at most `value`.
function countUpTo(items, value, key = (item) => item) {
  let low = 0, high = items.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (key(items[middle]) <= value) low = middle + 1; else high = middle;
  }
  return low;
}

function runningTotals(values, first) {
  let total = 0;
  return Float64Array.from([...first, ...values], (value) => (total += value));
}

for (const lane of data.lanes) {
  lane.cuts = runningTotals(lane.cuts, []);
  lane.work = lane.work.map((times) => runningTotals(times, [0]));
}

// Compute, comm and copy time before an instant.
function workBefore(lane, time) {
  const at = Math.max(0, Math.min(countUpTo(lane.cuts, time) - 1, lane.cuts.length - 2));
  const part = (time - lane.cuts[at]) / (lane.cuts[at + 1] - lane.cuts[at]);
  return lane.work.map((totals) => totals[at] + part * (totals[at + 1] - totals[at]));
}

function shares(lane, start, end) {
  const before = workBefore(lane, start);
  return workBefore(lane, end).map((time, state) => (time - before[state]) / (end - start));
}

// Long stretches that no lane captured are folded, so a place along the page is not always a time.
const { times, places, ratios } = data.axis;
function placeOf(time) {
  const at = Math.max(0, countUpTo(times, time) - 1);
  return places[at] + (time - times[at]) / ratios[at];
}
function timeOf(place) {
  const at = Math.max(0, countUpTo(places, place) - 1);
  return times[at] + (place - places[at]) * ratios[at];
}

const whole = data.bounds.map(placeOf);
let view = data.opening.map(placeOf), marked = null, left = 0, width = 0, dragX = null;
const xOf = (time) => left + ((placeOf(time) - view[0]) / (view[1] - view[0])) * (width - left);
const placeAt = (x) => view[0] + ((x - left) / (width - left)) * (view[1] - view[0]);
const phaseOf = (span) => data.phases.at(span[2]);

// Minutes begin at ten of them, and hours at three, so that short runs keep their seconds.
function unitOf(time) {
  if (time >= 600e9) return time >= 10800e9 ? ["h", 3600e9] : ["min", 60e9];
  return UNITS.find(([, size]) => time >= size) ?? UNITS[0];
}

function timeText(time, resolution = time / 100, largest = time) {
  const [unit, size] = unitOf(largest);
  const decimals = time ? Math.ceil(Math.log10(size / Math.max(resolution, 1)) - 1e-9) : 0;
  return `${(time / size).toFixed(Math.max(0, decimals))} ${unit}`;
}

function drawLane(lane, top, first, last) {
  const height = ROW - 3;
  for (let at = countUpTo(lane.spans, first, (span) => span[1]); lane.spans[at]?.[0] < last; at++) {
    const span = lane.spans[at], from = Math.max(left, xOf(span[0])), to = Math.min(width, xOf(span[1]));
    pen.fillStyle = phaseOf(span).ink;
    pen.globalAlpha = data.shades[lane.hasStates ? 0 : 2];
    pen.fillRect(from, top, to - from, height);
    for (let x = Math.floor(from); lane.hasStates && x < to; x++) {
      const start = Math.max(span[0], timeOf(placeAt(x))), end = Math.min(span[1], timeOf(placeAt(x + 1)));
      if (end <= start) continue;
      const [compute, comm, copy] = shares(lane, start, end).map((share) => share * height);
      const edge = Math.max(x, from), wide = Math.min(x + 1, to) - edge;
      pen.globalAlpha = data.shades[2];
      pen.fillRect(edge, top + height - compute, wide, compute);
      pen.globalAlpha = data.shades[1] - data.shades[0];
      pen.fillRect(edge, top + height - compute - comm - copy, wide, comm + copy);
    }
  }
  pen.globalAlpha = 1;
  pen.fillStyle = marked?.lanes.includes(lane.label) ? "#ff875f" : "#e4e4e4";
  pen.fillText(lane.label, 0, top + height / 2 + 4, left - 8);
}

function drawMarks(marks, y, colour) {
  let free = left - 1;
  pen.fillStyle = colour;
  for (const [time, label] of marks) {
    const x = Math.round(xOf(time));
    if (x < free || x + 4 + pen.measureText(label).width > width) continue;
    pen.fillRect(x, y - 11, 1, 15);
    pen.fillText(label, x + 4, y);
    free = x + pen.measureText(label).width + 12;
  }
}

function drawRuler(first, last) {
  const least = Math.max(1, ((view[1] - view[0]) * 110) / (width - left));
  const size = unitOf(last)[1];
  const tick = [1, 2, 5, 10].map((n) => n * size * 10 ** Math.floor(Math.log10(least / size))).find((t) => t >= least);
  const marks = [];
  times.forEach((time, at) => {
    const start = at ? Math.max(time, first) : first, end = Math.min(times[at + 1] ?? last, last);
    if (ratios[at] > 1 && start < end) marks.push([start, "//"]);
    else for (let t = Math.ceil(start / tick) * tick; t < end; t += tick) marks.push([t, timeText(t, tick, last)]);
  });
  pen.clearRect(0, 0, width, RULER);
  const steps = data.steps.slice(Math.max(0, countUpTo(data.steps, first, (step) => step[0]) - 1));
  drawMarks(steps.map(([time, step]) => [Math.max(time, first), `step ${step}`]), 13, "#e4e4e4");
  drawMarks(marks, 31, "#9e9e9e");
  byId("range").textContent = `${timeText(first, tick / 10, last)} to ${timeText(last, tick / 10, last)}`;
}

function draw() {
  byId("tall").style.height = `${RULER + ROW * data.lanes.length}px`;
  width = scroller.clientWidth;
  const height = scroller.clientHeight, [first, last] = view.map(timeOf);
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = FONT;
  left ||= Math.ceil(Math.min(220, Math.max(...data.lanes.map((lane) => pen.measureText(lane.label).width)))) + 10;
  data.lanes.forEach((lane, row) => {
    const top = RULER + row * ROW - scroller.scrollTop;
    if (top > RULER - ROW && top < height) drawLane(lane, top, first, last);
  });
  pen.fillStyle = "#ffffff";
  for (const x of marked?.bounds.map(xOf) ?? []) if (x >= left) pen.fillRect(x, RULER, 1, height);
  drawRuler(first, last);
}

function show(start, end) {
  const size = Math.min(Math.max(end - start, 100), whole[1] - whole[0]);
  const first = Math.max(whole[0], Math.min(start, whole[1] - size));
  view = [first, first + size];
  draw();
}
const zoom = (by, at = (view[0] + view[1]) / 2) => show(...view.map((place) => at + (place - at) * by));
const pan = (share) => show(...view.map((place) => place + share * (view[1] - view[0])));
function fit(bounds) {
  const [start, end] = bounds.map(placeOf), margin = (end - start) / 4;
  if (end > start) show(start - margin, end + margin); else draw();
}

function under(event) {
  const lane = event.offsetY >= RULER && data.lanes[Math.floor((event.offsetY - RULER + scroller.scrollTop) / ROW)];
  if (!lane || event.offsetX < left) return [];
  const time = timeOf(placeAt(event.offsetX)), span = lane.spans[countUpTo(lane.spans, time, (s) => s[1])];
  return [lane, span?.[0] <= time ? span : null];
}

function describe(lane, span) {
  const lines = [lane.host ? `${lane.label} on ${lane.host}` : lane.label];
  if (!span) return [...lines, "not captured"];
  lines.push(`${phaseOf(span).name}${span[3] < 0 ? "" : `, step ${span[3]}`}: ${timeText(span[1] - span[0])}`);
  if (!lane.hasStates) return lines;
  const busy = shares(lane, span[0], span[1]), all = [...busy, Math.max(0, 1 - busy[0] - busy[1] - busy[2])];
  const states = ["compute", "comm", "copy", "idle"].map((name, at) => `${name} ${(100 * all[at]).toFixed(1)}%`);
  return [...lines, states.join("  ")];
}

canvas.onpointerdown = (event) => {
  dragX = event.clientX;
  canvas.setPointerCapture(event.pointerId);
};
canvas.onpointerup = canvas.onpointercancel = () => (dragX = null);
canvas.onpointerleave = () => (byId("tip").hidden = true);
canvas.onpointermove = (event) => {
  if (dragX !== null) {
    pan((dragX - event.clientX) / (width - left));
    dragX = event.clientX;
  }
  const [lane, span] = under(event), tip = byId("tip");
  tip.hidden = !lane;
  if (!lane) return;
  tip.textContent = describe(lane, span).join("\n");
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - 440))}px`;
  tip.style.top = `${event.clientY + 14}px`;
};
canvas.ondblclick = (event) => {
  const [, span] = under(event);
  if (span) fit(span.slice(0, 2));
};
canvas.addEventListener("wheel", (event) => {
  if (event.ctrlKey || event.metaKey) zoom(Math.exp(Math.max(-0.4, Math.min(0.4, event.deltaY / 100))), placeAt(event.offsetX));
  else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / width);
  else return;
  event.preventDefault();
}, { passive: false });
const keys = { w: () => zoom(0.5), s: () => zoom(2), a: () => pan(-0.2), d: () => pan(0.2) };
keys[0] = () => {
  marked = null;
  show(...whole);
};
onkeydown = (event) => void (event.ctrlKey || event.metaKey || event.altKey || keys[event.key]?.());
[byId("in").onclick, byId("out").onclick, byId("fit").onclick] = [keys.w, keys.s, keys[0]];
onresize = scroller.onscroll = draw;

function add(parent, tag, text = "") {
  return Object.assign(parent.appendChild(document.createElement(tag)), { textContent: text });
}
function addToLegend(name, ink, opacity) {
  const entry = add(byId("legend"), "span");
  Object.assign(add(entry, "i").style, { background: ink, opacity });
  entry.append(name);
  byId("legend").append(" ");
}

document.title = data.name;
byId("headline").textContent = data.headline;
const shown = new Set(data.lanes.flatMap((lane) => lane.spans.map(phaseOf)));
for (const phase of data.phases.filter((phase) => shown.has(phase)).slice(0, 40)) addToLegend(phase.name, phase.ink, 1);
if (data.lanes.some((lane) => lane.hasStates)) {
  add(byId("legend"), "br");
  ["compute", "comm or copy", "idle"].forEach((name, at) => addToLegend(name, "#ffffff", data.shades[2 - at]));
  byId("legend").append("A bar's height is its share of the time. Black is not captured.");
}
for (const finding of data.findings) {
  const button = add(add(byId("findings"), "li"), "button");
  add(button, "b", finding.title);
  button.append(`: ${finding.message}`);
  add(button, "small", finding.hint);
  button.onclick = () => {
    marked = finding;
    scroller.scrollTop = (data.lanes.findIndex((lane) => finding.lanes.includes(lane.label)) - 4) * ROW;
    fit(finding.bounds);
    scrollTo(0, 0);
  };
}
for (const note of data.findings.length ? data.notes : ["No single fault stands out beyond what the verdict says.", ...data.notes]) add(byId("notes"), "p", note);
draw();
