// Brings page.html to life. Names from the run reach the page only through textContent and fillText.
"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const dataOf = (figure) => JSON.parse(figure.querySelector("script").textContent);
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

// How many of the sorted items have a key of at most `value`.
function countUpTo(items, value, key = (item) => item) {
  let low = 0, high = items.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (key(items[middle]) <= value) low = middle + 1; else high = middle;
  }
  return low;
}

function runningTotals(values) {
  let total = 0;
  return Float64Array.from(values, (value) => (total += value));
}

// Tables

const ROWS_AT_FIRST = 15, ROWS_PRINTED = 256, LONG_TEXT = 40;

for (const table of all("table")) {
  const titles = all("th", table).map((cell) => cell.textContent), rows = table.tBodies[0].rows;
  for (const cell of all("td", table)) {
    cell.dataset.title = titles[cell.cellIndex].trim();
    cell.classList.toggle("long", cell.textContent.length > LONG_TEXT);
  }
  table.classList.add("titled");
  const count = rows.length.toLocaleString("en");
  if (rows.length > ROWS_PRINTED) {
    table.parentNode.after(make("p", { className: "note only-printed", textContent: `The first ${ROWS_PRINTED} of ${count} rows are printed.` }));
  }
  if (rows.length <= ROWS_AT_FIRST + 5) continue;
  const button = make("button");
  button.onclick = () => {
    const isFolded = table.classList.toggle("folded");
    button.textContent = isFolded ? `Show all ${count} rows` : `Show the first ${ROWS_AT_FIRST}`;
    button.ariaExpanded = !isFolded;
  };
  button.onclick();
  table.parentNode.after(button);
}

// Charts over steps

function chart(figure) {
  const readings = dataOf(figure), plot = figure.querySelector(".plot");
  const cursor = make("span", { className: "cursor" });
  let column = -1;

  function cover(element, first, last) {
    Object.assign(element.style, { left: `${(100 * first) / readings.length}%`, width: `${(100 * (last - first + 1)) / readings.length}%` });
    plot.append(element);
  }

  function read(wanted) {
    column = clamp(wanted, 0, readings.length - 1);
    cover(cursor, column, column);
    figure.querySelector(".reading").textContent = readings[column][2];
  }

  plot.onpointerdown = plot.onpointermove = (event) => {
    const box = plot.getBoundingClientRect();
    if (box.width) read(Math.floor(((event.clientX - box.left) / box.width) * readings.length));
  };
  plot.onfocus = () => read(column < 0 ? readings.length : column);
  plot.onkeydown = (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1, Home: -readings.length, End: readings.length }[event.key];
    if (!by) return;
    read(column + by);
    event.preventDefault();
  };

  function mark(finding) {
    for (const band of all(".band", plot)) band.remove();
    const steps = finding?.steps ?? [];
    const isStruck = readings.map(([first, last]) => countUpTo(steps, last) > countUpTo(steps, first - 1));
    isStruck.forEach((is, at) => {
      if (is && !isStruck[at - 1]) cover(make("span", { className: "band" }), at, [...isStruck, false].indexOf(false, at) - 1);
    });
    if (steps.length) read(isStruck.indexOf(true));
  }

  return { figure, focused: plot, mark, canShow: (finding) => finding.steps.length > 0, name: "chart" };
}

// The timeline

const RULER = 40, EVENT_ROW = 18, LEAST_PLOT = 40, PRINTED_WIDTH = 760, PRINTED_ROWS = 16, IDLE_OPACITY = 0.2;
const FONT = "12px system-ui, sans-serif", UNITS = [["s", 1e9], ["ms", 1e6], ["µs", 1e3], ["ns", 1]];

// Minutes begin at ten of them, and hours at three, so that short runs keep their seconds.
function unitOf(time) {
  if (time >= 600e9) return time >= 10800e9 ? ["h", 3600e9] : ["min", 60e9];
  return UNITS.find(([, size]) => time >= size) ?? UNITS[0];
}

function instantText(time, resolution, largest = time) {
  const [unit, size] = unitOf(largest);
  const decimals = time ? Math.ceil(Math.log10(size / Math.max(resolution, 1)) - 1e-9) : 0;
  return `${(time / size).toFixed(clamp(decimals, 0, 12))} ${unit}`;
}

