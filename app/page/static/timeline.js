// Cluster sizes, stacked, under a lane of marks for each type of event.

const MOST_BANDS = 60;
const LANE_HEIGHT = 14;
const MARKS = {
  appear: new Path2D("M0-4L4 3H-4Z"),
  split: new Path2D("M-4 0L3-4.5L4-3L-1 0L4 3L3 4.5Z"),
  merge: new Path2D("M4 0L-3-4.5L-4-3L1 0L-4 3L-3 4.5Z"),
  vanish: new Path2D("M0 4L4-3H-4Z"),
  flood: new Path2D("M0-4L4 0L0 4L-4 0Z"),
};
const LANES_HEIGHT = LANE_HEIGHT * Object.keys(MARKS).length + 12;

class Timeline {
  #colours;
  #plot;
  #timed;
  #frames = [];
  #places = [];
  #fills = [];
  #chosen = 0;

  /** `onScrub` is told the index of the frame that the pointer is dragged to. */
  constructor(colours, onScrub) {
    this.#colours = colours;
    const box = byId("timeline");
    const scrub = (event) => {
      const place = this.#plot.posToVal(event.clientX - this.#plot.over.getBoundingClientRect().left, "x");
      const distances = this.#places.map((other) => Math.abs(other - place));
      onScrub(distances.indexOf(Math.min(...distances)));
    };
    box.onpointerdown = (event) => {
      box.setPointerCapture(event.pointerId);
      if (event.pointerType === "mouse") scrub(event);
    };
    box.onpointermove = (event) => box.hasPointerCapture(event.pointerId) && scrub(event);
    box.onclick = scrub;
  }

  setFrames(frames) {
    const times = frames.map((frame) => Date.parse(frame.time) / 1000);
    // Times make the axis unless they stand still or leap, which would crowd most slides into a sliver.
    const leap = (times.at(-1) - times[0]) / 3;
    const timed = frames.length > 3 && times.slice(1).every((time, i) => time > times[i] && time - times[i] <= leap);
    if (timed !== this.#timed) this.#build(timed);
    this.#frames = frames;
    this.#places = timed ? times : frames.map((frame) => frame.at);
    setText("timeline-note", `distinct tuples, by ${timed ? "time (UTC)" : "slide"}`);

    const bands = bandsOf(frames);
    let top = frames.map(() => 0);
    const tops = bands.map(({ sizes }) => (top = top.map((below, i) => below + sizes[i])));
    tops.push(
      frames.map((frame) => frame.distinct - frame.noise),
      frames.map((frame) => frame.distinct),
    );
    // The highest is painted first, and each lower one over it.
    this.#fills = [...bands.map(({ run, id }) => this.#colours.of(run, id)), "others", "noise"].reverse();
    const unused = Array(MOST_BANDS - bands.length).fill(frames.map(() => null));
    const data = [this.#places, ...tops.reverse(), ...unused];
    this.#plot.setData(frames.length > 1 ? data : data.map(([only], i) => (i ? [only, only] : [only - 1, only + 1])));
  }

  choose(index) {
    this.#chosen = index;
    this.#plot.redraw(false);
  }

  #build(timed) {
    this.#timed = timed;
    this.#plot?.destroy();
    const fill = (_, series) => theme(this.#fills[series - 1]);
    // Lines between many thin bands would hide them.
    const stroke = () => (this.#fills.length > 16 ? "transparent" : theme("card"));
    const band = { fill, stroke, width: 0.5, points: { show: false } };
    const counts = [...Array(12).keys()].flatMap((power) => [1, 2, 5].map((step) => step * 10 ** power));
    const options = {
      padding: [LANES_HEIGHT, 28, 0, 0],
      scales: { x: { time: timed }, y: { range: (_, _low, high) => [0, high || 1] } },
      axes: [
        axis(timed ? { values: timeLabels, space: 80 } : { values: each(whole), incrs: counts, space: 70 }),
        axis({ values: each(compact), incrs: counts, size: 60 }),
      ],
      series: [{}, ...Array.from({ length: MOST_BANDS + 2 }, () => ({ ...band }))],
      hooks: { draw: [(plot) => paintOn(plot, (...canvas) => this.#paint(...canvas))] },
    };
    this.#plot = chart("timeline", options, []);
  }

  #paint(context, width, height) {
    const x = (index) => this.#plot.valToPos(this.#places[index], "x");
    const [grid, faint, ink] = ["grid", "faint", "ink"].map(theme);
    context.textAlign = "right";
    Object.entries(MARKS).forEach(([type, mark], lane) => {
      const y = (lane + 0.5) * LANE_HEIGHT - LANES_HEIGHT;
      context.fillStyle = grid;
      context.fillRect(0, y - 0.5, width, 1);
      context.fillStyle = faint;
      context.fillText(type, -8, y);
      const marked = [...this.#frames.keys()].filter((i) =>
        this.#frames[i].events.some((event) => event.type === type),
      );
      const crowded = marked.length > width / 16;
      context.fillStyle = crowded ? faint : ink;
      for (const index of marked) {
        context.save();
        context.translate(x(index), y);
        if (crowded) context.fillRect(-0.5, -4, 1, 8);
        else context.fill(mark);
        context.restore();
      }
    });
    context.fillStyle = ink;
    context.fillRect(x(this.#chosen) - 0.75, -LANES_HEIGHT, 1.5, LANES_HEIGHT + height);
  }
}

/** The clusters that fill most of the timeline, each with its size in every frame. A part lies on its parent. */
function bandsOf(frames) {
  const [bands, lineages] = [new Map(), new Map()];
  const lineage = (run, id) => lineages.get(`${run}/${id}`) ?? String(id).padStart(12, "0");
  frames.forEach(({ run, clusters, events }, index) => {
    for (const {
      before: [parent],
      after,
    } of events.filter((event) => event.type === "split")) {
      for (const id of after) if (id !== parent) lineages.set(`${run}/${id}`, lineage(run, parent) + lineage(run, id));
    }
    for (const [id, size] of clusters) {
      const key = `${run}/${id}`;
      if (!bands.has(key)) bands.set(key, { run, id, area: 0, sizes: frames.map(() => 0) });
      bands.get(key).sizes[index] = size;
      bands.get(key).area += size;
    }
  });
  const largest = [...bands.values()].sort((a, b) => b.area - a.area).slice(0, MOST_BANDS);
  return largest.sort((a, b) => lineage(a.run, a.id).localeCompare(lineage(b.run, b.id)));
}
