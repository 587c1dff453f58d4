// An hour of verdicts, as stacked bars. Denials are at the bottom, where even a few can be seen.
/** @import { Traffic } from "./messages.js" */
import { h } from "./dom.js";
import { number, timeOfDay } from "./words.js";

/** From the top of a bar down. Each has a colour of its name in the style sheet. */
const SERIES = /** @type {const} */ ([
  ["allowed", "allowed"],
  ["shadowDenied", "shadow denials"],
  ["denied", "denied"],
]);
const short = new Intl.NumberFormat("en", { notation: "compact" });

/** It draws itself at whatever width it is given. */
class Plot extends HTMLElement {
  /** @type {(size: { width: number, height: number }) => import("uplot")} */
  draw = () => {
    throw new Error("it has nothing to draw");
  };
  /** @type {import("uplot") | undefined} */
  #plot;
  #sizes = new ResizeObserver(() => {
    const size = { width: this.clientWidth, height: this.clientHeight };
    if (this.#plot) this.#plot.setSize(size);
    else this.#plot = this.draw(size);
  });

  connectedCallback() {
    this.#sizes.observe(this);
  }

  disconnectedCallback() {
    this.#sizes.disconnect();
    this.#plot?.destroy();
  }
}
customElements.define("verdict-plot", Plot);

/** @param {number[]} counts */
export const sum = (counts) => counts.reduce((all, it) => all + it, 0);

/**
 * The figures above it are those of the hour, or of the minute under the pointer.
 * @param {Traffic} traffic
 * @param {number} nowSec
 */
export function chart(traffic, nowSec) {
  const running = Math.floor(nowSec / 60) * 60;
  const minutes = traffic.allowed.map((_, at, all) => running - 60 * (all.length - 1 - at));
  const figures = h("div", { class: "figures" });

  /** @param {number | null} [at] */
  function showFigures(at) {
    const unusual = traffic.shadow ? "denied" : "shadowDenied";
    const shown = SERIES.filter(([name]) => name !== unusual || sum(traffic[name]));
    const each = shown.map(([name, label]) => {
      const count = at == null ? sum(traffic[name]) : traffic[name][at];
      return h("span", { class: name }, h("b", {}, number(count)), ` ${label}`);
    });
    figures.replaceChildren(...each, at == null ? "" : h("time", {}, timeOfDay(minutes[at] ?? 0)));
  }

  const tops = SERIES.map((_, level) =>
    minutes.map((_minute, at) => sum(SERIES.slice(level).map(([name]) => traffic[name][at] ?? 0))),
  );
  const plot = new Plot();
  [plot.role, plot.ariaLabel] = ["img", "A chart of those figures, minute by minute"];
  plot.draw = (size) =>
    new uPlot(
      { ...size, ...look(minutes), hooks: { setCursor: [(it) => showFigures(it.cursor.idx)] } },
      [minutes, ...tops],
      plot,
    );
  showFigures();
  return h("div", { class: "chart" }, figures, plot);
}

/**
 * @param {number[]} minutes
 * @returns {Omit<import("uplot").Options, "width" | "height">}
 */
function look(minutes) {
  const style = getComputedStyle(document.body);
  const colour = (/** @type {string} */ name) => style.getPropertyValue(`--${name}`);
  const axis = {
    stroke: colour("muted"),
    font: `11px ${style.fontFamily}`,
    ticks: { show: false },
  };
  const bars = {
    paths: uPlot.paths.bars?.({ size: [0.8, Infinity] }),
    width: 0,
    points: { show: false },
  };
  return {
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { x: false } },
    padding: [8, 14, 0, 0],
    scales: {
      x: { range: [Math.min(...minutes) - 30, Math.max(...minutes) + 30] },
      y: { range: (_, _low, high) => [0, Math.max(high, 4)] },
    },
    axes: [
      {
        ...axis,
        size: 24,
        space: 60,
        grid: { show: false },
        incrs: [300, 600, 900, 1800],
        values: (_, all) => all.map(timeOfDay),
      },
      {
        ...axis,
        size: 44,
        space: 26,
        grid: { stroke: colour("line"), width: 1 },
        values: (_, all) => all.map((it) => (it % 1 ? "" : short.format(it))),
      },
    ],
    series: [{}, ...SERIES.map(([name]) => ({ ...bars, fill: colour(name) }))],
  };
}
