// The report: the shared views on the data in this file, and what only a finished archive can show.

async function showReport() {
  const packed = Uint8Array.from(atob(byId("data").textContent), (letter) => letter.charCodeAt(0));
  const report = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  const { archive, frames } = report;
  setTitle(report.stream);
  setStatus(archive.start ? `${dateAndTime(archive.start)} to ${dateAndTime(archive.end)} UTC` : "Report");
  setTiles([
    ["Tuples", archive.tuples, whole, `in ${counted(archive.sections, "section")}`],
    ["Archive", archive.bytes, bytes, "as stored"],
    [
      "Duplicates",
      report.arrived ? report.duplicates / report.arrived : null,
      percent,
      counted(report.duplicates, "tuple"),
    ],
    ["Rejects", report.rejects, whole, report.rejects ? "in rejected.jsonl" : "records"],
    ["Bytes a tuple", archive.bytes_per_tuple, rounded, "all columns"],
    errorTile(archive.mean_error, archive.greatest_error / (archive.tolerance ?? Infinity)),
  ]);
  const runs = new Set(frames.map((frame) => frame.run)).size;
  const thinned = `${whole(frames.length)} of ${whole(report.slides)} slides are shown, with the events of all between.`;
  const joined = `${runs} runs follow each other. Each has its own slide numbers and cluster ids.`;
  setText("note", [frames.length < report.slides && thinned, runs > 1 && joined].filter(Boolean).join(" "));
  const empty = ["No cluster updates", "This folder holds an archive alone. The regrid command clusters its tuples."];
  new View((frame) => report.pictures[pictureKey(frame)] ?? null).setFrames(frames, empty);

  byId("archive").hidden = !archive.tuples;
  if (!archive.tuples) return;
  showErrors(report.errors, archive);
  showGrowth(report.growth);
  showOutliers(report.outliers);
}

function showErrors(errors, archive) {
  byId("errors").hidden = !errors;
  byId("archive").classList.toggle("exact", !errors);
  if (!errors)
    return setText("errors-note", "No error to show: every column is stored exactly, or to its own precision.");
  const { bounded, edges, shares, sections } = errors;
  const sample = sections < archive.sections ? ` From ${sections} of the ${whole(archive.sections)} sections.` : "";
  setText(
    "errors-note",
    `The share of tuples with each error. ${bounded ? "None can pass 100%." : "There is no bound."}${sample}`,
  );
  const bars = uPlot.paths.bars({ align: 1, size: [1, Infinity], gap: 2 });
  const label = bounded ? "error, as a share of the tuple's bound" : "error, in scaled units";
  const options = {
    padding: [10, 20, 0, 0],
    scales: { x: { time: false }, y: { range: (_, _low, high) => [0, 1.05 * high] } },
    axes: [axis({ label, values: each(bounded ? percent : compact) }), axis({ values: each(percent), size: 48 })],
    series: [{}, { paths: bars, fill: () => theme("accent"), width: 0, points: { show: false } }],
  };
  chart("errors", options, [edges, [...shares, null]]);
}

function showGrowth({ timed, x, bytes: sizes }) {
  setText("growth-note", "What the tuples up to each point of the stream take now, after compaction.");
  const line = { stroke: () => theme("accent"), fill: () => `${theme("accent")}22`, width: 2, points: { show: false } };
  const options = {
    scales: { x: { time: timed }, y: { range: (_, _low, high) => [0, 1.05 * high] } },
    axes: [
      axis({ label: timed ? "time (UTC)" : "tuples", values: timed ? timeLabels : each(compact), space: 80 }),
      axis({ values: each(bytes), size: 60 }),
    ],
    series: [{}, { ...line, pxAlign: false }],
  };
  chart("growth", options, [x, sizes]);
}

function showOutliers(outliers) {
  byId("outliers-card").hidden = !outliers;
  if (!outliers) return;
  const more = outliers.left_out ? ` The outliers command shows ${counted(outliers.left_out, "more column")}.` : "";
  setText("outliers-note", `The tuples farthest from their neighbours, as they come back from the archive.${more}`);
  const row = (tag) => (cells) => element("tr", "", ...cells.map((text) => element(tag, "", text)));
  const head = element("thead", "", row("th")(outliers.columns));
  byId("outliers").append(head, element("tbody", "", ...outliers.rows.map(row("td"))));
}