// Three significant digits, as the commands give them.
function durationText(time) {
  const [unit, size] = [["h", 3600e9], ...UNITS].find(([, each]) => time / each >= 0.9995) ?? UNITS[3], value = time / size;
  return `${value.toFixed(value >= 99.95 || size === 1 ? 0 : value >= 9.995 ? 1 : 2)} ${unit}`;
}

// Spans, gaps and events are all [start, end, ...], sorted and apart within their row.
const firstAfter = (intervals, time) => countUpTo(intervals, time, (each) => each[1]);

function intervalAt(intervals, time, slack = 0) {
  const exact = intervals[firstAfter(intervals, time)], near = intervals[firstAfter(intervals, time - slack)];
  return exact?.[0] <= time ? exact : near?.[0] <= time + slack ? near : undefined;
}

function unpacked([starts, lengths, labels]) {
  return Array.from(runningTotals(starts), (start, at) => [start, start + lengths[at], labels?.[at]]);
}

// Compute, communication and copy time before an instant.
function workBefore(lane, time) {
  const at = clamp(countUpTo(lane.cuts, time) - 1, 0, lane.cuts.length - 2);
  const part = (time - lane.cuts[at]) / (lane.cuts[at + 1] - lane.cuts[at]);
  return lane.work.map((totals) => totals[at] + part * (totals[at + 1] - totals[at]));
}

function shares(lane, start, end) {
  const before = workBefore(lane, start);
  return workBefore(lane, end).map((time, state) => (time - before[state]) / (end - start));
}

