// The list of events, newest first, of one type or of all.

const EVENTS_AT_ONCE = 200;

class EventList {
  #reel;
  #onOpen;
  #listed = EVENTS_AT_ONCE;
  #rows = new WeakMap();
  #current = null;
  #incomplete = false;

  /** `onOpen` is told the event's frame, and the id of the cluster that it is about. */
  constructor(reel, onOpen) {
    [this.#reel, this.#onOpen] = [reel, onOpen];
    steerByArrows(byId("events"));
    byId("event-type").onchange = () => ((this.#listed = EVENTS_AT_ONCE), this.show());
    byId("older").onclick = () => ((this.#listed += EVENTS_AT_ONCE), this.show());
  }

  /** `incomplete` says that older slides are still being read. */
  show(incomplete = this.#incomplete) {
    this.#incomplete = incomplete;
    const { frames } = this.#reel;
    const all = frames.flatMap((frame) => frame.events.map((event) => [frame, event])).reverse();
    const types = { "": () => true, alert: isAlert };
    for (const type in MARKS) types[type] = (event) => event.type === type;
    const those = (type) => all.filter(([, event]) => types[type](event));
    const label = (type) => `${{ "": "All", alert: "New clusters" }[type] ?? type} (${whole(those(type).length)})`;
    const type = byId("event-type").value;
    if (document.activeElement !== byId("event-type") || !byId("event-type").length) {
      setOptions(
        "event-type",
        Object.keys(types).map((type) => [type, label(type)]),
        type,
      );
    }
    const chosen = those(type);
    const long = frames.at(-1).seconds - frames[0].seconds > 86400;
    setRows(
      byId("events"),
      chosen.slice(0, this.#listed).map(([frame, event]) => this.#row(frame, event, long)),
    );
    byId("older").hidden = chosen.length <= this.#listed;
    const count = chosen.length > this.#listed ? `${whole(this.#listed)} of ${whole(chosen.length)}, ` : "";
    const note = chosen.length ? `${count}newest first` : incomplete ? "none yet" : "none";
    setText("events-note", note + (incomplete ? "; reading older slides" : ""));
    this.mark(this.#current);
  }

  mark(frame) {
    this.#current = frame;
    for (const row of byId("events").children) row.firstChild.classList.toggle("current", row.frame === frame);
  }

  #row(frame, event, long) {
    if (!this.#rows.has(event)) {
      const parts = [element("b", "", event.type), element("span", "", story(event)), element("span", "aside when")];
      if (event.description) parts.push(element("span", "aside what", event.description));
      const row = Object.assign(element("li", "", element("button", "", ...parts)), { frame });
      const fresh = event.after.find((id) => !event.before.includes(id));
      row.onclick = () => this.#onOpen(frame, fresh ?? event.after[0] ?? event.before[0] ?? null);
      this.#rows.set(event, row);
    }
    const when = frame.time ? dateAndTime(frame.time).slice(...(long ? [5, 16] : [11])) : `slide ${whole(frame.seq)}`;
    this.#rows.get(event).querySelector(".when").textContent = when;
    return this.#rows.get(event);
  }
}

const isAlert = (event) => event.type === "appear" && !event.startup && event.previous === undefined;

function story(event) {
  const names = (ids) =>
    ids.map((id) => `#${id}`).join(", ") + (event.more_ids && ids.length > 1 ? ` and ${event.more_ids} more` : "");
  if (event.type === "flood")
    return `${whole(event.copies)} copies${event.after.length ? ` in ${names(event.after)}` : ""}`;
  const change = [event.before, event.after]
    .filter((ids) => ids.length)
    .map(names)
    .join(" → ");
  return change + (event.startup ? " at start-up" : event.previous === undefined ? "" : `, once #${event.previous}`);
}
