// Bars and curves. Each has its figures in words beside it.

import { html, svg } from "./dom.js";
import { duration, rate } from "./format.js";

const stretched = (name, ...shapes) =>
  svg("svg", { class: name, viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true }, shapes);

/** `parts` maps labels to amounts. A label keeps its colour by its place, and "Free" has none. */
export function stackedBar(parts, format) {
  const total = Object.values(parts).reduce((sum, amount) => sum + amount, 0);
  const shown = Object.entries(parts)
    .map(([label, amount], index) => ({ label, amount, tone: label === "Free" ? "free" : `tone${index}` }))
    .filter(({ amount }) => amount > 0);
  let end = 0;
  const boxes = shown.map(({ amount, tone }) => {
    const width = (100 * amount) / total;
    return svg("rect", { class: tone, x: (end += width) - width, width, height: 100 });
  });
  const legend = shown.map(({ label, amount, tone }) => html("li", { class: tone }, `${label} `, html("b", {}, format(amount))));
  return [stretched("bar", boxes), html("ul", { class: "legend" }, legend)];
}

/** One of the speeds in the samples, over time. */
export function speedChart(samples, name) {
  const now = samples.at(-1)?.time ?? 0;
  const span = Math.max(60, now - (samples[0]?.time ?? 0));
  const peak = Math.max(0, ...samples.map((sample) => sample[name]));
  const x = (sample) => (100 - (100 * (now - sample.time)) / span).toFixed(2);
  const points = samples.map((sample) => `${x(sample)},${(99 - (95 * sample[name]) / (peak || 1)).toFixed(1)}`).join(" ");
  const area = points && svg("polygon", { points: `${x(samples[0])},100 ${points} 100,100` });
  return [
    html("p", { class: "figure" }, html("b", {}, rate(samples.at(-1)?.[name] ?? 0)), ` now, peak ${rate(peak)}`),
    stretched(`curve ${name}`, area, svg("polyline", { points })),
    html("p", { class: "axis" }, html("span", {}, `${duration(span)} ago`), html("span", {}, "now")),
  ];
}