function timeline(figure) {
  const data = dataOf(figure), scroller = figure.querySelector(".scroller"), canvas = scroller.querySelector("canvas");
  const say = (part, text) => (figure.querySelector(part).textContent = text);
  const laneHeight = clamp(Math.floor(480 / data.lanes.length), 16, 30);
  const causes = new Map(data.causes.map(([lane, start, cause]) => [`${lane} ${start}`, cause]));
  const phaseOf = (span) => data.phases.at(span[2]);
  for (const lane of data.lanes) {
    lane.cuts = runningTotals(lane.cuts);
    lane.work = lane.work.map((times) => runningTotals([0, ...times]));
    lane.gaps = unpacked(lane.gaps);
    lane.row = { lane, height: laneHeight };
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
  let view = data.opening.map(placeOf), marked = null, cursor = null, rows = [], left = 0, width = 0;
  let opened = data.lanes.length === 1 ? data.lanes[0] : null;
  const xOf = (time) => left + ((placeOf(time) - view[0]) / (view[1] - view[0])) * (width - left);
  const placeAt = (x) => view[0] + ((x - left) / (width - left)) * (view[1] - view[0]);
  const pixel = () => (view[1] - view[0]) / Math.max(1, width - left);

  // A row for each track and depth, the device's first. An event lies below those that hold it.
  function eventRows(lane) {
    if (lane.eventRows) return lane.eventRows;
    const tracks = new Map();
    for (const event of unpacked(lane.events)) {
      const [, track, onDevice] = data.labels[event[2]];
      if (!tracks.has(track)) tracks.set(track, []);
      const levels = tracks.get(track);
      let row = levels.find((each) => each.events.at(-1)[1] <= event[0]);
      if (!row) levels.push((row = { lane, track, onDevice, events: [], height: EVENT_ROW }));
      row.events.push(event);
    }
    return (lane.eventRows = [...tracks.values()].sort((a, b) => b[0].onDevice - a[0].onDevice).flat());
  }

  function layOut() {
    const [first, last] = view.map(timeOf), isInView = (row) => row.events[firstAfter(row.events, first)]?.[0] < last;
    rows = data.lanes.flatMap((lane) => [lane.row, ...(lane === opened ? eventRows(lane).filter(isInView) : [])]);
    let top = 0;
    for (const row of rows) [row.top, top] = [top, top + row.height];
    if (cursor && !rows.includes(cursor.row)) cursor.row = cursor.row.lane.row;
    return top;
  }

  function penFor(target, height, themed, scale) {
    Object.assign(target, { width: width * scale, height: height * scale });
    const pen = target.getContext("2d"), style = getComputedStyle(themed), known = {};
    pen.scale(scale, scale);
    pen.font = FONT;
    pen.colour = (name) => (known[name] ??= style.getPropertyValue(`--${name}`));
    const tile = make("canvas", { width: 6, height: 6 }), dots = tile.getContext("2d");
    dots.fillStyle = pen.colour("paper");
    for (let x = 0; x < 6; x++) for (const y of [5 - x, (6 - x) % 6]) dots.fillRect(x, y, 1, 1);
    pen.stripes = pen.createPattern(tile, "repeat");
    const longest = data.lanes.reduce((most, lane) => Math.max(most, pen.measureText(`▸ ${lane.label}`).width), opened ? 90 : 0);
    left = Math.ceil(Math.min(longest + 8, 220, 0.3 * width));
    return pen;
  }

  // The end of a lane's name tells it from its peers, so a label loses its start.
  function fitted(pen, text, room, keepsEnd) {
    for (let count = Math.min(text.length, Math.floor(room / 4)); count > 2; count--) {
      const cut = count === text.length ? text : keepsEnd ? `…${text.slice(-count)}` : `${text.slice(0, count)}…`;
      if (pen.measureText(cut).width <= room) return cut;
    }
    return text.length <= 2 ? text : "";
  }

  function* inView(intervals) {
    const [first, last] = view.map(timeOf);
    for (let at = firstAfter(intervals, first); intervals[at]?.[0] < last; at++) {
      yield [intervals[at], Math.max(left, xOf(intervals[at][0])), Math.min(width, xOf(intervals[at][1]))];
    }
  }

  function drawLane(pen, lane, top) {
    const height = laneHeight - 3, bottom = top + height;
    for (const [span, from, to] of inView(lane.spans)) {
      const busy = new Path2D(), moving = new Path2D();
      for (let x = Math.floor(from); lane.hasStates && x < to; x++) {
        const start = Math.max(span[0], timeOf(placeAt(x))), end = Math.min(span[1], timeOf(placeAt(x + 1)));
        if (end <= start) continue;
        const [compute, comm, copy] = shares(lane, start, end).map((share) => share * height);
        const edge = Math.max(x, from), wide = Math.min(x + 1, to) - edge;
        busy.rect(edge, bottom - compute - comm - copy, wide, compute + comm + copy);
        moving.rect(edge, bottom - compute - comm - copy, wide, comm + copy);
      }
      pen.fillStyle = pen.colour(phaseOf(span).ink);
      pen.globalAlpha = lane.hasStates ? IDLE_OPACITY : 1;
      pen.fillRect(from, top, to - from, height);
      pen.globalAlpha = 1;
      pen.fill(busy);
      pen.fillStyle = pen.stripes;
      pen.fill(moving);
    }
    pen.fillStyle = pen.colour("text");
    for (const [gap, from, to] of inView(lane.gaps)) {
      if (to - from < 70) continue;
      const text = `idle ${durationText(gap[1] - gap[0])}`;
      pen.fillText(text, (from + to - pen.measureText(text).width) / 2, top + height / 2 + 4);
    }
    const arrow = lane.events[0].length ? (lane === opened ? "▾ " : "▸ ") : "";
    pen.fillStyle = pen.colour(marked?.lanes.includes(lane.label) ? "alert" : "text");
    pen.fillText(arrow + fitted(pen, lane.label, left - 4 - pen.measureText(arrow).width, true), 0, top + height / 2 + 4);
  }

  function drawEvents(pen, row, top, isNamed) {
    for (const [event, from, to] of inView(row.events)) {
      pen.fillStyle = pen.colour(row.onDevice ? "device-event" : "host-event");
      pen.fillRect(from, top, Math.max(1, to - from - 1), EVENT_ROW - 2);
      if (to - from < 30) continue;
      pen.fillStyle = pen.colour("text");
      pen.fillText(fitted(pen, `${data.labels[event[2]][0]} ${durationText(event[1] - event[0])}`, to - from - 6), from + 3, top + 12);
    }
    pen.fillStyle = pen.colour("dim");
    if (isNamed) pen.fillText(fitted(pen, row.track, left - 14), 10, top + 12);
  }

  function drawMarks(pen, marks, y, colour) {
    let free = left - 1;
    pen.fillStyle = pen.colour(colour);
    for (const [time, label] of marks) {
      const x = Math.round(xOf(time));
      if (x < free || x + 4 + pen.measureText(label).width > width) continue;
      pen.fillRect(x, y - 11, 1, 15);
      pen.fillText(label, x + 4, y);
      free = x + pen.measureText(label).width + 12;
    }
  }

  function drawRuler(pen) {
    const [first, last] = view.map(timeOf), least = Math.max(1, 90 * pixel()), size = unitOf(last)[1], marks = [];
    const tick = [1, 2, 5, 10, 20].map((n) => n * size * 10 ** Math.floor(Math.log10(least / size))).find((t) => t >= least);
    times.forEach((time, at) => {
      const start = at ? Math.max(time, first) : first, end = Math.min(times[at + 1] ?? last, last);
      if (ratios[at] > 1 && start < end) marks.push([start, "//"]);
      else for (let n = Math.ceil(start / tick); n * tick < end && marks.length < width; n++) marks.push([n * tick, instantText(n * tick, tick, last)]);
    });
    pen.clearRect(0, 0, width, RULER);
    const steps = data.steps.slice(Math.max(0, countUpTo(data.steps, first, (step) => step[0]) - 1));
    drawMarks(pen, steps.map(([time, step]) => [Math.max(time, first), `step ${step}`]), 13, "text");
    drawMarks(pen, marks, 31, "dim");
    say(".range", `${instantText(first, tick / 10, last)} to ${instantText(last, tick / 10, last)}`);
  }

  function drawRows(pen, shown, shift, height) {
    shown.forEach((row, at) => {
      if (row.events) drawEvents(pen, row, row.top + shift, row.track !== shown[at - 1]?.track);
      else drawLane(pen, row.lane, row.top + shift);
    });
    pen.fillStyle = pen.colour("alert");
    for (const x of marked?.bounds.map(xOf) ?? []) if (x >= left) pen.fillRect(x - 1, 0, 2, height);
  }

  function draw() {
    scroller.firstChild.style.height = `${RULER + layOut()}px`;
    width = scroller.clientWidth;
    const height = scroller.clientHeight, shift = RULER - scroller.scrollTop;
    const pen = penFor(canvas, height, figure, devicePixelRatio);
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    if (width - left < LEAST_PLOT || view[1] <= view[0]) return;
    drawRows(pen, rows.filter((row) => row.top + shift + row.height > RULER && row.top + shift < height), shift, height);
    if (cursor && xOf(cursor.time) >= left) {
      pen.fillStyle = pen.strokeStyle = pen.colour("text");
      pen.fillRect(xOf(cursor.time), 0, 1, height);
      pen.strokeRect(left + 0.5, cursor.row.top + shift - 0.5, width - left - 1, cursor.row.height - 2);
    }
    drawRuler(pen);
  }

  // Paper gets every lane, in strips between which a page may break.
  function drawPrinted() {
    const printed = figure.querySelector(".printed");
    printed.replaceChildren();
    layOut();
    width = PRINTED_WIDTH;
    for (let at = 0; at < rows.length && view[1] > view[0]; at += PRINTED_ROWS) {
      const shown = rows.slice(at, at + PRINTED_ROWS), ruler = at % (3 * PRINTED_ROWS) ? 0 : RULER;
      const height = ruler + shown.at(-1).top + shown.at(-1).height - shown[0].top;
      const pen = penFor(printed.appendChild(make("canvas")), height, printed, 2);
      drawRows(pen, shown, ruler - shown[0].top, height);
      if (ruler) drawRuler(pen);
    }
  }

  function show(start, end) {
    const size = Math.min(Math.max(end - start, 100), whole[1] - whole[0]), first = clamp(start, whole[0], whole[1] - size);
    if (Number.isFinite(first + size)) view = [first, first + size];
    if (cursor) cursor.time = timeOf(clamp(placeOf(cursor.time), view[0], view[1] - pixel()));
    draw();
  }
  const zoom = (by, at = cursor ? placeOf(cursor.time) : (view[0] + view[1]) / 2) => show(...view.map((place) => at + (place - at) * by));
  const pan = (share) => show(...view.map((place) => place + share * (view[1] - view[0])));

  function fit(interval) {
    const [start, end] = interval?.slice(0, 2).map(placeOf) ?? [], margin = (end - start) / 4;
    if (end > start) show(start - margin, end + margin); else draw();
  }

  // The event, or else the gap that is wide enough to be meant, or else the phase.
  function selection({ row, time }) {
    if (row.events) return { event: intervalAt(row.events, time, 2 * pixel()) };
    const gap = intervalAt(row.lane.gaps, time);
    return { gap: gap && gap[1] - gap[0] >= pixel() ? gap : undefined, span: intervalAt(row.lane.spans, time) };
  }

  function describe({ row, time }) {
    const { lane } = row, { event, gap, span } = selection({ row, time });
    const timed = (each) => `${data.labels[each[2]][0]} ${durationText(each[1] - each[0])}`;
    const where = [lane.host ? `${lane.label} on ${lane.host}` : lane.label, instantText(time, pixel())];
    if (row.events) return `${[...where, row.track].join(" · ")}\n${event ? timed(event) : "No event of this page is here."}`;
    if (!span) return [...where, "not captured"].join(" · ");
    if (span[3] >= 0) where.push(`step ${span[3]}`);
    where.push(`${phaseOf(span).name} ${durationText(span[1] - span[0])}`);
    if (!lane.hasStates) return where.join(" · ");
    const busy = shares(lane, span[0], span[1]), parts = [...busy, Math.max(0, 1 - busy[0] - busy[1] - busy[2])];
    const states = ["compute", "comm", "copy", "idle"].map((name, at) => `${name} ${(100 * parts[at]).toFixed(1)}%`);
    const lead = `${where.join(" · ")} (${states.join(", ")})`;
    const under = eventRows(lane).flatMap((each) => [intervalAt(each.events, time)].filter((found) => found && (gap ? !each.onDevice : each.onDevice)));
    const inner = under.filter((each) => !gap || 2 * (each[1] - each[0]) >= gap[1] - gap[0]).sort((a, b) => a[1] - a[0] - b[1] + b[0])[0];
    if (!gap) return inner ? `${lead}\n${timed(inner)}` : lead;
    const facts = [`idle gap ${durationText(gap[1] - gap[0])}`, causes.get(`${lane.label} ${gap[0]}`), inner && `under it: ${timed(inner)}`];
    return `${lead}\n${facts.filter(Boolean).join(" · ")}`;
  }

  function point(row, time) {
    cursor = { row, time };
    say(".reading", describe(cursor));
    draw();
  }

  function reveal(row) {
    scroller.scrollTop = clamp(scroller.scrollTop, row.top + row.height + RULER - scroller.clientHeight, row.top);
    point(row, cursor.time);
  }

  function goTo(time) {
    const place = clamp(placeOf(time), whole[0], whole[1] - 1);
    if (place < view[0] || place >= view[1]) pan((place - view[0]) / (view[1] - view[0]) - 0.5);
    point(cursor.row, timeOf(place));
  }

  function goToNext(direction) {
    const intervals = cursor.row.events ?? cursor.row.lane.gaps.filter((gap) => gap[1] - gap[0] >= pixel());
    const at = firstAfter(intervals, cursor.time), isInside = intervals[at]?.[0] <= cursor.time;
    const next = intervals[direction > 0 ? at + isInside : at - 1];
    if (next) goTo((next[0] + next[1]) / 2);
  }

  function toggle(lane) {
    opened = opened === lane ? null : lane;
    draw();
  }

  function pointAt(event) {
    const y = event.offsetY - RULER + scroller.scrollTop, row = rows[countUpTo(rows, y, (each) => each.top) - 1];
    if (!row || event.offsetY < RULER || width - left < LEAST_PLOT) return false;
    point(row, timeOf(placeAt(Math.max(left, event.offsetX))));
    return true;
  }

  // One pointer drags, two pinch, and one that has not moved is a click or a tap.
  const pointers = new Map();
  let travelled = 0;
  canvas.onpointerdown = (event) => {
    travelled = pointers.size ? Infinity : 0;
    pointers.set(event.pointerId, event.offsetX);
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    const before = pointers.get(event.pointerId);
    if (before === undefined) return void pointAt(event);
    const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
    pointers.set(event.pointerId, event.offsetX);
    travelled += Math.abs(event.offsetX - before);
    if (other === undefined) pan((before - event.offsetX) / (width - left));
    else zoom(Math.max(10, Math.abs(before - other)) / Math.max(10, Math.abs(event.offsetX - other)), placeAt(other));
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => pointers.delete(event.pointerId);
  canvas.onclick = (event) => {
    if (travelled > 6 || !pointAt(event) || cursor.row.events || event.detail > 1) return;
    if (event.offsetX < left || cursor.row.lane !== opened) {
      const { row } = cursor, top = row.top;
      toggle(row.lane);
      scroller.scrollTop += row.top - top;
    }
  };
  canvas.ondblclick = () => keys.f();
  canvas.addEventListener("wheel", (event) => {
    if (event.ctrlKey || event.metaKey) zoom(Math.exp(clamp(event.deltaY / 100, -0.4, 0.4)), placeAt(event.offsetX));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / width);
    else return;
    event.preventDefault();
  }, { passive: false });

  const moveRow = (by) => reveal(rows[clamp(rows.indexOf(cursor.row) + by, 0, rows.length - 1)]);
  const moveTime = (by) => (cursor.row.events ? goToNext(by) : goTo(timeOf(placeOf(cursor.time) + 10 * by * pixel())));
  const keys = {
    w: () => zoom(0.5), "+": () => zoom(0.5), s: () => zoom(2), "-": () => zoom(2), a: () => pan(-0.2), d: () => pan(0.2),
    0: () => show(...whole), f: () => cursor && fit(Object.values(selection(cursor)).find(Boolean)),
    ArrowUp: () => moveRow(-1), ArrowDown: () => moveRow(1), ArrowLeft: () => moveTime(-1), ArrowRight: () => moveTime(1),
    i: () => goToNext(1), I: () => goToNext(-1), Enter: () => toggle(cursor.row.lane),
  };
  scroller.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(keys, event.key)) return;
    cursor ??= { row: rows[0], time: timeOf((view[0] + view[1]) / 2) };
    keys[event.key]();
    say(".reading", describe(cursor));
    event.preventDefault();
  };
  for (const button of all("button", figure)) button.onclick = keys[button.dataset.key];
  scroller.onscroll = matchMedia("(prefers-color-scheme: dark)").onchange = draw;
  new ResizeObserver(() => scroller.clientWidth !== width && requestAnimationFrame(draw)).observe(scroller);
  addEventListener("resize", draw);
  addEventListener("beforeprint", drawPrinted);
  addEventListener("afterprint", draw);
  draw();

  function mark(finding) {
    marked = finding;
    say(".chosen", finding ? `Showing finding ${finding.name}` : "");
    opened = finding && (data.lanes.find((lane) => finding.lanes.includes(lane.label)) ?? data.lanes[0]);
    if (!finding) return show(...data.opening.map(placeOf));
    fit(finding.bounds);
    scroller.scrollTop = opened.row.top - 2 * laneHeight;
    point(opened.row, clamp((finding.bounds[0] + finding.bounds[1]) / 2, ...data.bounds));
  }

  const canShow = ({ bounds }) => bounds && bounds[0] <= data.bounds[1] && bounds[1] >= data.bounds[0];
  return { figure, focused: scroller, mark, canShow, name: "timeline" };
}

// Findings lead to their evidence, in the report's main picture.

const pictures = all(".chart, .timeline").map((figure) => (figure.matches(".chart") ? chart(figure) : timeline(figure)));
const picture = pictures.find((each) => each.figure.matches(".main > :is(.timeline, .stacked)"));

for (const item of all(".findings li")) {
  const finding = JSON.parse(item.dataset.evidence);
  if (!picture?.canShow(finding)) continue;
  const button = item.appendChild(make("button", { textContent: `Show on the ${picture.name}`, ariaPressed: "false" }));
  button.onclick = () => {
    const isChosen = button.ariaPressed !== "true";
    for (const each of all(".findings button")) each.ariaPressed = isChosen && each === button;
    picture.mark(isChosen ? finding : null);
    if (!isChosen) return;
    picture.figure.scrollIntoView();
    picture.focused.focus({ preventScroll: true });
  };
}
