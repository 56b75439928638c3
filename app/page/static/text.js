// Elements and wording. All text enters the page as text nodes or on a canvas, and never as markup.

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** Leaves equal text alone, so that a screen reader does not repeat it. */
function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

const numberFormat = (options) => new Intl.NumberFormat("en", options).format;
const whole = numberFormat({ maximumFractionDigits: 0 });
const rounded = numberFormat({ maximumSignificantDigits: 3 });
const compact = numberFormat({ notation: "compact", maximumSignificantDigits: 3 });
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = numberFormat({ style: "percent", maximumFractionDigits: 1 });

function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(count, 1) / 0.9995) / 3));
  return `${rounded(count / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

const dateAndTime = (iso) => iso.slice(0, 19).replace("T", " ");

function setTitle(stream) {
  setText("stream", stream);
  document.title = `${stream} · streamfold`;
}

function setStatus(text, kind = "") {
  setText("status", text);
  byId("status").className = kind;
}

function setProblems(problems) {
  setText("problems", problems.join("\n"));
  byId("problems").hidden = !problems.length;
}

/** Each tile is a name, a value (null if it is not known), how to write that, and a line below it. */
function setTiles(tiles) {
  const tile = ([name, value, format, below]) =>
    element(
      "div",
      "",
      element("dt", "", name),
      element("dd", "value", value === null ? "–" : format(value)),
      element("dd", "aside", value === null ? "no figure" : below),
    );
  byId("tiles").replaceChildren(...tiles.map(tile));
}

function errorTile(mean, ratio) {
  const below = ratio ? `worst ${whole(100 * ratio)}% of bound` : mean ? "with no bound" : "stored exactly";
  return ["Mean error", mean, rounded, below];
}

function story(event) {
  const names = (ids) =>
    ids.map((id) => `#${id}`).join(", ") + (event.more_ids && ids.length > 1 ? ` and ${event.more_ids} more` : "");
  if (event.type === "flood") {
    const ids = [...new Set([...event.before, ...event.after])];
    return `${whole(event.copies)} copies${ids.length ? ` in ${names(ids)}` : ""}`;
  }
  const change = [event.before, event.after]
    .filter((ids) => ids.length)
    .map(names)
    .join(" → ");
  return change + (event.startup ? " at start-up" : event.previous === null ? "" : `, once #${event.previous}`);
}
