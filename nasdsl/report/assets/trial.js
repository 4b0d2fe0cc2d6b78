// The picked trial, opened: why it ended, its curve, its layers, its code and its commands.
"use strict";

function drawTrialCurve(trial) {
  const { metric } = run.goal;
  const values = trial.curves[metric];
  document.getElementById("trial-curve").hidden = !values.length;
  if (!values.length || !winner) return;
  const curve = { name: metric, x: values.map((value, at) => at + 1), y: values, mode: "lines+markers" };
  const kept = trial.kept.filter((epoch) => epoch <= values.length);
  const marker = { size: 13, symbol: "circle-open", color: colour("best"), line: { width: 2.5 } };
  const scoredAt = { name: "scored here", x: kept, y: kept.map((epoch) => values[epoch - 1]), mode: "markers", marker };
  const epochs = { title: { text: "epoch" }, ...(values.length <= 15 && { dtick: 1 }) };
  draw("trial-curve", [{ ...curve, line: { color: colour("picked") } }, scoredAt], epochs, { title: { text: metric } });
}

function openTrial() {
  const [trial, section] = [view.picked, document.getElementById("trial")];
  const fill = (selector, ...children) => section.querySelector(selector).replaceChildren(...children);
  section.hidden = !trial;
  if (!trial) return;
  const figures = Object.entries(trial.shown).map(([name, shown]) => `${name} ${shown}`);
  const row = (cells) => element("tr", {}, ...cells.map((cell) => element("td", { class: "text" }, cell)));
  const decision = (name, value) => element("li", {}, `${name} `, element("b", {}, brief(value)));
  const commands = Object.entries(run.commands).slice(0, trial.scored ? undefined : -1);
  fill("h2 span", `Trial ${trial.id}: ${trial.status}`);
  fill(".reason", trial.reason);
  fill(".facts", figures.join(" · "));
  fill(".values", ...run.axes.flatMap(({ name }, at) => (trial.values[at] === null ? [] : [decision(name, trial.values[at])])));
  fill("table", ...(trial.layers ?? []).map(row));
  fill("pre.python", trial.code ?? "# The command below writes its code.");
  highlight(section.querySelector("pre.python"));
  fill(
    "dl",
    ...commands.flatMap(([purpose, command]) => [
      element("dt", {}, purpose),
      element("dd", {}, element("code", {}, command.replace(/(?<=trial[ =])\{trial\}/, trial.id))),
    ]),
  );
  drawTrialCurve(trial);
  section.scrollIntoView({ block: "nearest" });
}

function closeTrial() {
  const number = view.picked.id;
  pick(view.picked);
  document.querySelector(`[data-focus="trial ${number}"]`)?.focus();
}

if (run.trials.length) {
  view.listeners.picked.push(openTrial);
  document.getElementById("close").addEventListener("click", closeTrial);
  // Escape on an axis clears its filter instead.
  const closes = (event) => event.key === "Escape" && view.picked && !event.target.closest("#parallel");
  document.addEventListener("keydown", (event) => closes(event) && closeTrial());
}
