// What all charts share: the theme, axes, and the clusters' colours.

const FONT = `12px ${getComputedStyle(document.body).fontFamily}`;
const COLOUR_COUNT = 8;
const themeChange = matchMedia("(prefers-color-scheme: dark)");
const theme = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

function axis(options = {}) {
  const grid = { stroke: () => theme("grid"), width: 1 };
  const labels = { font: FONT, labelFont: FONT, labelSize: 18, stroke: () => theme("faint") };
  return { ...labels, grid, ticks: { show: false }, gap: 7, size: 26, ...options };
}

const each = (format) => (_, ticks) => ticks.map(format);

/** Times are in UTC, as in the updates. */
function timeLabels(_, ticks, _axis, _space, step) {
  const date = (tick, options) => new Date(1000 * tick).toLocaleDateString("en", { timeZone: "UTC", ...options });
  return ticks.map((tick) => {
    if (step >= 28 * 86400) return date(tick, { month: "short", year: "numeric" });
    if (tick % 86400 === 0) return date(tick, { month: "short", day: "numeric" });
    return new Date(1000 * tick).toISOString().slice(step < 1 ? 14 : 11, step < 1 ? 23 : step < 60 ? 19 : 16);
  });
}

/** A uPlot that fills its box, and follows the box's size and the theme. */
function chart(id, options, data) {
  const box = byId(id);
  const size = () => ({ width: box.clientWidth, height: box.clientHeight });
  const tzDate = (seconds) => uPlot.tzDate(new Date(1000 * seconds), "Etc/UTC");
  const plain = { legend: { show: false }, cursor: { show: false }, padding: [10, 12, 0, 0], tzDate };
  const plot = new uPlot({ ...size(), ...plain, ...options }, data, box);
  const resizing = new ResizeObserver(() => box.clientWidth && plot.setSize(size()));
  const repaint = () => plot.redraw(true, true);
  resizing.observe(box);
  themeChange.addEventListener("change", repaint);
  (plot.hooks.destroy ??= []).push(() => {
    resizing.disconnect();
    themeChange.removeEventListener("change", repaint);
  });
  return plot;
}

/** Runs `paint` on a chart's canvas, in CSS pixels from the corner of its plotting area. */
function paintOn(plot, paint) {
  const { ctx, bbox } = plot;
  ctx.save();
  ctx.setTransform(uPlot.pxRatio, 0, 0, uPlot.pxRatio, bbox.left, bbox.top);
  ctx.font = FONT;
  ctx.textBaseline = "middle";
  paint(ctx, bbox.width / uPlot.pxRatio, bbox.height / uPlot.pxRatio);
  ctx.restore();
}

/** A cluster keeps its colour for life. It gets the one that is least in use, by size, when it is first seen. */
class Colours {
  #given = new Map();

  learn(frames) {
    const given = new Map();
    for (const { run, clusters } of frames) {
      const use = Array(COLOUR_COUNT).fill(0);
      const fresh = [];
      for (const [id, size] of clusters) {
        const colour = given.get(`${run}/${id}`) ?? this.#given.get(`${run}/${id}`);
        if (colour === undefined) fresh.push([id, size]);
        else ((use[colour] += size), given.set(`${run}/${id}`, colour));
      }
      for (const [id, size] of fresh) {
        const choices = use.map((_, step) => (id + step) % COLOUR_COUNT);
        const colour = choices.reduce((best, choice) => (use[choice] < use[best] ? choice : best));
        use[colour] += size;
        given.set(`${run}/${id}`, colour);
      }
    }
    this.#given = given;
  }

  /** The name of the colour in the theme. */
  of(run, id) {
    return id < 0 ? "noise" : `c${this.#given.get(`${run}/${id}`) ?? id % COLOUR_COUNT}`;
  }
}
