// The window's density map: a box's hue is its cluster, and its strength is its count of tuples.

const MOST_LABELS = 12;

class DensityMap {
  #colours;
  #plot;
  #picture = null;
  #frame;
  #ranges = [null, null];

  constructor(colours) {
    this.#colours = colours;
    const range = (side) => () => this.#ranges[side] ?? [0, 1];
    const values = (side) => (_, ticks) => tickLabels(ticks).map((text) => (this.#picture?.axes[side] ? text : ""));
    const label = (side) => () => this.#picture?.axes[side] ?? "";
    const width = (_, labels) => 12 + 7.5 * Math.max(2, ...(labels ?? []).map((text) => text.length));
    const options = {
      scales: { x: { time: false, range: range(0) }, y: { range: range(1) } },
      axes: [
        axis({ label: label(0), values: values(0), space: 70 }),
        axis({ label: label(1), values: values(1), space: 50, size: width }),
      ],
      series: [{}, { paths: () => null, points: { show: false } }],
      hooks: { draw: [(plot) => this.#picture && paintOn(plot, (...canvas) => this.#paint(...canvas))] },
    };
    this.#plot = chart("map", options, [
      [0, 1],
      [0, 1],
    ]);
  }

  show(frame, picture) {
    [this.#frame, this.#picture] = [frame, picture?.counts.length ? picture : null];
    let [note, description] = [picture ? "The window is empty." : "No picture of this slide is to be had.", ""];
    if (this.#picture) {
      this.#ranges = [picture.columns, picture.rows].map((places, side) => {
        const low = picture.low[side];
        return steady(this.#ranges[side], low, low + (Math.max(...places) + 1) * picture.size[side]);
      });
      note = `Stronger colour is denser, up to about ${whole(Math.max(...picture.counts))} a box. Grey is noise.`;
      description = `Density map of ${picture.axes.filter(Boolean).join(" and ")} at slide ${frame.seq}`;
    }
    setText("map-note", note);
    byId("map").setAttribute("aria-label", description || note);
    this.#plot.setData([this.#ranges[0] ?? [0, 1], this.#ranges[1] ?? [0, 1]]);
  }

  #paint(context, width, height) {
    const { low, size, columns, rows, counts, ids, axes } = this.#picture;
    const snap = (place) => Math.round(place * uPlot.pxRatio) / uPlot.pxRatio;
    const x = (column) => snap(this.#plot.valToPos(low[0] + column * size[0], "x"));
    // Tuples of one number have no second axis, and are drawn as a strip.
    const y = (row) => (axes[1] ? snap(this.#plot.valToPos(low[1] + row * size[1], "y")) : height * (0.7 - 0.4 * row));
    const most = Math.max(...counts);
    const fills = new Map([...new Set(ids)].map((id) => [id, theme(this.#colours.of(this.#frame.run, id))]));
    counts.forEach((count, box) => {
      const [left, top] = [x(columns[box]), y(rows[box] + 1)];
      context.fillStyle = fills.get(ids[box]);
      context.globalAlpha = 0.38 + 0.62 * (count / most) ** 0.45;
      context.fillRect(left, top, x(columns[box] + 1) - left, y(rows[box]) - top);
    });

    Object.assign(context, { globalAlpha: 1, font: `600 ${FONT}`, textAlign: "center", lineJoin: "round" });
    Object.assign(context, { lineWidth: 3.5, strokeStyle: theme("card"), fillStyle: theme("ink") });
    const taken = [];
    for (const [id] of this.#frame.clusters.slice(0, MOST_LABELS)) {
      const place = labelPlace(this.#picture, id);
      if (!place) continue;
      const left = Math.min(Math.max(x(place.column + 0.5), 16), width - 16);
      const above = Math.max(place.inside ? y(place.row + 0.5) : y(place.row + 1) - 8, 2);
      if (taken.some(([a, b]) => Math.abs(a - left) < 34 && Math.abs(b - above) < 14)) continue;
      taken.push([left, above]);
      context.strokeText(`#${id}`, left, above);
      context.fillText(`#${id}`, left, above);
    }
  }
}

/** Above a cluster, where a label hides little of it; or, if another cluster lies there, on its fullest box. */
function labelPlace({ columns, rows, counts, ids }, id) {
  const own = [...ids.keys()].filter((box) => ids[box] === id);
  if (!own.length) return null;
  const peak = own.reduce((best, box) => (counts[box] > counts[best] ? box : best));
  const body = own.filter((box) => counts[box] >= counts[peak] / 8);
  const row = Math.max(...body.map((box) => rows[box]));
  const crown = body.filter((box) => rows[box] === row);
  const column = columns[crown[crown.length >> 1]];
  const covers = (other, box) =>
    other >= 0 && other !== id && Math.abs(columns[box] - column) <= 2 && Math.abs(rows[box] - row - 2) <= 1;
  return ids.some(covers) ? { column: columns[peak], row: rows[peak], inside: true } : { column, row };
}

/** The range that is shown changes only when the picture leaves it, or has shrunk a good deal. */
function steady(range, low, high) {
  if (range && range[0] <= low && high <= range[1] && high - low > 0.7 * (range[1] - range[0])) return range;
  return [low - 0.04 * (high - low), high + 0.04 * (high - low)];
}

/** With as many digits as tell the ticks apart. */
function tickLabels(ticks) {
  const largest = Math.max(...ticks.map(Math.abs));
  const digits = Math.ceil(Math.log10(largest / (ticks[1] - ticks[0]))) + 2 || 3;
  const notation = largest >= 1e15 || largest < 1e-4 ? "scientific" : largest >= 1e5 ? "compact" : "standard";
  return ticks.map(numberFormat({ notation, maximumSignificantDigits: Math.min(Math.max(digits, 1), 17) }));
}
