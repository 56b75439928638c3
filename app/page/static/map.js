// The map of a window: boxes whose strength is their count of tuples, or dots for a sample. Hue is the cluster.

const MOST_LABELS = 24;
/** In pixels: how far from a mark a click still chooses it, and how near two clusters of one colour may be. */
const REACH = 24;
const NEAR = 160;

class DensityMap {
  #reel;
  #plot;
  #sides = null;
  #frozen = false;
  #shown = {};
  /** Each mark's id, weight and place in pixels, as last painted. */
  #marks = [];

  /** `onChoose` is told the id of the cluster that is clicked, or null. */
  constructor(reel, onChoose) {
    this.#reel = reel;
    const under = (event) => {
      const { left, top } = this.#plot.over.getBoundingClientRect();
      const distance = ({ x, y }) => Math.hypot(left + x - event.clientX, top + y - event.clientY);
      const near = this.#marks.filter((mark) => mark.id >= 0 && distance(mark) < REACH);
      return near.sort((a, b) => distance(a) - distance(b))[0]?.id ?? null;
    };
    byId("map").onclick = (event) => onChoose(under(event));
    byId("map").onpointermove = (event) => (byId("map").style.cursor = under(event) === null ? "" : "pointer");
    const pick = (x, y) => (address.set({ x, y }), this.reset(), this.show(...this.#shown.arguments));
    byId("axis-x").onchange = byId("axis-y").onchange = () => pick(byId("axis-x").value, byId("axis-y").value);
    byId("best-axes").onclick = () => pick(null, null);
  }

  reset() {
    this.#sides = null;
  }

  /** While it is frozen its ranges stay as they are, having first been made to hold `pictures`. */
  freeze(frozen, pictures) {
    this.#frozen = frozen;
    for (const side of this.#sides ?? []) side.cover(pictures.filter((picture) => picture.ids.length));
  }

  /** True if it has given some clusters other colours. */
  show(frame, detail, chosen) {
    const picture = detail?.picture?.ids.length ? detail.picture : null;
    this.#shown = { picture, frame, chosen, arguments: [frame, detail, chosen] };
    if (picture) this.#frame(picture);
    this.#describe(frame, detail, picture);
    this.#plot?.setData(this.#plot.data);
    if (!picture) return false;
    const spots = frame.clusters.slice(0, MOST_LABELS).map(([id]) => heart(this.#place(), id));
    return this.#reel.partColours(frame.run, spots.filter(Boolean), NEAR);
  }

  #frame(picture) {
    const column = (name) => picture.columns.find((column) => column.name === name);
    const fits = (side) => column(side.name) && (column(side.name).knee ?? null) === (side.knee ?? null);
    if (!this.#sides || (!this.#frozen && !this.#sides.every(fits))) {
      const asked = [address.get("x"), address.get("y")];
      this.#sides = (asked.every(column) ? asked : bestColumns(picture)).map((name) => new Side(column(name)));
      this.#plot ??= this.#build();
    }
    for (const side of this.#sides) if (!this.#frozen || !side.range) side.follow(picture);
    byId("axes").hidden = picture.columns.length < 3;
    const options = picture.columns.map(({ name }) => [name, name]);
    ["axis-x", "axis-y"].forEach((id, at) => setOptions(id, options, this.#sides[at].name));
  }

  #describe(frame, detail, picture) {
    let [note, label] = [detail?.picture ? "The window is empty." : "No picture of this slide is to be had.", ""];
    if (picture) {
      const boxes =
        picture.counts && `Stronger colour is denser, up to about ${whole(Math.max(...picture.counts))} a box.`;
      note = `${boxes || "Each dot is a tuple, from a sample that favours small clusters."} Grey is noise.`;
      if (detail.seq !== frame.seq) note = `This is the map of slide ${whole(detail.seq)}, the nearest that has one.`;
      const names = this.#sides.map((side) => side.name).filter(Boolean);
      label = `Density map of ${names.join(" and ")} at slide ${detail.seq}`;
    }
    setText("map-note", note);
    byId("map").setAttribute("aria-label", label || note);
  }

  #build() {
    const side = (at) => this.#sides?.[at] ?? new Side({ name: "" });
    const splits = (at) => (plot, _axis, low, high, step) => {
      const room = (at ? plot.bbox.height / 15 : plot.bbox.width / (side(at).named ? 85 : 50)) / uPlot.pxRatio;
      const first = Math.ceil(low / step);
      const even = () => Array.from({ length: Math.floor(high / step) - first + 1 }, (_, n) => (first + n) * step);
      return side(at).ticks(low, high, Math.max(2, Math.floor(room))) ?? even();
    };
    const along = (at) => ({
      label: () => side(at).name,
      splits: splits(at),
      values: (_, ticks) => side(at).labels(ticks),
    });
    // Its width stays as it is for a side, so that the frame does not shift with the labels.
    const size = (_, labels) =>
      (side(1).width = Math.max(side(1).width ?? 28, ...(labels ?? []).map((text) => 12 + 7.5 * text.length)));
    const options = {
      scales: { x: { time: false, range: () => this.#ranges()[0] }, y: { range: () => this.#ranges()[1] } },
      axes: [axis({ ...along(0), space: 70 }), axis({ ...along(1), space: 50, size })],
      series: [{}, { paths: () => null, points: { show: false } }],
      hooks: {
        draw: [(plot) => paintOn(plot, (...canvas) => this.#paint(...canvas))],
        setSize: [(plot) => queueMicrotask(() => plot.setData(plot.data))],
      },
    };
    return chart("map", options, Array(2).fill([0, 1]));
  }

  /** A place is widened on one side until a kilometre is as long across as up. */
  #ranges() {
    const ranges = [0, 1].map((at) => this.#sides?.[at].range ?? [0, 1]);
    const latitude = this.#sides?.findIndex((side) => side.degrees === "latitude") ?? -1;
    if (!this.#plot || latitude < 0 || this.#sides[1 - latitude].degrees !== "longitude") return ranges;
    const shrinking = Math.max(0.1, Math.cos(((ranges[latitude][0] + ranges[latitude][1]) * Math.PI) / 360));
    const units = [this.#plot.bbox.width, this.#plot.bbox.height].map(
      (size, at) => size / (at === latitude ? 1 : shrinking),
    );
    const scale = Math.max(...ranges.map(([low, high], at) => (high - low) / units[at]));
    return ranges.map(([low, high], at) => [-1, 1].map((sign) => (low + high + sign * scale * units[at]) / 2));
  }

  #place() {
    const { picture } = this.#shown;
    if (!picture || !this.#sides) return [];
    const [xs, ys] = this.#sides.map((side) => side.places(picture));
    const sizes = [this.#plot.bbox.width, this.#plot.bbox.height].map((size) => size / uPlot.pxRatio);
    const ranges = this.#ranges();
    const pixels = (length, at) => (length * sizes[at]) / (ranges[at][1] - ranges[at][0]);
    const step = (at) => picture.columns.find(({ name }) => name === this.#sides[at].name)?.step;
    // Tuples of one number have no second axis, and are drawn as a strip.
    const box = picture.counts && {
      width: pixels(step(0), 0),
      height: this.#sides[1].name ? pixels(step(1), 1) : 0.4 * sizes[1],
    };
    const marks = picture.ids.map((id, at) => {
      const [x, y] = [pixels(xs[at] - ranges[0][0], 0), pixels(ranges[1][1] - ys[at], 1)];
      return { id, weight: picture.counts?.[at] ?? 1, x, y, ...box };
    });
    return marks.filter(({ x, y }) => x >= 0 && x <= sizes[0] && y >= 0 && y <= sizes[1]);
  }

  #paint(context, width, height) {
    const { frame, chosen } = this.#shown;
    const marks = (this.#marks = this.#place());
    const snap = (place) => Math.round(place * uPlot.pxRatio) / uPlot.pxRatio;
    const most = Math.max(...marks.map(({ weight }) => weight));
    const fills = new Map(
      [...new Set(marks.map(({ id }) => id))].map((id) => [id, theme(this.#reel.colour(frame.run, id))]),
    );
    const layer = ({ id }) => (id === chosen ? 2 : Number(id >= 0));
    for (const { id, weight, x, y, width, height } of marks.toSorted((a, b) => layer(a) - layer(b))) {
      context.fillStyle = fills.get(id);
      context.globalAlpha =
        (width ? 0.38 + 0.62 * (weight / most) ** 0.45 : 0.75) * (chosen === null || id === chosen ? 1 : 0.45);
      context.beginPath();
      const [left, top] = [snap(x - width / 2), snap(y - height / 2)];
      if (width)
        context.rect(left, top, Math.max(2, snap(x + width / 2) - left), Math.max(2, snap(y + height / 2) - top));
      else context.arc(x, y, 2.6, 0, 2 * Math.PI);
      context.fill();
    }
    const ids = new Set([chosen, ...frame.clusters.slice(0, MOST_LABELS).map(([id]) => id)]);
    paintLabels(context, [...ids].map((id) => heart(marks, id)).filter(Boolean), width, height);
  }
}

/** The mark of a cluster that has the most of that cluster round it. */
function heart(marks, id) {
  const own = marks.filter((mark) => mark.id === id);
  const some = own.filter((_, at) => at % Math.ceil(own.length / 150) === 0);
  const crowd = ({ x, y }) =>
    some.reduce((sum, other) => sum + other.weight / (100 + (other.x - x) ** 2 + (other.y - y) ** 2), 0);
  return some.map((mark) => ({ ...mark, crowd: crowd(mark) })).sort((a, b) => b.crowd - a.crowd)[0];
}

/** Each label stands in a free place near its cluster's heart, with a line to it. One that finds no room is left out. */
function paintLabels(context, hearts, width, height) {
  Object.assign(context, { globalAlpha: 1, font: `600 ${FONT}`, textAlign: "center", lineJoin: "round" });
  const taken = hearts.map(({ x, y }) => ({ x, y, half: 2 }));
  for (const { id, x, y } of hearts) {
    const half = context.measureText(`#${id}`).width / 2 + 2;
    const ring = (reach) =>
      [0, 1, 7, 2, 6, 3, 5, 4].map((eighth) => [
        Math.sin((eighth * Math.PI) / 4),
        -Math.cos((eighth * Math.PI) / 4),
        reach,
      ]);
    const places = [18, 32, 48]
      .flatMap(ring)
      .map(([across, up, reach]) => ({ x: x + across * (reach + half - 7), y: y + up * reach, half }));
    const inside = (place) => place.x > half && place.x < width - half && place.y > 7 && place.y < height - 7;
    const free = (place) =>
      taken.every((other) => Math.abs(other.x - place.x) > other.half + half || Math.abs(other.y - place.y) > 13);
    const place = places.find((place) => inside(place) && free(place));
    if (!place) continue;
    taken.push(place);
    Object.assign(context, { lineWidth: 1, strokeStyle: theme("ink"), fillStyle: theme("ink") });
    context.stroke(new Path2D(`M${x} ${y}L${x + 0.62 * (place.x - x)} ${y + 0.62 * (place.y - y)}`));
    Object.assign(context, { lineWidth: 3.5, strokeStyle: theme("card") });
    context.strokeText(`#${id}`, place.x, place.y);
    context.fillText(`#${id}`, place.x, place.y);
  }
}
