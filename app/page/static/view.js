// The views that the live page and the report share, and what is chosen in them: a slide, a cluster and a span.

const PLAY_MILLISECONDS = 120;
const FEWEST_IN_SPAN = 8;

/**
 * A `source` has `detail(frame)` and `records(frame, id)`, which may return promises; `commands()`; `group()`;
 * `pictures()`, those that it has at hand; and `onShow(frame)`.
 */
class View {
  #source;
  #reel = new Reel();
  #index = 0;
  /** The run and seq of the slide that the user chose, or null to show the newest. */
  #held = null;
  /** The run and id of the chosen cluster, or null. */
  #chosen = null;
  /** The first and the last frame that the charts show, or null for all. */
  #zoomed = null;
  #details = new Map();
  #fetching = false;
  #player = null;
  #addressTimer = null;

  constructor(source) {
    const reel = this.#reel;
    this.#source = source;
    this.map = new DensityMap(reel, (id) => this.#choose(id));
    this.timeline = new Timeline(reel, (index) => this.#open(index));
    this.history = new ClusterHistory(
      reel,
      (index) => this.#open(index),
      (span) => this.#zoom(span),
    );
    this.table = new ClusterTable(reel, (id) => this.#choose(id));
    this.card = new ClusterCard(reel, source);
    this.events = new EventList(reel, (frame, id) => (this.#open(reel.frames.indexOf(frame)), this.#choose(id)));
    byId("scrub").oninput = (event) => this.#open(event.target.valueAsNumber);
    byId("newest").onclick = () => (this.#zoom(null), this.#open(reel.frames.length - 1));
    byId("play").onclick = () => this.#play(!this.#player);
    byId("close").onclick = () => this.#choose(null);
    byId("zoom-in").onclick = () => this.#zoomBy(1 / 4);
    byId("zoom-out").onclick = () => this.#zoomBy(4);
    this.followAddress();
  }

  get following() {
    return this.#held === null;
  }

  get frame() {
    return this.#reel.frames[this.#index];
  }

  /** Takes the slide and the cluster that the address names, now or once they have come. */
  followAddress() {
    clearTimeout(this.#addressTimer);
    const [run, seq, id] = [address.get("run"), address.number("slide"), address.number("cluster")];
    [this.#held, this.#chosen] = [seq === null ? null : { run, seq }, id === null ? null : { run, id }];
    this.#zoomed = null;
    this.#details.clear();
    this.map.reset();
  }

  /** `empty` is a title and a sentence, for when there are no frames. */
  setFrames(frames, empty, incomplete = false) {
    byId("empty").hidden = frames.length > 0;
    byId("views").hidden = !frames.length;
    setText("empty-title", empty[0]);
    setText("empty-text", empty[1]);
    this.#reel.set(frames);
    if (!frames.length) return this.#source.onShow(undefined);
    const found = this.#held ? this.#reel.find(this.#held.run, this.#held.seq) : -1;
    this.#index = found < 0 ? frames.length - 1 : found;
    this.missing = this.#held && found < 0 ? this.#held.seq : null;
    if (this.#chosen && this.missing === null) this.#chosen.run ??= this.frame.run;
    this.events.show(incomplete);
    this.#drawCharts();
    this.#show();
  }

  /** Asks again for what was not to be had. */
  retry() {
    for (const [frame, detail] of this.#details) if (!detail?.picture) this.#details.delete(frame);
    if (this.frame) this.#fetch();
  }

  get #span() {
    const span = this.#zoomed?.map((frame) => this.#reel.frames.indexOf(frame));
    return span && !span.includes(-1) ? span : [0, this.#reel.frames.length - 1];
  }

  get #line() {
    return this.#chosen?.run ? this.#reel.line(this.#chosen.run, this.#chosen.id) : null;
  }

  /** The frame nearest to the shown one that has the chosen cluster, and its id there. */
  #whereChosen() {
    const { frames } = this.#reel;
    if (!this.#line) return [this.frame, null];
    for (let step = 0; step < 2 * frames.length; step++) {
      const frame = frames[this.#index + (step % 2 ? -(step + 1) / 2 : step / 2)];
      const ids = frame ? this.#reel.ofLine(frame, this.#line).map(([id]) => id) : [];
      if (ids.length) return [frame, ids.includes(this.#chosen.id) ? this.#chosen.id : ids[0]];
    }
    return [this.frame, this.#chosen.id];
  }

  #choose(id) {
    this.#chosen = id === null ? null : { run: this.frame.run, id };
    this.#drawCharts();
    this.#show();
    this.#keepInAddress();
    const { top, bottom } = byId("map-card").getBoundingClientRect();
    if (top < 0 || (id !== null && bottom + 160 > innerHeight)) byId("map-card").scrollIntoView();
  }

  #open(index) {
    this.#play(false);
    this.#hold(index);
  }

  #hold(index) {
    const { run, seq } = this.#reel.frames[index];
    [this.#index, this.#held, this.missing] = [index, index < this.#reel.frames.length - 1 ? { run, seq } : null, null];
    if (index < this.#span[0] || index > this.#span[1]) this.#zoomBy(1);
    this.#show();
    this.#keepInAddress();
  }

  #keepInAddress() {
    clearTimeout(this.#addressTimer);
    this.#addressTimer = setTimeout(() => {
      const [frame, id] = this.#whereChosen();
      const run = this.#held?.run ?? (id === null ? null : frame.run);
      address.set({ run, slide: this.#held?.seq ?? null, cluster: id });
    }, 200);
  }

  #zoom(span) {
    const all = !span || span[1] - span[0] >= this.#reel.frames.length - 1;
    if (all || span[0] < span[1]) this.#zoomed = all ? null : span.map((index) => this.#reel.frames[index]);
    this.#drawCharts();
    this.#show();
  }

  /** Round the shown slide. */
  #zoomBy(factor) {
    const last = this.#reel.frames.length - 1;
    const length = Math.min(last, Math.max(FEWEST_IN_SPAN, Math.round((this.#span[1] - this.#span[0]) * factor)));
    const first = Math.min(Math.max(0, this.#index - (length >> 1)), last - length);
    this.#zoom([first, first + length]);
  }

  #play(on) {
    clearInterval(this.#player);
    const [first, last] = this.#span;
    const stride = Math.ceil((last - first + 1) / MOST_COLUMNS);
    const step = () =>
      this.#index >= last ? this.#play(false) : this.#fetching || this.#hold(Math.min(this.#index + stride, last));
    this.#player = on ? setInterval(step, PLAY_MILLISECONDS) : null;
    this.map.freeze(on, on ? this.#source.pictures() : []);
    setText("play", on ? "Pause" : "Play");
    if (on && this.#index >= last) this.#hold(first);
  }

  #drawCharts() {
    this.timeline.show(this.#span);
    this.history.show(this.#span, this.#line);
    byId("zoom-out").ariaDisabled = !this.#zoomed;
    byId("zoom-in").ariaDisabled = this.#span[1] - this.#span[0] <= FEWEST_IN_SPAN;
  }

  #show() {
    const { frame } = this;
    const slide = `${this.#reel.runs > 1 ? `run ${frame.run} · ` : ""}slide ${whole(frame.seq)}`;
    const moment = slide + (frame.time ? ` · ${dateAndTime(frame.time)} UTC` : "");
    setText("moment", this.missing === null ? moment : `${moment} (slide ${whole(this.missing)} is not here)`);
    const counts = `${counted(frame.cluster_count, "cluster")} · ${counted(frame.tuples, "tuple")}`;
    const noise = percent(frame.noise / (frame.distinct || 1));
    setText("window", `${counts} · ${whole(frame.distinct)} distinct · ${noise} noise`);
    Object.assign(byId("scrub"), { min: this.#span[0], max: this.#span[1], value: this.#index, ariaValueText: moment });
    byId("newest").ariaDisabled = this.following && !this.#zoomed;
    this.events.mark(this.following ? null : frame);
    this.timeline.choose(this.#index);
    this.history.choose(this.#index);
    this.#source.onShow(frame);
    this.#showDetails();
    this.#fetch();
  }

  /** Until a slide's own detail has come, the last one stands in for it, except on the map. */
  #showDetails() {
    const [frame, id] = this.#whereChosen();
    const detailOf = (frame) =>
      this.#details.get(frame) ?? [...this.#details].findLast(([other]) => other.run === frame.run)?.[1];
    const shownId = frame === this.frame ? id : null;
    if (this.#details.has(this.frame) && this.map.show(this.frame, this.#details.get(this.frame), shownId))
      this.#drawCharts();
    this.table.show(this.frame, detailOf(this.frame), shownId);
    this.card.show(frame, this.frame, detailOf(frame), id);
  }

  /** Asks for one detail at a time, and then for whichever is needed by then. */
  async #fetch() {
    const wanted = [this.frame, this.#whereChosen()[0]];
    const frame = wanted.find((frame) => !this.#details.has(frame));
    if (!frame || this.#fetching) return;
    this.#fetching = true;
    const detail = await this.#source.detail(frame);
    this.#fetching = false;
    for (const other of this.#details.keys()) if (!wanted.includes(other)) this.#details.delete(other);
    this.#details.set(frame, detail);
    if (!this.frame) return;
    // A live stream may outrun its details. The map then shows the newest that has come, and says which that is.
    if (frame === wanted[0] && frame !== this.frame && detail) this.map.show(frame, detail, null);
    this.#showDetails();
    this.#fetch();
  }
}

/** Fills the menu of groups, each a key and its words. `onChange` is called when the address names another. */
function offerGroups(groups, key, onChange) {
  const label = (words) => words.join(", ");
  const sorted = groups.toSorted((a, b) => label(a[1]).localeCompare(label(b[1]), "en", { numeric: true }));
  setOptions(
    "group",
    sorted.map(([key, words]) => [key, label(words)]),
    key,
  );
  byId("group").hidden = !groups.some(([, words]) => words.length);
  byId("group").onchange = (event) => {
    address.set({ group: event.target.value, run: null, slide: null, cluster: null });
    onChange();
  };
  window.onhashchange = onChange;
}

/** The commands that lead to `members`, for a group. */
function withGroup(commands, key) {
  return [...commands.slice(0, -1), [...commands.at(-1), ...(key ? ["--group", key] : [])]];
}
