// The chosen cluster's tuples in every slide, through all the ids that it has had.

class ClusterHistory extends SlideChart {
  #line;
  #onOpen;
  #onZoom;

  /** `onOpen` is told the index of a frame to show, and `onZoom` a span of them. */
  constructor(reel, onOpen, onZoom) {
    super("history", reel);
    [this.#onOpen, this.#onZoom] = [onOpen, onZoom];
    byId("history").onclick = (event) => onOpen(this.under(event));
  }

  show(span, line) {
    byId("history-part").hidden = !(this.#line = line);
    if (!line) return;
    const indices = Array.from({ length: span[1] - span[0] + 1 }, (_, step) => span[0] + step);
    const ids = new Set();
    const sizes = indices.map((index) =>
      this.reel.ofLine(this.reel.frames[index], line).reduce((sum, [id, , tuples]) => (ids.add(id), sum + tuples), 0),
    );
    this.draw(span, indices, [sizes]);
    const peak = sizes.reduce((best, size, at) => (size > sizes[best] ? at : best), 0);
    const { time, seq } = this.reel.frames[indices[peak]];
    setText("history-title", `Its tuples${ids.size > 1 ? `, under ${ids.size} ids` : ""}`);
    setText(
      "busiest",
      `Busiest: ${whole(sizes[peak])} at ${time ? dateAndTime(time).slice(5, 16) : `slide ${whole(seq)}`}`,
    );
    Object.assign(byId("busiest"), { hidden: !sizes[peak], onclick: () => this.#onOpen(indices[peak]) });
  }

  options() {
    const stroke = () => theme(this.reel.lineColour(this.#line));
    const zoom = (plot) => {
      const { left, width } = plot.select;
      if (!width) return;
      plot.setSelect({ left: 0, width: 0 }, false);
      this.#onZoom([left, left + width].map((x) => this.reel.nearest(plot.posToVal(x, "x"))));
    };
    return {
      top: 8,
      series: [{ stroke, fill: () => `${stroke()}44`, width: 1.25, points: { show: false } }],
      cursor: { x: false, y: false, points: { show: false }, drag: { x: true, y: false, setScale: false, dist: 4 } },
      hooks: { setSelect: [zoom] },
    };
  }
}
