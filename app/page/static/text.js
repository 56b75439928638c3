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
const precise = numberFormat({ maximumSignificantDigits: 6 });
const percent = numberFormat({ style: "percent", maximumFractionDigits: 1 });

function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(count, 1) / 0.9995) / 3));
  return `${rounded(count / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function duration(seconds) {
  const [size, unit] = [
    [86400, "day"],
    [3600, "hour"],
    [60, "minute"],
  ].find(([size]) => seconds >= 2 * size) ?? [1, "second"];
  return counted(Math.floor(seconds / size), unit);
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

function duplicatesTile(frame) {
  return ["Duplicates", frame ? frame.duplicates / (frame.arrived || 1) : null, percent, "of this slide's tuples"];
}

function errorTile(mean, ratio) {
  const below = ratio ? `worst ${whole(100 * ratio)}% of bound` : mean ? "with no bound" : "stored exactly";
  return ["Mean error", mean, rounded, below];
}

/** Fills a table with a heading row, if there is one, and rows of text. */
function fillTable(id, heading, rows) {
  const row = (tag) => (cells) => element("tr", "", ...cells.map((text) => element(tag, "", text)));
  byId(id).replaceChildren(element("thead", "", row("th")(heading)), element("tbody", "", ...rows.map(row("td"))));
}

/** Each option is a value and its text. Equal ones are left alone, so that an open menu stays open. */
function setOptions(id, options, value) {
  const select = byId(id);
  const same = (option, at) => option.value === options[at][0] && option.text === options[at][1];
  if (select.length !== options.length || ![...select.options].every(same)) {
    select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  }
  if (select.value !== value) select.value = value;
}

function swatch(colour) {
  const made = element("span", "swatch");
  made.style.background = `var(--${colour})`;
  return made;
}

/** Makes a list's buttons one stop for Tab, with the arrow keys, Home and End moving among them. */
function steerByArrows(list) {
  const buttons = () => [...list.querySelectorAll("button")];
  const settle = (stop) => buttons().forEach((button) => (button.tabIndex = button === stop ? 0 : -1));
  new MutationObserver(() =>
    settle(list.contains(document.activeElement) ? document.activeElement : buttons()[0]),
  ).observe(list, { childList: true });
  list.addEventListener("focusin", (event) => settle(event.target));
  list.addEventListener("keydown", (event) => {
    const all = buttons();
    const at = all.indexOf(event.target);
    const next = all[{ ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: all.length - 1 }[event.key]];
    if (next) (event.preventDefault(), next.focus());
  });
}

/** Puts `rows` in the list, and leaves those that are there in place, so that they keep the keyboard's focus. */
function setRows(list, rows) {
  const wanted = new Set(rows);
  for (const row of [...list.children]) if (!wanted.has(row)) row.remove();
  rows.forEach((row, at) => list.children[at] === row || list.insertBefore(row, list.children[at] ?? null));
}

/** A command as a POSIX shell must be given it. */
const shellLine = (words) =>
  words.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(" ");
