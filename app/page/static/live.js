// The live page asks its server for news once a second. It keeps nothing that a restart could spoil.

const POLL_MILLISECONDS = 1000;
const PATIENCE_MILLISECONDS = 20000;
/** After so long with no answer the page no longer claims to be live. */
const SILENCE_MILLISECONDS = 5000;
const CONDITIONS = {
  live: ["Live", "good"],
  "catching up": ["Catching up", "bad"],
  "partly stopped": ["Partly stopped", "bad"],
  stopped: ["Nothing is being processed", "bad"],
  ended: ["Ended", ""],
  unknown: ["Status unknown", ""],
};

/** Null if there is no good answer. */
async function ask(path, values) {
  try {
    const signal = AbortSignal.timeout(PATIENCE_MILLISECONDS);
    const response = await fetch(`page/${path}?${new URLSearchParams(values)}`, { signal });
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

class LivePage {
  #state = null;
  #frames = [];
  #groups = [];
  /** Of the frames that it has, and the group that those are of. */
  #version = "";
  #versionOf = null;
  #heardAt = performance.now();
  #failed = false;
  #view = new View({
    detail: ({ run, seq }) => ask("detail", { group: this.#state.group, run, seq }),
    records: ({ run, seq }, cluster) => ask("records", { group: this.#state.group, run, seq, cluster }),
    commands: () => withGroup(this.#state.commands, this.#state.group),
    group: () => this.#state.group,
    pictures: () => [],
    onShow: (frame) => this.#showGauges(frame),
  });

  async follow() {
    setInterval(() => this.#showStatus(), POLL_MILLISECONDS);
    for (;;) {
      // A tab that nobody can see costs the server nothing.
      const more = !document.hidden && (await this.#poll());
      if (!more) await new Promise((resume) => setTimeout(resume, POLL_MILLISECONDS));
    }
  }

  /** True if there is more to ask for at once. */
  async #poll() {
    const group = address.group(this.#groups) ?? this.#state?.group ?? "";
    const state = await ask("state", { group, known: group === this.#versionOf ? this.#version : "" });
    this.#failed = !state;
    if (state?.skipped > this.#frames.length) return true;
    if (state) this.#take(state);
    this.#showStatus();
    return state?.more || (state && (address.group(this.#groups) ?? state.group) !== state.group);
  }

  #take(state) {
    const wasReading = Boolean(this.#state?.unread);
    [this.#state, this.#heardAt] = [state, performance.now()];
    setTitle(state.stream);
    // A server that has just started has yet to read its history, and until then the old one stays.
    if (state.loading && this.#frames.length) return;
    [this.#version, this.#versionOf, this.#groups] = [state.version, state.group, state.groups ?? this.#groups];
    if (state.groups) offerGroups(state.groups, state.group, () => this.#followAddress());
    const news = state.frames.length || !state.skipped || wasReading !== Boolean(state.unread);
    this.#frames = this.#frames.slice(0, state.skipped).concat(state.frames);
    if (news) this.#setFrames();
    else this.#view.retry();
    this.#showGauges(this.#view.frame);
  }

  /** Another group's frames come with the next answer, and until then none are shown. */
  #followAddress() {
    if ((address.group(this.#groups) ?? this.#state.group) !== this.#state.group)
      [this.#frames, this.#version] = [[], ""];
    this.#view.followAddress();
    this.#setFrames();
  }

  #setFrames() {
    const { loading, unread, more } = this.#state;
    const waiting = ["No clusters yet", "The first slide closes once tuples arrive. This page follows by itself."];
    this.#view.setFrames(
      this.#frames,
      loading || !this.#version ? ["Reading the latest updates", ""] : waiting,
      unread > 0 || more,
    );
  }

  #showStatus() {
    const silence = performance.now() - this.#heardAt;
    const lost = this.#failed || silence > SILENCE_MILLISECONDS;
    const age = this.#state?.age ?? null;
    document.body.classList.toggle("stale", lost);
    if (age !== null) setText("age", `newest slide ${duration(age + silence / 1000)} ago`);
    if (lost) {
      setStatus("Reconnecting", "bad");
      setProblems(["The server does not answer. This is the last that it sent. The page goes on when it is back."]);
    } else if (this.#state) {
      const { condition, problems } = this.#state.gauges;
      const [text, kind] = CONDITIONS[condition];
      setProblems(problems);
      if (problems.length && ["live", "unknown"].includes(condition)) setStatus("Trouble", "bad");
      else if (condition === "live" && !this.#frames.length) setStatus("Waiting");
      else setStatus(text + (condition === "live" && !this.#view.following ? ", showing the past" : ""), kind);
    }
  }

  #showGauges(frame) {
    const { gauges } = this.#state;
    const count = (value) => (value < 1e6 ? whole : compact)(value);
    setTiles([
      ["Tuples a second", gauges.rate, gauges.rate < 100 ? rounded : count, "read now"],
      ["Lag", gauges.lag, count, `${gauges.lag_unit} not yet clustered`],
      duplicatesTile(frame),
      ["Rejects", gauges.rejects, count, "records"],
      ["Bytes a tuple", gauges.bytes_per_tuple, rounded, "all columns"],
      errorTile(gauges.mean_error, gauges.error_ratio),
    ]);
    setText("note", gauges.note);
  }
}
