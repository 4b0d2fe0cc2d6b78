// Parallel coordinates. A decision with no effect has a place of its own below its axis, which
// Plotly's own chart lacks; and that one needs WebGL.
"use strict";

const PLOT = { top: 52, bottom: 290, idle: 322, height: 350, margin: 64, gap: 92 };
const LEADING = Math.min(scored.length * 0.6, 60);
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

// Where a value lies between the ends, from 0 to 1, and the values that get a label.
function ruler(levels, scale) {
  const [low, high] = [levels[0], levels.at(-1)];
  if (levels.length < 2) return { share: () => 0.5, ticks: levels };
  if (!scale || levels.some((level) => typeof level !== "number")) {
    const ticks = levels.filter((level, index) => index % Math.ceil(levels.length / 16) === 0);
    return { share: (value) => levels.indexOf(value) / (levels.length - 1), ticks };
  }
  const [to, from] = scale === "log" && low > 0 ? [Math.log, Math.exp] : [Number, Number];
  const share = (value) => Math.max(0, Math.min(1, (to(value) - to(low)) / (to(high) - to(low))));
  const isRoomy = levels.every((level, index) => !index || share(level) - share(levels[index - 1]) > 0.06);
  const round = levels.every(Number.isInteger) ? Math.round : (x) => Number(x.toPrecision(3));
  const between = [0.25, 0.5, 0.75].map((at) => round(from(to(low) + at * (to(high) - to(low)))));
  return { share, ticks: isRoomy ? levels : [low, ...between, high] };
}

// An axis. `at` is where a trial's value lies, and `y` where its line is drawn.
function scaled(name, valueOf, { share, ticks }, label, spread, idle) {
  const place = (value) => PLOT.bottom - share(value) * (PLOT.bottom - PLOT.top);
  // Trials that share a value fan out a little, so that their number shows.
  const fan = (trial) => (trial === winner ? 0 : (((trial.id * 0.618034) % 1) - 0.5) * spread);
  const at = (trial) => (valueOf(trial) === null ? PLOT.idle : place(valueOf(trial)));
  const stops = [...new Set(run.trials.map(at))].sort((a, b) => a - b);
  const hasIdle = stops.includes(PLOT.idle);
  return { name, ticks, label, place, at, y: (trial) => at(trial) + fan(trial), stops, hasIdle, idle, brush: null };
}

function decisionAxis({ name, levels, scale }, index) {
  const spread = Math.min(14, scored.length / 3, 100 / levels.length);
  return scaled(name, (trial) => trial.values[index], ruler(levels, scale), brief, spread, "no effect");
}

// The best is at the top. Hopeless trials all end at the bottom.
function goalAxis({ metric, maximize }) {
  const valueOf = (trial) => trial.figures[metric] ?? null;
  const values = scored.map(valueOf).filter((value) => value !== null);
  const isCost = COSTS.includes(metric);
  const worst = isCost ? null : worstInView(values, maximize, [valueOf(winner)]);
  const inView = values.map((value) => (isCost ? value : (maximize ? Math.max : Math.min)(value, worst)));
  const { share, ticks } = ruler([...new Set(inView)].sort((a, b) => a - b), isCost ? "log" : "linear");
  const isCut = (tick) => tick === worst && !values.includes(worst);
  const label = (tick) =>
    (isCut(tick) ? (maximize ? "≤ " : "≥ ") : "") + (tick >= 1000 ? COMPACT.format(tick).replace("K", "k") : brief(tick));
  return scaled(metric, valueOf, { share: (value) => (maximize ? share(value) : 1 - share(value)), ticks }, label, 0, "no score");
}

function clipped(text, length) {
  return text.length > length ? `${text.slice(0, length - 1)}…` : text;
}

