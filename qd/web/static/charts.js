// Line charts and sparklines of a history's samples.

import { HISTORY_MS } from "./activity.js";
import { h, replace, setText, svg } from "./dom.js";
import { compact, count, duration, rate } from "./format.js";

const SPANS_MS = [60_000, 120_000, HISTORY_MS];
const SPARK_SAMPLES = 60;
// Paths are drawn in a square of this side, which CSS stretches.
const SIDE = 1000;
const CANVAS = { viewBox: `0 0 ${SIDE} ${SIDE}`, preserveAspectRatio: "none", "aria-hidden": "true" };

function roundUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return magnitude * [1, 2, 3, 4, 6, 8, 10].find((step) => step * magnitude >= value);
}

function paths(samples, series, spanMs, top) {
  const stretches = [];
  for (const sample of samples.filter((it) => it[series] !== undefined)) {
    if (!sample.joined || !stretches.length) stretches.push([]);
    const x = SIDE * (1 - (samples.at(-1).at - sample.at) / spanMs);
    stretches.at(-1).push([x.toFixed(1), (SIDE * (1 - sample[series] / top)).toFixed(1)]);
  }
  const line = (points) => `M${points.join("L")}h0`;
  const area = (points) => `${line(points)}V${SIDE}H${points[0][0]}Z`;
  return svg(
    "g",
    { class: series },
    svg("path", { class: "area", d: stretches.map(area).join("") }),
    svg("path", { class: "line", d: stretches.map(line).join("") }),
  );
}

export function sparkline(history) {
  const samples = history.samples.slice(-SPARK_SAMPLES);
  const spanMs = samples.at(-1).at - samples[0].at;
  const top = Math.max(1, ...samples.map((sample) => sample.ready));
  return svg("svg", { ...CANVAS, class: "spark" }, spanMs > 0 && paths(samples, "ready", spanMs, top));
}

/** Its legend has the latest values, or those under the pointer. */
class Chart {
  #samples = [];
  #pointedAt;

  constructor(title, labels, show) {
    this.show = show;
    this.values = new Map(Object.keys(labels).map((series) => [series, h("dd", {}, "–")]));
    this.canvas = svg("svg", CANVAS);
    this.scale = h("div", { class: "scale" });
    this.times = h("div", { class: "times" });
    this.when = h("span", { class: "muted" });
    const legend = [...this.values].map(([series, value]) =>
      h("div", {}, h("dt", { class: `key ${series}` }, labels[series]), value),
    );
    const point = (event) => {
      const { left, width } = this.canvas.getBoundingClientRect();
      this.#pointedAt = event.type === "pointerleave" ? undefined : (event.clientX - left) / width;
      this.draw(this.#samples);
    };
    this.node = h(
      "section",
      { class: "card chart", "aria-label": title },
      h("h2", {}, title, this.when),
      h("dl", { class: "legend" }, legend),
      h(
        "div",
        { class: "plot", onpointermove: point, onpointerleave: point },
        this.scale,
        this.canvas,
        this.times,
      ),
    );
  }

  draw(samples) {
    if (!samples.length) return;
    this.#samples = samples;
    const age = (sample) => samples.at(-1).at - sample.at;
    const series = [...this.values.keys()];
    const top = roundUp(Math.max(2, ...series.flatMap((name) => samples.map((it) => it[name] ?? 0))));
    const spanMs = SPANS_MS.find((span) => span >= age(samples[0])) ?? HISTORY_MS;

    const pointed = this.#pointedAt !== undefined;
    const distance = (sample) => Math.abs(age(sample) - (pointed ? (1 - this.#pointedAt) * spanMs : 0));
    const shown = samples.reduce((best, sample) => (distance(sample) < distance(best) ? sample : best));
    const cursor =
      pointed && svg("path", { class: "cursor", d: `M${SIDE * (1 - age(shown) / spanMs)} 0V${SIDE}` });

    const grid = svg("path", {
      class: "grid",
      d: [0, SIDE / 2, SIDE].map((y) => `M0 ${y}H${SIDE}`).join(""),
    });
    replace(this.canvas, grid, series.map((name) => paths(samples, name, spanMs, top)).reverse(), cursor);
    replace(
      this.scale,
      [top, top / 2, 0].map((value) => h("span", {}, compact(value))),
    );
    const ages = [spanMs, spanMs / 2].map((ms) => `${duration(ms)} ago`);
    replace(
      this.times,
      [...ages, "now"].map((text) => h("span", {}, text)),
    );
    setText(this.when, age(shown) ? `${duration(age(shown))} ago` : "");
    for (const [name, value] of this.values) setText(value, this.show(shown[name]));
  }
}

/** The pair that heads both the overview and a queue's page. */
export function charts() {
  const pair = [
    new Chart("Messages", { ready: "Ready", delayed: "Delayed", leased: "Leased", dead: "Dead" }, count),
    new Chart("Per second", { put: "Put", done: "Done" }, rate),
  ];
  return {
    node: h(
      "div",
      { class: "charts" },
      pair.map((chart) => chart.node),
    ),
    draw: (history) => pair.forEach((chart) => chart.draw(history.samples)),
  };
}
