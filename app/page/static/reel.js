// One group's slides in order, their places along the time axis, and each cluster's line of descent.

const COLOUR_COUNT = 18;
const MOST_PLACES = 200;
const clusterKey = (run, id) => `${run}/${id}`;

class Reel {
  frames = [];
  /** Each frame's place on the axis: its time in seconds, or else its number. */
  places = [];
  timed = false;
  #roots = new Map();
  #colours = new Map();
  #descriptions = new Map();

  /** `frames` may be in any order. A run begins where the first of its slides was published. */
  set(frames) {
    const starts = new Map();
    for (const { run, at } of frames) starts.set(run, Math.min(at, starts.get(run) ?? at));
    this.frames = frames.toSorted((a, b) => starts.get(a.run) - starts.get(b.run) || a.seq - b.seq);
    this.runs = starts.size;
    const times = this.frames.map((frame) => (frame.seconds ??= Date.parse(frame.time) / 1000));
    // Times make the axis unless they stand still or leap, which would crowd most slides into a sliver.
    const leap = (times.at(-1) - times[0]) / 3;
    const steps = times.slice(1).map((time, i) => time - times[i]);
    this.timed = steps.length > 2 && steps.every((step) => step > 0 && step <= leap);
    this.places = this.timed ? times : [...times.keys()];
    this.#trace();
    this.#colour();
  }

  /** The index of a slide, or -1. With no run, the last that has such a slide. */
  find(run, seq) {
    return this.frames.findLastIndex((frame) => frame.seq === seq && (run === null || frame.run === run));
  }

  nearest(place) {
    let [low, high] = [0, this.places.length - 1];
    while (high - low > 1) {
      const middle = (low + high) >> 1;
      if (this.places[middle] <= place) low = middle;
      else high = middle;
    }
    return place - this.places[low] <= this.places[high] - place ? low : high;
  }

  /** A cluster that appears where one was before carries on its line. This names the first of that line. */
  line(run, id) {
    return this.#roots.get(clusterKey(run, id)) ?? clusterKey(run, id);
  }

  /** The entries of a frame's clusters that are of a line. */
  ofLine(frame, line) {
    return frame.clusters.filter(([id]) => this.line(frame.run, id) === line);
  }

  /** What a cluster was said to be in its latest event. */
  description(run, id) {
    return this.#descriptions.get(clusterKey(run, id)) ?? "";
  }

  /** The name of a cluster's colour in the theme. A line keeps its colour. */
  colour(run, id) {
    return id < 0 ? "noise" : this.lineColour(this.line(run, id));
  }

  lineColour(line) {
    return this.#colours.has(line) ? `c${this.#colours.get(line)}` : "others";
  }

  /** `spots` are ids with their places on the map, largest first. Near ones of one colour are parted; true if any were. */
  partColours(run, spots, near) {
    const clashes = spots.filter((spot, at) => {
      const line = this.line(run, spot.id);
      const room = Array(COLOUR_COUNT).fill(Infinity);
      for (const other of spots.slice(0, at).filter((other) => this.line(run, other.id) !== line)) {
        const colour = this.#colours.get(this.line(run, other.id));
        room[colour] = Math.min(room[colour], Math.hypot(other.x - spot.x, other.y - spot.y));
      }
      const freest = room.indexOf(Math.max(...room));
      return room[this.#colours.get(line)] < Math.min(near, room[freest]) && this.#colours.set(line, freest);
    });
    return clashes.length > 0;
  }

  #trace() {
    this.#roots.clear();
    for (const { run, events } of this.frames) {
      for (const { type, after, previous, description } of events) {
        if (previous >= 0) this.#roots.set(clusterKey(run, after[0]), this.line(run, previous));
        if (type === "appear" && description) this.#descriptions.set(clusterKey(run, after[0]), description);
      }
    }
    for (const { lines } of placesOf(this)) {
      const first = lines.reduce((first, line) => (line.frames[0] < first.frames[0] ? line : first));
      for (const key of lines.flatMap((line) => [...line.keys])) this.#roots.set(key, first.name);
    }
  }

  /** A line gets the colour that is least in use when it is first seen, and of those the one that has rested longest. */
  #colour() {
    const lastUsed = Array(COLOUR_COUNT).fill(-1);
    this.frames.forEach(({ run, clusters }, index) => {
      const lines = clusters.map(([id, size]) => [this.line(run, id), size]);
      const use = Array(COLOUR_COUNT).fill(0);
      const count = ([line, size]) => (
        (use[this.#colours.get(line)] += size),
        (lastUsed[this.#colours.get(line)] = index)
      );
      lines.filter(([line]) => this.#colours.has(line)).forEach(count);
      for (const fresh of lines.filter(([line]) => !this.#colours.has(line))) {
        const order = [...use.keys()].sort((a, b) => use[a] - use[b] || lastUsed[a] - lastUsed[b]);
        this.#colours.set(fresh[0], order[0]);
        count(fresh);
      }
    });
  }
}

/**
 * In a grid of few columns, the lines that take turns at one place. The grid forgets a cluster that has long been gone,
 * and one that splits off has no `previous`. Lines that mostly exist side by side are different places, however near.
 */
function placesOf(reel) {
  const lines = new Map();
  reel.frames.forEach(({ run, clusters }, index) => {
    for (const [id, size, , ...spot] of clusters.filter((cluster) => cluster.length > 3)) {
      const name = reel.line(run, id);
      if (!lines.has(name)) lines.set(name, { name, run, keys: new Set(), frames: [], weight: 0, mean: spot });
      const line = lines.get(name);
      line.weight += size;
      line.mean = line.mean.map((mean, at) => mean + ((spot[at] - mean) * size) / line.weight);
      line.keys.add(clusterKey(run, id));
      line.frames.push(index);
    }
  });
  const places = [];
  for (const line of [...lines.values()].sort((a, b) => b.weight - a.weight)) {
    const takes = ({ run, mean: [radius, ...centre], frames }) =>
      run === line.run &&
      Math.hypot(...centre.map((value, at) => value - line.mean[at + 1])) <= 1.5 * radius &&
      line.frames.filter((index) => frames.has(index)).length < line.frames.length / 2;
    const place = places.find(takes) ?? { ...line, lines: [], frames: new Set() };
    if (!place.lines.length && places.length < MOST_PLACES) places.push(place);
    place.lines.push(line);
    for (const index of line.frames) place.frames.add(index);
  }
  return places;
}
