// The Plotly charts: best so far, score against cost, and learning curves.
"use strict";

const TITLES = { params: "parameters", flops: "FLOPs", flash: "flash (bytes)", ram: "RAM (bytes)", latency: "latency (s)" };
const BRIGHT_CURVES = 5;
const FAINT_CURVES = 150;
const isCrowded = scored.length > 200;
const finished = scored.filter((trial) => trial.status === "complete");
const contenders = finished.length ? finished : scored;

// Plotly reads tags and entities in its labels.
function plain(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function tooltip(trial) {
  const figures = Object.entries(trial.shown).map(([name, shown]) => `${name} ${shown}`);
  const values = run.axes.flatMap((axis, index) =>
    trial.values[index] === null ? [] : [`${axis.name} = ${brief(trial.values[index])}`],
  );
  const lines = [figures.join(", "), ...values.slice(0, 12), ...(values.length > 12 ? ["…"] : [])];
  return [`<b>Trial ${trial.id}</b>, ${trial.status}`, ...lines.map(plain)].join("<br>");
}

function dots(name, trials, x, y, marker) {
  return {
    name,
    mode: "markers",
    x: trials.map(x),
    y: trials.map(y),
    customdata: trials.map((trial) => trial.rank),
    text: trials.map(tooltip),
    hoverinfo: "text",
    marker,
  };
}

function cloud(x, y) {
  const size = isCrowded ? 5 : 8;
  const unfinished = scored.filter((trial) => trial.status !== "complete" && view.passes(trial));
  const opacity = isCrowded ? 0.45 : 0.8;
  return [
    dots("not fully trained", unfinished, x, y, { size, opacity, color: colour("faint") }),
    dots("complete", finished.filter(view.passes), x, y, { size, opacity, color: colour("main") }),
  ];
}

function marked() {
  return scored.filter((trial) => trial === winner || trial === view.picked || trial.id === run.baseline);
}

function marks(x, y) {
  const ring = (name) => ({ size: 14, symbol: "circle-open", color: colour(name), line: { width: 2.5 } });
  const baseline = scored.filter((trial) => trial.id === run.baseline && view.passes(trial));
  const picked = scored.filter((trial) => trial === view.picked);
  return [
    dots("baseline", baseline, x, y, { ...ring("ink"), symbol: "square-open" }),
    dots(`trial ${winner.id}`, [winner].filter(view.passes), x, y, { size: 12, color: colour("best") }),
    dots(`trial ${view.picked?.id}`, picked, x, y, ring("picked")),
  ];
}

function staircase(name, x, y) {
  return { name, x, y, mode: "lines", hoverinfo: "skip", line: { shape: "hv", color: colour("best"), width: 2 } };
}

// Those trials, in the order given, that beat every one before them.
function records(trials, { metric, maximize }) {
  let best = -Infinity;
  return trials.filter((trial) => {
    const gain = trial.figures[metric] * (maximize ? 1 : -1);
    if (!(gain > best)) return false;
    best = gain;
    return true;
  });
}

// The first view leaves the worst values out, but none of those that are to be `kept`.
function metricAxis(metric, values, maximize, kept) {
  const axis = { title: { text: metric } };
  const worst = worstInView(values, maximize, kept);
  const finite = values.filter(Number.isFinite);
  if (!finite.some((value) => (maximize ? value < worst : value > worst))) return axis;
  const best = finite.reduce((a, b) => (maximize ? Math.max(a, b) : Math.min(a, b)));
  const margin = 0.06 * (best - worst);
  return { ...axis, range: [best + margin, worst - margin].sort((a, b) => a - b) };
}

function draw(id, traces, xaxis, yaxis) {
  const chart = document.getElementById(id);
  const axis = { gridcolor: colour("rule"), zeroline: false, automargin: true };
  const layout = {
    xaxis: { ...axis, ...xaxis, title: { ...xaxis.title, font: { size: 12 }, standoff: 8 } },
    yaxis: { ...axis, ...yaxis, title: { ...yaxis.title, font: { size: 12 }, standoff: 8 } },
    font: { color: colour("soft"), size: 11, family: getComputedStyle(chart).fontFamily },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    margin: { l: 50, r: 10, t: 30, b: 40 },
    legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom" },
    showlegend: true,
    hovermode: "closest",
    hoverlabel: { align: "left", bgcolor: colour("card"), font: { color: colour("ink") } },
    uirevision: xaxis.title.text + yaxis.title.text,
  };
  chart.classList.toggle("cropped", "range" in yaxis);
  const isNew = !chart.data;
  const config = { responsive: true, displayModeBar: false, showTips: false };
  Plotly.react(chart, traces.filter((trace) => trace.x.length), layout, config);
  if (isNew) {
    chart.on("plotly_click", ({ points: [{ customdata }] }) => customdata && pick(run.trials[customdata - 1]));
  }
}

function drawProgress() {
  const [unit, seconds] = [["hours", 3600], ["minutes", 60], ["seconds", 1]].find(
    ([, length]) => length === 1 || run.elapsed >= 3 * length,
  );
  const x = (trial) => trial.at / seconds;
  const y = (trial) => trial.figures[run.goal.metric];
  const steps = records([...contenders].sort((a, b) => a.at - b.at), run.goal);
  const end = Math.max(run.elapsed / seconds, x(steps.at(-1)));
  const line = staircase("best so far", [...steps.map(x), end], [...steps, steps.at(-1)].map(y));
  draw(
    "progress",
    [...cloud(x, y), line, ...marks(x, y)],
    { title: { text: `${unit} into the search` }, rangemode: "tozero" },
    metricAxis(run.goal.metric, scored.map(y), run.goal.maximize, marked().map(y)),
  );
}

function drawTradeoff(cost) {
  const x = (trial) => trial.figures[cost];
  const y = (trial) => trial.figures[run.goal.metric];
  const order = run.objectives.find((goal) => goal.metric === cost)?.maximize ? -1 : 1;
  const sorted = contenders.filter((trial) => cost in trial.figures).sort(
    (a, b) => order * (x(a) - x(b)) || (y(b) - y(a)) * (run.goal.maximize ? 1 : -1),
  );
  const front = records(sorted, run.goal);
  const line = staircase("Pareto front", [...front, sorted.at(-1)].map(x), [...front, front.at(-1)].map(y));
  const corners = dots("", front, x, y, { size: 7, color: colour("best") });
  const isWide = COSTS.includes(cost) && x(sorted.at(-1)) > 8 * x(sorted[0]);
  const ticks = isWide ? { type: "log", dtick: x(sorted.at(-1)) > 1000 * x(sorted[0]) ? 1 : "D2" } : {};
  draw(
    "tradeoff",
    [...cloud(x, y), line, { ...corners, showlegend: false }, ...marks(x, y)],
    { title: { text: TITLES[cost] ?? cost }, ...ticks, ...(COSTS.includes(cost) && { tickformat: "~s" }) },
    metricAxis(run.goal.metric, scored.map(y), run.goal.maximize, [...front, ...marked()].map(y)),
  );
}

function drawCurves(metric) {
  // One trace holds many curves, with a gap after each.
  const lines = (name, trials, color, width, opacity = 1) => {
    const along = (value) =>
      trials.flatMap((trial) => [...trial.curves[metric].map((y, at) => value(trial, y, at + 1)), null]);
    const size = along((trial) => (trial.curves[metric].length === 1 || trials.length === 1 ? 5 : 0));
    return {
      name,
      opacity,
      mode: "lines+markers",
      x: along((trial, y, epoch) => epoch),
      y: along((trial, y) => y),
      customdata: along((trial) => trial.rank),
      text: along((trial) => trial.id),
      hovertemplate: "Trial %{text}, epoch %{x}: %{y}<extra></extra>",
      line: { color: colour(color), width },
      marker: { size, opacity: 1, line: { width: 0 } },
    };
  };
  const passing = run.trials.filter((trial) => trial !== winner && trial.curves[metric].length && view.passes(trial));
  const rest = passing.slice(BRIGHT_CURVES - 1);
  const stride = Math.ceil(rest.length / FAINT_CURVES);
  const faint = rest.filter((trial, index) => index % stride === 0);
  const traces = [
    lines(stride > 1 ? `${faint.length} of the others` : "the others", faint, "faint", 1, 0.6),
    lines("runners-up", passing.slice(0, BRIGHT_CURVES - 1), "main", 1.5),
    lines(`trial ${winner.id}`, [winner].filter(view.passes), "best", 2.5),
    lines(`trial ${view.picked?.id}`, view.picked ? [view.picked] : [], "picked", 2.5),
  ];
  const longest = traces.flatMap((trace) => trace.x).reduce((a, b) => Math.max(a, b), 0);
  const values = traces.flatMap((trace) => trace.y);
  const ends = marked().map((trial) => trial.curves[metric].at(-1));
  draw(
    "curves",
    traces,
    { title: { text: "epoch" }, ...(longest <= 15 && { dtick: 1 }) },
    metricAxis(metric, values, run.measured[metric], scored.length > 1 ? ends : values),
  );
}

function drawAnswers() {
  const [truths, answers] = [0, 1].map((side) => run.pairs.map((pair) => pair[side]));
  const target = plain(run.target);
  const line = (name, x, y, color) => ({ name, x, y, mode: "lines", line: { color: colour(color), width: 1.5 } });
  const points = (name, x, y) => ({ name, x, y, mode: "markers", marker: { size: 5, opacity: 0.6, color: colour("main") } });
  const titled = (text) => ({ title: { text } });
  if (run.forecasts) {
    const steps = truths.map((truth, at) => at + 1);
    const traces = [line("truth", steps, truths, "soft"), line("forecast", steps, answers, "best")];
    draw("answers", traces, titled(`the last ${steps.length.toLocaleString("en")} validation rows`), titled(target));
  } else {
    const ends = [Math.min(...truths), Math.max(...truths)];
    const traces = [points("examples", truths, answers), line("exactly right", ends, ends, "best")];
    draw("answers", traces, titled(`true ${target}`), titled("answer"));
  }
  const residuals = truths.map((truth, at) => truth - answers[at]);
  draw("residuals", [points("residuals", answers, residuals)], titled("answer"), titled("truth less answer"));
  if (run.ahead.length > 1) {
    const errors = line("error", run.ahead.map((error, at) => at + 1), run.ahead, "main");
    draw("ahead", [errors], titled("rows ahead"), { ...titled("mean absolute error"), rangemode: "tozero" });
  }
}

// Draws now, and again whenever a tab, a trial or a filter is chosen.
function follow(drawChart, tabsId, names = []) {
  let chosen = names[0];
  const redraw = () => {
    const tab = (name) =>
      element(
        "button",
        { "aria-pressed": name === chosen, "data-focus": `${tabsId} ${name}`, click: () => ((chosen = name), keepingFocus(redraw)) },
        name,
      );
    document.getElementById(tabsId)?.replaceChildren(...names.map(tab));
    drawChart(chosen);
  };
  view.listeners.picked.push(redraw);
  view.listeners.passes.push(redraw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  redraw();
}

if (scored.length > 1) {
  const others = run.objectives.map((goal) => goal.metric).filter((name) => name !== run.goal.metric);
  const known = COSTS.filter((cost) => contenders.some((trial) => cost in trial.figures));
  follow(drawProgress);
  follow(drawTradeoff, "cost", [...new Set([...others, ...known.slice(2), ...known])]);
}
if (winner) follow(drawCurves, "measure", Object.keys(run.measured));
if (run.pairs.length) follow(drawAnswers);
