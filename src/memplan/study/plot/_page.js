"use strict";
// A box is [left, right, bottom, top, buffer, role], in columns and bytes. Names only ever become text.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const canvas = byId("map");
const pen = canvas.getContext("2d");
const columnCount = data.labels.length - 1;
const foldedNames = data.buffers.map(([name]) => name.toLowerCase());
const DIMMED = "#eceef1";
const MARGIN = { left: 84, right: 24, top: 8, bottom: 44 };

let pool;
let view; // { x: [from, to], y: [from, to] }
let frame; // the plot's rectangle on the canvas
let matches = []; // [pool number, box], one for each buffer found
let matched = null; // the set of their buffers, or null with no search
let current = -1;
let dragFrom = null;
let drawPending = false;

const span = ([from, to]) => to - from;
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
const toX = (column) => frame.left + ((column - view.x[0]) / span(view.x)) * frame.width;
const toY = (offset) => frame.bottom - ((offset - view.y[0]) / span(view.y)) * frame.height;
const columnAt = (x) => view.x[0] + ((x - frame.left) / frame.width) * span(view.x);
const offsetAt = (y) => view.y[0] + ((frame.bottom - y) / frame.height) * span(view.y);
const inView = (box) => box[1] >= view.x[0] && box[0] <= view.x[1] && box[3] > view.y[0] && box[2] < view.y[1];

// Drawing

function rectangle(box) {
  const x = Math.max(toX(box[0]), frame.left);
  const y = Math.max(toY(box[3]), frame.top);
  const width = Math.min(toX(box[1]), frame.right) - x;
  const height = Math.min(toY(box[2]), frame.bottom) - y;
  return [x, y, Math.max(width, 0.6), Math.max(height, 0.6)];
}

function drawBox(box) {
  const [x, y, width, height] = rectangle(box);
  const shades = data.roles[box[5]].shades;
  pen.fillStyle = matched && !matched.has(box[4]) ? DIMMED : shades[box[4] % shades.length];
  pen.fillRect(x, y, width, height);
  if (width > 5 && height > 5) pen.strokeRect(x, y, width, height);
  if (width > 14 && height > 14) drawName(data.buffers[box[4]][0], x + width / 2, y + height / 2, width - 4);
}

function drawName(name, x, y, room) {
  const most = Math.floor(room / 7);
  if (most < Math.min(name.length, 6)) return;
  pen.fillStyle = data.ink;
  pen.fillText(name.length <= most ? name : `…${name.slice(1 - most)}`, x, y, room);
}

function drawLine(points, colour, dashes = []) {
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  pen.strokeStyle = colour;
  pen.setLineDash(dashes);
  pen.stroke();
}

function drawLevel(bytes, colour, dashes) {
  if (bytes !== null) drawLine([[frame.left, toY(bytes)], [frame.right, toY(bytes)]], colour, dashes);
}

function drawLoad() {
  // Columns within one pixel are drawn as their highest, which keeps the peak and bounds the work.
  const stride = Math.ceil(span(view.x) / frame.width);
  const points = [];
  for (let column = Math.floor(view.x[0]); column < Math.min(view.x[1], columnCount); column += stride) {
    const y = clamp(toY(Math.max(...pool.load.slice(column, column + stride))), -9, frame.bottom + 9);
    points.push([toX(column), y], [toX(column + stride), y]);
  }
  drawLine(points, data.ink);
}

function drawMarks() {
  // A match may be smaller than a pixel.
  pen.fillStyle = data.boundColour;
  for (const [number, box] of matches) {
    if (data.pools[number] !== pool || !inView(box)) continue;
    const [x, y, width, height] = rectangle(box);
    if (width < 4 || height < 4) pen.fillRect(x - 2, y - 2, width + 4, height + 4);
  }
}

function ticks([from, to], count) {
  const rough = Math.max((to - from) / count, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, index) => (first + index) * step);
}

