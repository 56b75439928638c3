// A picture's marks on two of its columns, and the two that part its clusters best.
// A column has a `name`, and its marks lie at `low` + steps × `step`: in its own units, as the asinh of those over its
// `knee`, or in the lane of one of its `levels`.

const MISSING_STEP = 255;
const LAST_STEP = 120;
const FEW_VALUES = 6;
const SCORING_BOXES = 14;

/** One side of the map. It outlasts pictures, so that lanes and the range stay where they are. */
class Side {
  range = null;
  lanes = new Map();

  constructor({ name, knee, levels, degrees }) {
    Object.assign(this, { name, knee, degrees, named: Boolean(levels) });
  }

  /** Where each of a picture's marks lies; NaN if it has no value. */
  places(picture) {
    const at = picture.columns.findIndex(({ name }) => name === this.name);
    if (at < 0) return picture.ids.map(() => NaN);
    const { low, step, levels } = picture.columns[at];
    const lanes = levels?.map((level) => this.lanes.get(level) ?? this.lanes.set(level, this.lanes.size).get(level));
    // Tuples of one value are spread a little, or they would hide each other.
    const spread = (mark) => 0.7 * ((((mark + 1) * (0.7548776662 + 0.1850363752 * (at + 1))) % 1) - 0.5);
    const few = !picture.counts && new Set(picture.steps[at]).size <= FEW_VALUES;
    const place = (steps, mark) =>
      lanes ? lanes[steps] + spread(mark) : low + (steps + few * 8 * spread(mark)) * step;
    return picture.steps[at].map((steps, mark) => (steps === MISSING_STEP ? NaN : place(steps, mark)));
  }

  /** The range that holds a picture's marks, with a margin. */
  extent(picture) {
    const places = this.places(picture).filter(Number.isFinite);
    if (this.named) return [-0.5, this.lanes.size - 0.5];
    if (!places.length) return null;
    const [low, high] = [Math.min(...places), Math.max(...places)];
    const margin = 0.04 * (high - low) + picture.columns.find(({ name }) => name === this.name).step;
    return [low - margin, high + margin];
  }

  /** The range changes only when the picture leaves it, or has shrunk a good deal. */
  follow(picture) {
    const [range, extent] = [this.range, this.extent(picture)];
    if (!extent) return;
    const [length, slack] = [extent[1] - extent[0], 0.03 * (extent[1] - extent[0])];
    const holds = range && range[0] <= extent[0] + slack && extent[1] - slack <= range[1];
    if (!holds || length < 0.5 * (range[1] - range[0])) this.range = extent;
  }

  /** The range that holds most of `pictures`. */
  cover(pictures) {
    const extents = pictures.map((picture) => this.extent(picture)).filter(Boolean);
    const sorted = (end) => extents.map((extent) => extent[end]).sort((a, b) => a - b);
    const skipped = this.named ? 0 : Math.floor(extents.length / 10);
    if (extents.length) this.range = [sorted(0)[skipped], sorted(1).at(-1 - skipped)];
  }

  /** Where the ticks are, unless that is left to the chart. */
  ticks(low, high, room) {
    const thinned = (ticks) => ticks.filter((_, at) => at % Math.ceil(ticks.length / room) === 0);
    if (this.named) return thinned([...this.lanes.values()]);
    if (!this.knee || high - low < 5) return null;
    const first = Math.ceil(Math.log10(this.knee) + 0.3);
    const powers = Array.from({ length: 40 }, (_, step) => Math.asinh(10 ** (first + step) / this.knee));
    return thinned([...powers.map((place) => -place).reverse(), 0, ...powers].filter((at) => low <= at && at <= high));
  }

  labels(ticks) {
    const short = (text) => (text.length > 12 ? `${text.slice(0, 11)}…` : text);
    if (this.named) return ticks.map((lane) => short([...this.lanes.keys()][lane] ?? ""));
    if (this.knee) return ticks.map((place) => compact(this.knee * Math.sinh(place)));
    return this.name ? tickLabels(ticks) : ticks.map(() => "");
  }
}

/** The names of two columns: a place if there is one, and else those on which clusters share the fewest boxes. */
function bestColumns({ columns, steps, ids, counts }) {
  const place = ["longitude", "latitude"].map((kind) => columns.find(({ degrees }) => degrees === kind)?.name);
  if (counts || columns.length < 3) return columns.map(({ name }) => name);
  if (place.every(Boolean)) return place;
  const boxes = columns.map(({ levels }, at) =>
    steps[at].map((step) => (levels ? step : Math.floor((step * SCORING_BOXES) / (LAST_STEP + 1)))),
  );
  const sizes = new Map();
  for (const id of ids) sizes.set(id, (sizes.get(id) ?? 0) + 1);
  let best = { score: -1 };
  for (let x = 0; x < columns.length; x++) {
    for (let y = x + 1; y < columns.length; y++) {
      const [totals, parts] = [new Map(), new Map()];
      ids.forEach((id, mark) => {
        if (id < 0 || steps[x][mark] === MISSING_STEP || steps[y][mark] === MISSING_STEP) return;
        const box = 256 * boxes[x][mark] + boxes[y][mark];
        totals.set(box, (totals.get(box) ?? 0) + 1 / sizes.get(id));
        parts.set(65536 * id + box, (parts.get(65536 * id + box) ?? 0) + 1 / sizes.get(id));
      });
      const purity = [...parts].reduce((sum, [key, part]) => sum + part ** 2 / totals.get(key % 65536), 0) / sizes.size;
      // Between equals take the pair that shows more, and numbers before categories and components.
      const plainness = (at) => (columns[at].derived || columns[at].levels ? 0.93 : 1);
      const score = (purity + 0.001 * Math.min(totals.size, 40)) * plainness(x) * plainness(y);
      if (score > best.score) best = { score, pair: columns[x].levels ? [y, x] : [x, y] };
    }
  }
  return best.pair.map((at) => columns[at].name);
}

/** With as many digits as tell the ticks apart. */
function tickLabels(ticks) {
  const largest = Math.max(...ticks.map(Math.abs));
  const digits = Math.ceil(Math.log10(largest / (ticks[1] - ticks[0]))) + 2 || 3;
  const notation = largest >= 1e15 || largest < 1e-4 ? "scientific" : largest >= 1e5 ? "compact" : "standard";
  return ticks.map(numberFormat({ notation, maximumSignificantDigits: Math.min(Math.max(digits, 1), 17) }));
}
