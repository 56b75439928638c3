// The live page asks its server for the whole state once a second. It keeps nothing that a restart could spoil.

const POLL_MILLISECONDS = 1000;
const PATIENCE_MILLISECONDS = 20000;

/** Null if there is no good answer. */
async function ask(path) {
  try {
    const response = await fetch(path, { signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) });
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

async function followLive() {
  const view = new View((frame) => ask(`page/picture/${encodeURIComponent(frame.run)}/${frame.seq}`));
  let [frames, version] = [[], ""];
  for (; ; await new Promise((resume) => setTimeout(resume, POLL_MILLISECONDS))) {
    // A tab that nobody can see costs the server nothing.
    if (document.hidden) continue;
    const state = await ask(`page/state?known=${encodeURIComponent(version)}`);
    document.body.classList.toggle("stale", !state);
    if (!state) {
      setStatus("Reconnecting", "bad");
      setProblems(["The server does not answer. This is the last that it sent. The page goes on when it is back."]);
      continue;
    }
    // A server that has just started has yet to read its history, and until then the old one stays.
    if (!state.loading) [frames, version] = [state.frames ?? frames, state.version];
    const { problems } = state.gauges;
    const waiting = ["No clusters yet", "The first slide closes once tuples arrive. This page follows by itself."];
    view.setFrames(frames, state.loading ? ["Reading the latest updates", ""] : waiting);
    setTitle(state.stream);
    setProblems(problems);
    showGauges(state, frames.at(-1));
    if (problems.length) setStatus("Trouble", "bad");
    else if (state.ended || !frames.length) setStatus(state.ended ? "Ended" : "Waiting");
    else setStatus(view.following ? "Live" : "Live, showing the past", "good");
  }
}

function showGauges({ rate, gauges }, newest) {
  const count = (value) => (value < 1e6 ? whole : compact)(value);
  setTiles([
    ["Tuples a second", rate, rate < 100 ? rounded : count, "whole stream"],
    ["Lag", gauges.lag, count, gauges.lag_unit],
    ["Duplicates", newest ? newest.duplicates / (newest.arrived || 1) : null, percent, "of new tuples"],
    ["Rejects", gauges.rejects, count, "records"],
    ["Bytes a tuple", gauges.bytes_per_tuple, rounded, "all columns"],
    errorTile(gauges.mean_error, gauges.error_ratio),
  ]);
  setText("note", gauges.note);
}
