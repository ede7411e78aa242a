// The charts of the last hour.

import { h, patch, svg } from "./dom.js";
import { compact, count, duration, rate } from "./format.js";

const MINUTE_MS = 60_000;
/** A daemon that has just started has less to show. */
const SPANS_MS = [2, 5, 10, 20, 30, 60].map((minutes) => minutes * MINUTE_MS);
const WAIT_TOPS_MS = [
  2000,
  10_000,
  30_000,
  ...[1, 2, 4, 10, 20, 30, 60, 120, 240, 720].map((it) => it * MINUTE_MS),
];
const TWO_DAYS_MS = 2880 * MINUTE_MS;
// Paths are drawn in a square of this side, which CSS stretches.
const SIDE = 1000;
const CANVAS = { viewBox: `0 0 ${SIDE} ${SIDE}`, preserveAspectRatio: "none", "aria-hidden": "true" };

function roundUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(2, value)));
  return magnitude * [2, 3, 4, 6, 8, 10].find((step) => step * magnitude >= value);
}

const CHARTS = [
  { title: "Backlog", series: { ready: "Ready" }, show: count, mark: compact, top: roundUp },
  {
    title: "Per second",
    series: { put: "Put", done: "Done", failed: "Failed" },
    show: rate,
    mark: compact,
    top: roundUp,
  },
  {
    title: "Longest wait",
    series: { wait: "Oldest ready message" },
    show: (ms) => (ms ? duration(ms) : "–"),
    mark: (ms) => (ms ? duration(ms) : "0"),
    top: (ms) => WAIT_TOPS_MS.find((top) => top >= ms) ?? Math.ceil(ms / TWO_DAYS_MS) * TWO_DAYS_MS,
  },
];

/** One for the end of each step. The open one may have barely begun, so its rates include the one before. */
function samplesOf({ points, step_ms: stepMs, now_ms: nowMs }) {
  return points.map((point, index) => {
    const steps = index === points.length - 1 ? points.slice(-2) : [point];
    const endMs = Math.min(nowMs, point.at_ms + stepMs);
    const perSecond = (field) =>
      (1000 * steps.reduce((sum, step) => sum + step[field], 0)) / Math.max(1000, endMs - steps[0].at_ms);
    const [put, done, failed] = ["put", "done", "failed"].map(perSecond);
    return { ageMs: nowMs - endMs, ready: point.ready, wait: point.oldest_ready_ms, put, done, failed };
  });
}

/** Its legend has the latest values, or those under the pointer. */
class Chart {
  #samples = [];
  /** From 0 at the left edge to 1 at the right. */
  #pointedAt;

  constructor(kind) {
    this.kind = kind;
    this.node = h("section", { class: "chart", "aria-label": kind.title });
  }

  #point = ({ type, clientX, currentTarget }) => {
    const { left, width } = currentTarget.querySelector("svg").getBoundingClientRect();
    this.#pointedAt = type === "pointerleave" ? undefined : (clientX - left) / width;
    this.draw(this.#samples);
  };

  draw(samples) {
    this.#samples = samples;
    const { title, series, show, mark } = this.kind;
    const names = Object.keys(series);
    const peak = Math.max(...names.flatMap((name) => samples.map((sample) => sample[name])));
    const top = this.kind.top(peak);
    const spanMs = SPANS_MS.find((span) => span >= samples[0].ageMs) ?? samples[0].ageMs;
    const x = (sample) => (SIDE * (1 - sample.ageMs / spanMs)).toFixed(1);
    const distance = (sample) => Math.abs(x(sample) - SIDE * (this.#pointedAt ?? 1));
    const shown = samples.reduce((best, sample) => (distance(sample) <= distance(best) ? sample : best));

    const lines = names.toReversed().map((name) => {
      const line = `M${samples.map((it) => [x(it), (SIDE * (1 - it[name] / top)).toFixed(1)]).join("L")}h0`;
      const area = svg("path", { class: "area", d: `${line}V${SIDE}H${x(samples[0])}Z` });
      return svg("g", { class: name }, area, svg("path", { class: "line", d: line }));
    });
    const grid = svg("path", {
      class: "grid",
      d: [0, SIDE / 2, SIDE].map((y) => `M0 ${y}H${SIDE}`).join(""),
    });
    const cursor =
      this.#pointedAt !== undefined && svg("path", { class: "cursor", d: `M${x(shown)} 0V${SIDE}` });
    const labels = (kind, texts) =>
      h(
        "div",
        { class: kind },
        texts.map((text) => h("span", {}, text)),
      );
    const legend = names.map((name) =>
      h("div", {}, h("dt", { class: `key ${name}` }, series[name]), h("dd", {}, show(shown[name]))),
    );
    const plot = {
      class: "plot",
      role: "img",
      "aria-label": `At most ${show(peak)} in the last ${duration(spanMs)}`,
      onpointerdown: this.#point,
      onpointermove: this.#point,
      onpointerleave: this.#point,
    };
    patch(
      this.node,
      h(
        "h3",
        {},
        title,
        h("span", { class: "muted" }, shown.ageMs >= 1000 && `${duration(shown.ageMs)} ago`),
      ),
      h("dl", { class: "legend" }, legend),
      h(
        "div",
        plot,
        labels("scale", [top, top / 2, 0].map(mark)),
        svg("svg", CANVAS, grid, lines, cursor),
        labels("times", [`${duration(spanMs)} ago`, "now"]),
      ),
    );
  }
}

export class Charts {
  #charts = CHARTS.map((kind) => new Chart(kind));
  #since = h("span", { class: "muted" });
  node = h(
    "section",
    { class: "card last-hour", "aria-label": "The last hour" },
    h("div", { class: "tools" }, h("h2", {}, "The last hour"), this.#since),
    h(
      "div",
      { class: "charts" },
      this.#charts.map((chart) => chart.node),
    ),
  );

  draw(activity) {
    if (!activity.points.length) return;
    const samples = samplesOf(activity);
    const coveredMs = activity.now_ms - activity.points[0].at_ms;
    const short = coveredMs < SPANS_MS.at(-1) - 2 * activity.step_ms;
    patch(this.#since, short && `Records began ${duration(coveredMs)} ago`);
    for (const chart of this.#charts) chart.draw(samples);
  }
}