function drawAxes() {
  const power = clamp(Math.floor(Math.log2(span(view.y) / 4) / 10), 0, data.units.length - 1);
  const unit = 1024 ** power;
  const labelWidth = 50 + pen.measureText(data.labels[data.firstClique]).width;
  pen.fillStyle = data.ink;
  pen.lineWidth = 1;
  drawLine([[frame.left, frame.top], [frame.left, frame.bottom], [frame.right, frame.bottom]], data.ink);
  for (const edge of ticks(view.x, frame.width / labelWidth)) {
    drawLine([[toX(edge), frame.bottom], [toX(edge), frame.bottom + 4]], data.ink);
    pen.fillText(data.labels[edge], toX(edge), frame.bottom + 14);
  }
  pen.fillText(data.axis, frame.left + frame.width / 2, frame.bottom + 34);
  pen.save();
  pen.rotate(-Math.PI / 2);
  pen.fillText(`offset (${data.units[power]})`, -frame.top - frame.height / 2, 12);
  pen.restore();
  pen.textAlign = "right";
  for (const tick of ticks([view.y[0] / unit, view.y[1] / unit], frame.height / 50)) {
    const y = toY(tick * unit);
    drawLine([[frame.left - 4, y], [frame.left, y]], data.ink);
    pen.fillText(tick.toLocaleString("en"), frame.left - 7, y, frame.left - 28);
  }
}

function measure() {
  const [right, bottom] = [canvas.clientWidth - MARGIN.right, canvas.clientHeight - MARGIN.bottom];
  const [width, height] = [Math.max(right - MARGIN.left, 1), bottom - MARGIN.top];
  frame = { left: MARGIN.left, top: MARGIN.top, right, bottom, width, height };
}

function draw() {
  drawPending = false;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: "12px system-ui, sans-serif", textAlign: "center", textBaseline: "middle" });
  pen.save();
  pen.rect(frame.left, frame.top, frame.width, frame.height);
  pen.clip();
  Object.assign(pen, { strokeStyle: data.ink, lineWidth: 0.4 });
  pool.boxes.filter(inView).forEach(drawBox);
  pen.lineWidth = 1.3;
  drawLoad();
  drawLevel(pool.bound, data.boundColour, [7, 4]);
  drawLevel(pool.capacity, data.ink, [2, 3]);
  if (data.firstClique > 0 && data.firstClique < columnCount) {
    drawLine([[toX(data.firstClique), frame.top], [toX(data.firstClique), frame.bottom]], data.ink);
  }
  drawMarks();
  pen.restore();
  drawAxes();
}

function redraw() {
  showBox(null);
  if (!drawPending) requestAnimationFrame(draw);
  drawPending = true;
}

function addToLegend(name, border) {
  const entry = byId("legend").appendChild(document.createElement("span"));
  entry.appendChild(document.createElement("i")).style.borderTop = border;
  entry.append(name);
}

// Zoom

const wholeView = () => ({ x: [0, columnCount], y: [0, 1.03 * pool.height] });

function fitted([from, to], [, limit]) {
  // Closer than this, floating point can no longer tell the two ends apart.
  const length = clamp(to - from, Math.max(1, limit * 1e-12), limit);
  const start = clamp((from + to - length) / 2, 0, limit - length);
  return [start, start + length];
}

function setView(x, y) {
  const whole = wholeView();
  view = { x: fitted(x, whole.x), y: fitted(y, whole.y) };
  redraw();
}

function resetView() {
  view = wholeView();
  redraw();
}

const scaled = (range, centre, factor) => range.map((end) => centre + (end - centre) * factor);

function zoom(event) {
  event.preventDefault();
  // With Shift held, some browsers report the wheel as horizontal.
  const factor = Math.exp(clamp(event.deltaY || event.deltaX, -300, 300) / 400);
  setView(
    scaled(view.x, columnAt(event.offsetX), event.altKey ? 1 : factor),
    scaled(view.y, offsetAt(event.offsetY), event.shiftKey ? 1 : factor),
  );
}

function pan(x, y) {
  const across = columnAt(dragFrom[0]) - columnAt(x);
  const up = offsetAt(dragFrom[1]) - offsetAt(y);
  dragFrom = [x, y];
  setView(view.x.map((end) => end + across), view.y.map((end) => end + up));
}

