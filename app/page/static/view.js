// The views that the live page and the report share, and which frame they show.

const MOST_LISTED_EVENTS = 200;
const PLAY_MILLISECONDS = 120;

class View {
  #fetchPicture;
  #colours = new Colours();
  #map;
  #timeline;
  #frames = [];
  #index = 0;
  /** The place on the timeline that the user chose, or null to show the newest frame. */
  #held = null;
  #drawn = null;
  #drawing = false;
  #player = null;
  #eventRows = new Map();

  /** `fetchPicture` gives a frame's picture, or null, or a promise of either. */
  constructor(fetchPicture) {
    this.#fetchPicture = fetchPicture;
    byId("scrub").oninput = (event) => this.#scrubTo(event.target.valueAsNumber);
    byId("newest").onclick = () => this.#scrubTo(this.#frames.length - 1);
    byId("play").onclick = () => this.#play(!this.#player);
  }

  get following() {
    return this.#held === null;
  }

  /** `empty` is a title and a sentence, for when there are no frames. */
  setFrames(frames, empty) {
    byId("empty").hidden = frames.length > 0;
    byId("views").hidden = !frames.length;
    setText("empty-title", empty[0]);
    setText("empty-text", empty[1]);
    if (frames === this.#frames) return void this.#drawMap();
    if (frames.at(-1)?.run !== this.#frames.at(-1)?.run) this.#held = null;
    this.#frames = frames;
    if (!frames.length) return;
    this.#map ??= new DensityMap(this.#colours);
    this.#timeline ??= new Timeline(this.#colours, (index) => this.#scrubTo(index));
    this.#colours.learn(frames);
    this.#timeline.setFrames(frames);
    this.#listEvents();
    this.#show(this.#indexAt(this.#held ?? Infinity));
  }

  #indexAt(place) {
    const found = this.#frames.findIndex((frame) => frame.at >= place);
    return found < 0 ? this.#frames.length - 1 : found;
  }

  #scrubTo(index) {
    this.#play(false);
    this.#hold(index);
  }

  #hold(index) {
    this.#held = index < this.#frames.length - 1 ? this.#frames[index].at : null;
    this.#show(index);
  }

  #play(on) {
    clearInterval(this.#player);
    const step = () => (this.following ? this.#play(false) : this.#drawing || this.#hold(this.#index + 1));
    this.#player = on ? setInterval(step, PLAY_MILLISECONDS) : null;
    setText("play", on ? "Pause" : "Play");
    if (on && this.following) this.#hold(0);
  }

  #show(index) {
    const frame = this.#frames[(this.#index = index)];
    const moment = `slide ${whole(frame.seq)}` + (frame.time ? ` · ${dateAndTime(frame.time)} UTC` : "");
    const noise = percent(frame.noise / (frame.distinct || 1));
    setText("moment", moment);
    const counts = `${counted(frame.cluster_count, "cluster")} · ${counted(frame.tuples, "tuple")}`;
    setText("window", `${counts} · ${whole(frame.distinct)} distinct · ${noise} noise`);
    Object.assign(byId("scrub"), { max: this.#frames.length - 1, value: index, ariaValueText: moment });
    byId("newest").ariaDisabled = this.following;
    for (const row of this.#eventRows.values()) {
      row.firstChild.classList.toggle("current", !this.following && this.#indexAt(row.place) === index);
    }
    this.#timeline.choose(index);
    this.#listClusters(frame);
    this.#drawMap();
  }

  /** Asks for one picture at a time, and then for that of whichever frame is shown by then. */
  async #drawMap() {
    const frame = this.#frames[this.#index];
    const key = frame && pictureKey(frame);
    if (!frame || this.#drawing || key === this.#drawn) return;
    this.#drawing = true;
    const picture = await this.#fetchPicture(frame);
    this.#drawing = false;
    const overtaken = frame !== this.#frames[this.#index];
    if (picture || !overtaken) {
      this.#drawn = picture && key;
      this.#map.show(frame, picture);
    }
    if (overtaken) this.#drawMap();
  }

  #listClusters(frame) {
    const row = (colour, name, distinct, tuples) => {
      const swatch = element("span", "swatch");
      swatch.style.background = `var(--${colour})`;
      const figures = [
        whole(distinct),
        tuples === undefined ? "" : whole(tuples),
        percent(distinct / (frame.distinct || 1)),
      ];
      return element("tr", "", element("td", "", swatch, name), ...figures.map((text) => element("td", "", text)));
    };
    const rows = frame.clusters.map(([id, ...sizes]) => row(this.#colours.of(frame.run, id), `#${id}`, ...sizes));
    if (frame.cluster_count > rows.length) {
      const rest = frame.clusters.reduce((left, [, distinct]) => left - distinct, frame.distinct - frame.noise);
      rows.push(row("others", `${whole(frame.cluster_count - rows.length)} more`, rest));
    }
    byId("clusters").replaceChildren(...rows, row("noise", "Noise", frame.noise));
  }

  /** Rows that stay are left in place, so that they keep the keyboard's focus while the stream goes on. */
  #listEvents() {
    const all = this.#frames.flatMap((frame) => frame.events.map((event) => [frame, event]));
    const total = this.#frames.reduce((sum, frame) => sum + frame.event_count, 0);
    const long = Date.parse(this.#frames.at(-1).time) - Date.parse(this.#frames[0].time) > 86400e3;
    const rows = new Map();
    for (const [frame, event] of all.slice(-MOST_LISTED_EVENTS)) {
      const key = JSON.stringify([frame.run, long, event]);
      rows.set(key, this.#eventRows.get(key) ?? this.#eventRow(frame, event, long));
    }
    for (const [key, row] of this.#eventRows) if (!rows.has(key)) row.remove();
    let older = null;
    for (const row of rows.values()) older = row.isConnected ? row : byId("events").insertBefore(row, older);
    this.#eventRows = rows;
    setText(
      "events-note",
      !total ? "none so far" : rows.size < total ? `${rows.size} of ${whole(total)}, newest first` : "newest first",
    );
  }

  #eventRow(frame, event, long) {
    const when = event.time ? dateAndTime(event.time).slice(...(long ? [5, 16] : [11])) : `slide ${whole(event.seq)}`;
    const parts = [element("b", "", event.type), element("span", "", story(event)), element("span", "aside", when)];
    const row = element("li", "", element("button", "", ...parts));
    row.place = frame.at - Math.max(0, frame.seq - event.seq);
    row.onclick = () => this.#scrubTo(this.#indexAt(row.place));
    return row;
  }
}

const pictureKey = (frame) => `${frame.run}/${frame.seq}`;
