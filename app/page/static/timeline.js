// Cluster sizes, stacked, under a lane of marks for each type of event.

const MOST_BANDS = 60;
const MOST_COLUMNS = 360;
const LANE_HEIGHT = 14;
const MARKS = {
  appear: new Path2D("M0-4L4 3H-4Z"),
  split: new Path2D("M-4 0L3-4.5L4-3L-1 0L4 3L3 4.5Z"),
  merge: new Path2D("M4 0L-3-4.5L-4-3L1 0L-4 3L-3 4.5Z"),
  vanish: new Path2D("M0 4L4-3H-4Z"),
  flood: new Path2D("M0-4L4 0L0 4L-4 0Z"),
};
const LANES_HEIGHT = LANE_HEIGHT * Object.keys(MARKS).length + 12;

/** What the timeline and a cluster's history share: a chart over a span of the reel, with the chosen slide marked. */
class SlideChart {
  plot;
  span = [0, 0];
  #timed;
  #chosen = 0;

  constructor(id, reel) {
    Object.assign(this, { id, reel });
  }

  choose(index) {
    this.#chosen = index;
    this.plot?.redraw(false);
  }

  /** The index of the frame under a pointer. */
  under(event) {
    const place = this.plot.posToVal(event.clientX - this.plot.over.getBoundingClientRect().left, "x");
    return Math.min(Math.max(this.reel.nearest(place), this.span[0]), this.span[1]);
  }

  /** `series` have a value for each of the frames at `indices`. */
  draw(span, indices, series) {
    this.span = span;
    if (this.reel.timed !== this.#timed) this.#build();
    const data = [indices.map((index) => this.reel.places[index]), ...series];
    const widened = ([only], at) => (at ? [only, only] : [only - 0.5, only + 0.5]);
    this.plot.setData(indices.length > 1 ? data : data.map(widened));
  }

  x(index) {
    return this.plot.valToPos(this.reel.places[index], "x");
  }

  #build() {
    const timed = (this.#timed = this.reel.timed);
    const { series, top, ...own } = this.options();
    const paint = (context, width, height) => {
      this.paint?.(context, width);
      context.fillStyle = theme("ink");
      const inside = this.span[0] <= this.#chosen && this.#chosen <= this.span[1];
      if (inside) context.fillRect(this.x(this.#chosen) - 0.75, -top, 1.5, top + height);
    };
    const label = (index) => (this.reel.frames[index] ? whole(this.reel.frames[index].seq) : "");
    const range = (_, low, high) =>
      this.span[0] < this.span[1] ? this.span.map((at) => this.reel.places[at]) : [low, high];
    const options = {
      ...own,
      padding: [top, 28, 0, 0],
      scales: { x: { time: timed, range }, y: { range: (_, _low, high) => [0, high || 1] } },
      axes: [slideAxis(timed, label), countAxis()],
      series: [{}, ...series],
      hooks: { ...own.hooks, draw: [(plot) => paintOn(plot, paint)] },
    };
    this.plot?.destroy();
    this.plot = chart(this.id, options, []);
  }
}

class Timeline extends SlideChart {
  #lines = [];

  /** `onScrub` is told the index of the frame that the pointer is dragged to. */
  constructor(reel, onScrub) {
    super("timeline", reel);
    const box = byId("timeline");
    box.onpointerdown = (event) => {
      box.setPointerCapture(event.pointerId);
      if (event.pointerType === "mouse") onScrub(this.under(event));
    };
    box.onpointermove = (event) => box.hasPointerCapture(event.pointerId) && onScrub(this.under(event));
    box.onclick = (event) => onScrub(this.under(event));
  }

  show(span) {
    const indices = busiest(this.reel.frames, span);
    const frames = indices.map((index) => this.reel.frames[index]);
    const bands = bandsOf(this.reel, frames);
    let top = frames.map(() => 0);
    const tops = bands.map(({ sizes }) => (top = top.map((below, i) => below + sizes[i])));
    tops.push(
      frames.map((frame) => frame.distinct - frame.noise),
      frames.map((frame) => frame.distinct),
    );
    // The highest is painted first, and each lower one over it.
    this.#lines = bands.map(({ line }) => line).reverse();
    this.draw(span, indices, [...tops.reverse(), ...Array(MOST_BANDS - bands.length).fill(frames.map(() => null))]);
    setText("timeline-note", `distinct tuples, by ${this.reel.timed ? "time (UTC)" : "slide"}`);
  }

  options() {
    const fill = (_, series) => theme(series === 1 ? "noise" : this.reel.lineColour(this.#lines[series - 3]));
    // Lines between many thin bands would hide them.
    const stroke = () => (this.#lines.length > 14 ? "transparent" : theme("card"));
    const band = () => ({ fill, stroke, width: 0.5, points: { show: false } });
    return { top: LANES_HEIGHT, series: Array.from({ length: MOST_BANDS + 2 }, band) };
  }

  paint(context, width) {
    const [grid, faint, ink] = ["grid", "faint", "ink"].map(theme);
    const marked = Object.fromEntries(Object.keys(MARKS).map((type) => [type, new Set()]));
    for (let index = this.span[0]; index <= this.span[1]; index++) {
      for (const { type } of this.reel.frames[index]?.events ?? []) marked[type].add(Math.round(this.x(index)));
    }
    context.textAlign = "right";
    Object.entries(MARKS).forEach(([type, mark], lane) => {
      const y = (lane + 0.5) * LANE_HEIGHT - LANES_HEIGHT;
      context.fillStyle = grid;
      context.fillRect(0, y - 0.5, width, 1);
      context.fillStyle = faint;
      context.fillText(type, -8, y);
      const crowded = marked[type].size > width / 16;
      context.fillStyle = crowded ? faint : ink;
      for (const x of marked[type]) {
        context.save();
        context.translate(x, y);
        if (crowded) context.fillRect(-0.5, -4, 1, 8);
        else context.fill(mark);
        context.restore();
      }
    });
  }
}

/** The indices of a span's frames; where there are more than the chart has room for, the busiest of each stretch. */
function busiest(frames, [first, last]) {
  const stride = Math.ceil((last - first + 1) / MOST_COLUMNS);
  const indices = new Set([first]);
  for (let start = first; start <= last; start += stride) {
    let best = start;
    for (let at = start; at < start + stride && at <= last; at++)
      if (frames[at].distinct > frames[best].distinct) best = at;
    indices.add(best);
  }
  return [...indices.add(last)];
}

/** The lines that fill most of the timeline, each with its size in every frame. A part lies on its parent. */
function bandsOf(reel, frames) {
  const [bands, orders] = [new Map(), new Map()];
  const order = (line) => orders.get(line) ?? line.padStart(24, "0");
  frames.forEach(({ run, clusters, events }, index) => {
    for (const { before, after } of events.filter((event) => event.type === "split")) {
      const parent = reel.line(run, before[0]);
      for (const line of after.map((id) => reel.line(run, id))) {
        if (line !== parent && !orders.has(line)) orders.set(line, order(parent) + order(line));
      }
    }
    for (const [id, size] of clusters) {
      const line = reel.line(run, id);
      if (!bands.has(line)) bands.set(line, { line, area: 0, sizes: frames.map(() => 0) });
      bands.get(line).sizes[index] += size;
      bands.get(line).area += size;
    }
  });
  const largest = [...bands.values()].sort((a, b) => b.area - a.area).slice(0, MOST_BANDS);
  return largest.sort((a, b) => order(a.line).localeCompare(order(b.line)));
}