function showPool(number) {
  pool = data.pools[number];
  byId("pool").value = number;
  byId("caption").textContent = pool.caption;
  resetView();
}

// Hover

function boxAt(x, y) {
  if (x < frame.left || x > frame.right || y < frame.top || y > frame.bottom) return null;
  const within = (pixels) => {
    const [left, right] = [columnAt(x - pixels), columnAt(x + pixels)];
    const [bottom, top] = [offsetAt(y + pixels), offsetAt(y - pixels)];
    return pool.boxes.findLast((box) => box[0] <= right && left <= box[1] && box[2] <= top && bottom <= box[3]);
  };
  return within(0) ?? within(2);
}

function showBox(box, x, y) {
  const [tip, outline] = [byId("tip"), byId("outline")];
  tip.hidden = outline.hidden = !box;
  if (!box) return;
  const [left, top, width, height] = rectangle(box).map((pixels) => `${pixels}px`);
  Object.assign(outline.style, { left, top, width, height });
  [byId("name").textContent, byId("details").textContent] = data.buffers[box[4]];
  tip.style.left = `${clamp(x + 14, 0, canvas.clientWidth - tip.offsetWidth)}px`;
  tip.style.top = `${y + 14 + tip.offsetHeight > canvas.clientHeight ? y - 14 - tip.offsetHeight : y + 14}px`;
}

// Search

function search() {
  const query = byId("search").value.toLowerCase();
  matches = [];
  matched = query ? new Set() : null;
  current = -1;
  for (const [number, { boxes }] of query ? data.pools.entries() : []) {
    for (const box of boxes) {
      if (matched.has(box[4]) || !foldedNames[box[4]].includes(query)) continue;
      matched.add(box[4]);
      matches.push([number, box]);
    }
  }
  const rank = ([, box]) => (foldedNames[box[4]] === query ? -1 : box[4]);
  matches.sort((a, b) => rank(a) - rank(b));
  byId("found").textContent = query ? `${matches.length.toLocaleString("en")} found` : "";
  redraw();
}

function goToMatch(direction) {
  if (!matches.length) return;
  current = (Math.max(current, direction < 0 ? 0 : -1) + direction + matches.length) % matches.length;
  const [number, box] = matches[current];
  byId("found").textContent = `${current + 1} of ${matches.length.toLocaleString("en")}`;
  showPool(number);
  const around = (from, to) => [from - 2 * (to - from) - 1, to + 2 * (to - from) + 1];
  setView(around(box[0], box[1]), around(box[2], box[3]));
  const [x, y, width, height] = rectangle(box);
  showBox(box, x + width / 2, y + height);
}

// Start

data.roles.forEach((role, number) => {
  const used = data.pools.some(({ boxes }) => boxes.some((box) => box[5] === number));
  if (used) addToLegend(role.name, `10px solid ${role.shades[0]}`);
});
addToLegend("bytes in use", `2px solid ${data.ink}`);
addToLegend("lower bound", `2px dashed ${data.boundColour}`);
if (data.pools.some(({ capacity }) => capacity !== null)) addToLegend("capacity", `2px dotted ${data.ink}`);
data.pools.forEach(({ name }, number) => byId("pool").add(new Option(name, number)));
byId("pool").hidden = data.pools.length === 1;
byId("pool").onchange = (event) => showPool(Number(event.target.value));
byId("search").oninput = search;
byId("search").onkeydown = (event) => {
  if (event.key === "Enter") goToMatch(event.shiftKey ? -1 : 1);
};
byId("reset").onclick = canvas.ondblclick = resetView;
canvas.addEventListener("wheel", zoom, { passive: false });
canvas.onpointerdown = (event) => {
  dragFrom = [event.offsetX, event.offsetY];
  canvas.setPointerCapture(event.pointerId);
};
canvas.onpointerup = canvas.onpointercancel = () => (dragFrom = null);
canvas.onpointermove = ({ offsetX: x, offsetY: y }) => (dragFrom ? pan(x, y) : showBox(boxAt(x, y), x, y));
canvas.onpointerleave = () => showBox(null);
showPool(0);
measure();
new ResizeObserver(() => {
  measure();
  redraw();
}).observe(canvas);
