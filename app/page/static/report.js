// The report: the shared views on the data in this file, and what only a finished archive can show.

async function showReport() {
  const packed = Uint8Array.from(atob(byId("data").textContent), (letter) => letter.charCodeAt(0));
  const report = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  const { archive } = report;
  setTitle(report.stream);
  setStatus(archive.start ? `${dateAndTime(archive.start)} to ${dateAndTime(archive.end)} UTC` : "Report");
  showClusters(report);

  byId("archive").hidden = !archive.tuples;
  if (!archive.tuples) return;
  showErrors(report.errors, archive);
  showGrowth(report.growth);
  showOutliers(report.outliers);
}

function showClusters({ archive, groups, rejects, commands, withheld, thinned }) {
  let group;
  const view = new View({
    detail: (frame) => nearestDetail(group, frame),
    records: ({ run }, id) => (withheld ? { withheld } : group.records[clusterKey(run, id)]),
    commands: () => withGroup(commands, group.key),
    group: () => group.key,
    pictures: () => group.details.map((detail) => detail.picture).filter(Boolean),
    onShow: (frame) =>
      setTiles([
        ["Tuples", archive.tuples, whole, `in ${counted(archive.sections, "section")}`],
        ["Archive", archive.bytes, bytes, "as stored"],
        duplicatesTile(frame),
        ["Rejects", rejects, whole, rejects ? "in rejected.jsonl" : "records"],
        ["Bytes a tuple", archive.bytes_per_tuple, rounded, "all columns"],
        errorTile(archive.mean_error, archive.greatest_error / (archive.tolerance ?? Infinity)),
      ]),
  });
  const menu = groups.map(({ key, words }) => [key, words]);
  const show = () => {
    group = groups.find(({ key }) => key === address.group(menu)) ?? groups[0];
    const empty = ["No cluster updates", "This folder holds an archive alone. The regrid command clusters its tuples."];
    offerGroups(menu, group?.key ?? "", () => (view.followAddress(), show()));
    view.setFrames(group?.frames ?? [], empty);
    const runs = new Set(group?.frames.map((frame) => frame.run)).size;
    const joined = `${runs} runs follow each other. Each has its own slide numbers and cluster ids.`;
    const thin = "Of the slides without events, only the busier are shown.";
    setText("note", [thinned && thin, runs > 1 && joined].filter(Boolean).join(" "));
  };
  show();
}

/** A long run's report has details only of some slides. */
function nearestDetail(group, { run, seq }) {
  const closer = (best, detail) => (best && Math.abs(best.seq - seq) <= Math.abs(detail.seq - seq) ? best : detail);
  return group.details.filter((detail) => detail.run === run).reduce(closer, null);
}

function showErrors(errors, archive) {
  byId("errors-card").hidden = !errors;
  if (!errors) return;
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
  setText("outliers-note", `The tuples farthest from their neighbours.${more}`);
  fillTable("outliers", outliers.columns, outliers.rows);
}