function axisNode(axis, x, room, axes) {
  const brush = element("svg:rect", { class: "brush", x: -6, width: 12, height: 0 });
  const setBrush = (range) => {
    axis.brush = range;
    brush.setAttribute("y", range ? range[0] - 2 : 0);
    brush.setAttribute("height", range ? range[1] - range[0] + 4 : 0);
  };
  const filter = () => {
    const brushed = axes.filter((each) => each.brush);
    change("passes", (trial) => brushed.every(({ at, brush }) => at(trial) >= brush[0] && at(trial) <= brush[1]));
  };
  let start = null;
  const at = (event) => event.clientY - event.target.ownerSVGElement.getBoundingClientRect().top;
  const grip = element("svg:rect", {
    class: "grip", x: -12, width: 24, y: PLOT.top - 10, height: PLOT.idle - PLOT.top + 20,
    tabindex: 0, role: "button", "aria-label": `Filter by ${axis.name}`, "data-focus": `axis ${axes.indexOf(axis)}`,
    pointerdown: (event) => {
      start = at(event);
      grip.setPointerCapture(event.pointerId);
      setBrush(null);
    },
    pointermove: (event) => {
      if (start !== null && Math.abs(at(event) - start) > 3) setBrush([start, at(event)].sort((a, b) => a - b));
    },
    pointerup: () => {
      start = null;
      filter();
    },
    keydown: (event) => {
      const [top, bottom] = axis.brush ?? [Infinity, -Infinity];
      const next = { ArrowUp: axis.stops.findLast((y) => y < top), ArrowDown: axis.stops.find((y) => y > bottom) };
      if (!(event.key in next) && event.key !== "Escape") return;
      event.preventDefault();
      setBrush(next[event.key] === undefined ? null : [next[event.key], next[event.key]]);
      filter();
    },
  });
  setBrush(axis.brush);
  const letters = Math.floor(Math.min(room, 2 * PLOT.margin) / 7);
  const split = axis.name.length > letters ? axis.name.lastIndexOf(".") + 1 : 0;
  const text = (words, attributes) => element("svg:text", attributes, clipped(words, letters));
  return element(
    "svg:g",
    { transform: `translate(${x})` },
    element("svg:title", {}, axis.name),
    element("svg:line", { y1: PLOT.top, y2: PLOT.bottom }),
    text(axis.name.slice(0, split), { class: "title", y: PLOT.top - 38 }),
    text(axis.name.slice(split), { class: "title", y: PLOT.top - 24 }),
    ...axis.ticks.map((tick) => text(axis.label(tick), { class: "tick", x: 5, y: axis.place(tick) - 6 })),
    text(axis.hasIdle ? axis.idle : "", { class: "idle", y: PLOT.idle + 21 }),
    brush,
    grip,
  );
}

function lineNode(trial, axes, xs) {
  const d = axes.map((axis, index) => {
    const [x, y] = [xs[index], axis.y(trial).toFixed(1)];
    return index ? `S${x - (x - xs[index - 1]) / 3} ${y} ${x} ${y}` : `M${x} ${y}`;
  });
  const strength = Math.max(0, 1 - (trial.rank - 1) / LEADING) ** 2;
  const faintest = Math.max(0.12, Math.min(0.6, 30 / scored.length));
  const special = trial === view.picked ? "picked" : trial === winner ? "best" : trial.status === "failed" ? "bad" : null;
  const attributes = {
    d: d.join(""),
    stroke: special ? `var(--${special})` : `color-mix(in srgb, var(--main) ${100 * strength}%, var(--faint))`,
    "stroke-opacity": special ? 1 : faintest + (0.8 - faintest) * strength,
    "stroke-width": special && special !== "bad" ? 3 : 1.3,
    click: () => pick(trial),
  };
  const title = `Trial ${trial.id}: ${trial.shown[run.objectives[0].metric]}`;
  return element("svg:path", attributes, element("svg:title", {}, title));
}

function drawParallel(axes) {
  const svg = document.getElementById("parallel");
  const gaps = Math.max(1, axes.length - 1);
  const width = Math.max(svg.parentNode.clientWidth, 2 * PLOT.margin + PLOT.gap * gaps);
  const room = (width - 2 * PLOT.margin) / gaps;
  const xs = axes.map((axis, index) => Math.round(PLOT.margin + index * room));
  // The best are drawn last, and so on top.
  const trials = run.trials.filter(view.passes).reverse();
  trials.sort((a, b) => (a === view.picked) - (b === view.picked));
  // However many lines the crowd piles up, it stays paler than the leaders.
  const isInCrowd = (trial) => trial.rank > LEADING && trial !== view.picked && trials.length > 100;
  const line = (trial) => lineNode(trial, axes, xs);
  svg.setAttribute("width", width);
  svg.setAttribute("height", axes.some((axis) => axis.hasIdle) ? PLOT.height : PLOT.bottom + 14);
  svg.replaceChildren(
    element("svg:g", { class: "lines crowd" }, ...trials.filter(isInCrowd).map(line)),
    element("svg:g", { class: "lines" }, ...trials.filter((trial) => !isInCrowd(trial)).map(line)),
    ...axes.map((axis, index) => axisNode(axis, xs[index], room, axes)),
  );
}

if (scored.length > 1) {
  const axes = [...run.axes.map(decisionAxis), ...run.shown.toReversed().map(goalAxis)];
  const redraw = () => drawParallel(axes);
  view.listeners.picked.push(redraw);
  view.listeners.passes.push(redraw);
  addEventListener("resize", redraw);
  redraw();
}
