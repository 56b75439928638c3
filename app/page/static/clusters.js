// The table of a slide's clusters, and the card of the one that is chosen.

class ClusterTable {
  #reel;
  #onChoose;
  #rows = new Map();

  constructor(reel, onChoose) {
    [this.#reel, this.#onChoose] = [reel, onChoose];
    steerByArrows(byId("clusters"));
  }

  /** `detail` is null until it has come, and if it is not to be had. */
  show(frame, detail, chosen) {
    const rows = new Map();
    const fill = (id, name, colour, words, distinct, tuples) => {
      const row = this.#rows.get(id) ?? this.#row(id);
      const texts = [
        words,
        tuples === undefined ? "" : whole(tuples),
        whole(distinct),
        percent(distinct / (frame.distinct || 1)),
      ];
      row.firstChild.firstChild.replaceChildren(swatch(colour), name);
      texts.forEach((text, at) => (row.children[at + 1].textContent = text));
      row.classList.toggle("current", id === chosen);
      rows.set(id, row);
    };
    for (const [id, distinct, tuples] of frame.clusters) {
      const words = detail?.clusters[id]?.description ?? this.#reel.description(frame.run, id);
      fill(id, `#${id}`, this.#reel.colour(frame.run, id), words, distinct, tuples);
    }
    if (frame.cluster_count > rows.size) {
      const rest = frame.clusters.reduce((left, [, distinct]) => left - distinct, frame.distinct - frame.noise);
      fill("more", `${whole(frame.cluster_count - rows.size)} more`, "others", "", rest);
    }
    fill("noise", "Noise", "noise", "", frame.noise);
    setRows(byId("clusters"), [...(this.#rows = rows).values()]);
  }

  #row(id) {
    const cluster = typeof id === "number";
    const cells = [
      element("td", "", element(cluster ? "button" : "span")),
      element("td", "words"),
      ...[0, 1, 2].map(() => element("td")),
    ];
    return Object.assign(element("tr", cluster ? "choice" : "", ...cells), {
      onclick: cluster && (() => this.#onChoose(id)),
    });
  }
}

class ClusterCard {
  #reel;
  #source;
  #recordsOf = null;

  constructor(reel, source) {
    [this.#reel, this.#source] = [reel, source];
  }

  /** `frame` has the cluster `id` if any does, and is not the `shown` one if that lacks it. */
  show(frame, shown, detail, id) {
    byId("chosen").hidden = id === null;
    if (id === null) return;
    const [, distinct, tuples] = frame.clusters.find(([other]) => other === id) ?? [];
    const cluster = detail?.clusters[id];
    const size = tuples === undefined ? "" : `${counted(tuples, "tuple")} · ${whole(distinct)} distinct`;
    byId("chosen-title").replaceChildren(swatch(this.#reel.colour(frame.run, id)), `Cluster #${id}`);
    setText("chosen-size", frame === shown ? size : `not in this slide; at slide ${whole(frame.seq)} it had ${size}`);
    setText("description", cluster?.description ?? this.#reel.description(frame.run, id));
    byId("traits-part").hidden = !cluster?.traits.some(({ others }) => others !== null);
    fillTable("traits", ["Column", "Here", "Elsewhere"], cluster?.traits.map(traitRow) ?? []);
    const centre = cluster?.centre.map((value, at) => [detail.columns[at], value === null ? "" : precise(value)]) ?? [];
    byId("centre-part").hidden = !centre.length;
    fillTable("centre", ["Column", "Mean"], centre);
    const [members, ...before] = this.#source.commands().toReversed();
    const own = [...members, "--cluster", `${id}`, "--run", frame.run, "--seq", `${frame.seq}`];
    setText("members", [...before.reverse(), own].map(shellLine).join(" && "));
    this.#showRecords(frame, id);
  }

  /** They stay while the cluster does, so that they can be read while the stream goes on. */
  async #showRecords(frame, id) {
    const key = `${this.#source.group()}/${clusterKey(frame.run, id)}`;
    if (key === this.#recordsOf) return;
    this.#recordsOf = key;
    fillTable("records", [], []);
    setText("records-note", "");
    const table = await this.#source.records(frame, id);
    if (key !== this.#recordsOf) return;
    if (table?.rows) fillTable("records", table.columns, table.rows);
    const missing = table?.withheld ?? "None are to be had.";
    setText("records-note", table?.rows?.length ? "a few examples; this command gets them all" : missing);
  }
}

function traitRow({ column, value, share, others }) {
  const figure = (number) => (typeof number === "number" ? precise(number) : `${number ?? ""}`);
  if (typeof share !== "number") return [column, figure(value), figure(others)];
  return [value === null ? `${column} missing` : `${column} = ${value}`, percent(share), percent(others ?? 0)];
}
