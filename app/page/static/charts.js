// What all charts share: the theme and the axes.

const FONT = `12px ${getComputedStyle(document.body).fontFamily}`;
const WHOLE_STEPS = [...Array(12).keys()].flatMap((power) => [1, 2, 5].map((step) => step * 10 ** power));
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

/** The axis along the slides, which the timeline and a cluster's history share. */
function slideAxis(timed, label) {
  const space = (_plot, _axis, _low, _high, width) => Math.min(80, width / 4);
  return axis(timed ? { values: timeLabels, space } : { values: each(label), incrs: WHOLE_STEPS, space });
}

function countAxis() {
  return axis({ values: each(compact), incrs: WHOLE_STEPS, size: 60, space: 28 });
}
