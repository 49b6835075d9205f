// PSN against time for each direction, and throughput, on one time axis.

const margin = { left: 66, right: 14, top: 10, bottom: 22 };

const looks = {
  request: { colour: "request", words: "request" },
  response: { colour: "response", words: "ACK or response" },
  resent: { colour: "resent", words: "sent again" },
  gap: { colour: "muted", words: "after a gap", outline: true, path: "M-4-4H4V4H-4Z" },
  lost: { colour: "error", words: "lost", outline: true, path: "M-4-4L4 4M4-4L-4 4" },
  paused: { colour: "paused", words: "paused (PFC)", path: "M-6-5H6V5H-6Z" },
  nak: { colour: "error", words: "NAK or READ retry", path: "M-5-4H5L0 5Z" },
  wait: { colour: "wait", words: "RNR NAK", path: "M-5 4H5L0-5Z" },
  timeout: { colour: "resent", words: "timeout", path: "M0-6L6 0L0 6L-6 0Z" },
  fatal: { colour: "error", words: "fatal", path: "M-5-5H5V5H-5Z" },
};

const lookOf = (p) => looks[p.missed ? "lost" : p.mark.shape || (p.op.response ? "response" : "request")];

function palette() {
  const style = getComputedStyle(document.documentElement), known = {};
  return (name) => (known[name] ??= style.getPropertyValue(`--${name}`));
}

function drawLook(pen, colour, look, x, y, dot) {
  pen.fillStyle = pen.strokeStyle = colour(look.colour);
  if (!look.path) return pen.fillRect(x - dot / 2, y - dot / 2, dot, dot);
  look.shape ??= new Path2D(look.path);
  pen.translate(x, y);
  pen.lineWidth = 1.8;
  look.outline ? pen.stroke(look.shape) : pen.fill(look.shape);
  pen.translate(-x, -y);
}

function penFor(canvas, width, height) {
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return pen;
}

// ticks returns round values from low to high, about so many of them.
function ticks(low, high, about, least = 0) {
  const rough = (high - low) / about, power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(least, power * ([1, 2, 5].find((n) => n * power >= rough) ?? 10));
  const first = Math.ceil(low / step), n = Math.min(Math.floor(high / step) - first + 1, 20);
  return { step, values: Array.from({ length: n > 0 ? n : 0 }, (_, i) => (first + i) * step + 0) };
}

class Charts {
  constructor(view, onPick) {
    Object.assign(this, { view, onPick, plots: [], band: null, drag: null });
    byId("charts").replaceChildren();
    const streams = [0, 1].map((side) => view.packets.filter((p) => p.stream === side));
    const height = streams.every((s) => s.length) ? 190 : 300;
    streams.forEach((packets, side) => {
      if (packets.length) this.addPlot(`PSN: requests from ${view.names[side]}`, height, packets, this.drawPSNs);
    });
    this.addPlot(`Throughput of new data: from ${view.names[0]} in blue, to it in green`, 130, [], this.drawThroughput);
    const used = new Set(streams.flat().map(lookOf));
    if (view.connection.pauses.length) used.add(looks.paused);
    this.legend = Object.values(looks).filter((look) => used.has(look));
    this.showAll();
  }

  addPlot(title, height, packets, draw) {
    const canvas = element("canvas"), plot = { canvas, height, packets, draw, drawn: [] };
    canvas.style.height = `${height}px`;
    canvas.setAttribute("role", "img");
    canvas.setAttribute("aria-label", title);
    canvas.onpointerdown = (e) => {
      this.drag = { from: e.offsetX, to: e.offsetX };
      canvas.setPointerCapture(e.pointerId);
    };
    canvas.onpointermove = (e) => this.move(plot, e);
    canvas.onpointerup = (e) => this.release(plot, e);
    canvas.onpointerleave = canvas.onpointercancel = () => { byId("tip").hidden = true; this.drag = null; };
    canvas.ondblclick = () => this.showAll();
    byId("charts").append(element("h4", "", title), canvas);
    this.plots.push(plot);
  }

  move(plot, e) {
    const p = this.drag ? null : this.nearest(plot, e), tip = byId("tip");
    if (this.drag) {
      this.drag.to = e.offsetX;
      this.plots.forEach((each) => this.overlay(each));
    }
    if ((tip.hidden = !p)) return;
    tip.textContent = `Frame ${p.frame} at ${p.time.toFixed(6)} s\n${describe(p, true)}\n${p.mark.words}`.trim();
    tip.style.left = `${Math.min(e.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${e.clientY + 14}px`;
  }

  release(plot, e) {
    const from = this.drag?.from ?? e.offsetX, p = this.nearest(plot, e);
    this.drag = null;
    if (Math.abs(e.offsetX - from) > 5) this.show(this.timeAt(Math.min(from, e.offsetX)), this.timeAt(Math.max(from, e.offsetX)));
    else if (p) this.onPick(p);
  }

  // nearest prefers a marked packet to a plain one beside it.
  nearest(plot, e) {
    let best = null, least = 24;
    for (const { p, x, y, look } of plot.drawn) {
      const distance = Math.hypot(x - e.offsetX, y - e.offsetY) - (look.path ? 6 : 0);
      if (distance < least) [best, least] = [p, distance];
    }
    return best;
  }

  get innerWidth() { return this.width - margin.left - margin.right; }
  x(time) { return margin.left + ((time - this.from) / (this.to - this.from)) * this.innerWidth; }
  timeAt(x) { return this.from + ((x - margin.left) / this.innerWidth) * (this.to - this.from); }

  showAll() { this.showAround(this.view.start, this.view.end, 0.02); }

  showAround(from, to, extra) { this.show(from - (to - from) * extra, to + (to - from) * extra); }

  zoom(factor) { this.showAround(this.from, this.to, (factor - 1) / 2); }

  show(from, to) {
    const { start, end } = this.view, spare = Math.max((end - start) * 0.02, 5e-7);
    this.from = Math.min(Math.max(from, start - spare), end);
    this.to = Math.max(Math.min(to, end + spare), this.from + 1e-6);
    this.draw();
  }

  // highlight shades the time that the ladder covers.
  highlight(from, to) {
    this.band = { from, to };
    this.plots.forEach((plot) => this.overlay(plot));
  }

  draw() {
    this.width = byId("charts").clientWidth;
    this.colour = palette();
    for (const plot of this.plots) {
      plot.picture ??= element("canvas");
      plot.draw.call(this, plot, penFor(plot.picture, this.width, plot.height));
      this.overlay(plot);
    }
    byId("legend").replaceChildren(...this.legend.map((look) => {
      const canvas = element("canvas");
      drawLook(penFor(canvas, 14, 14), this.colour, look, 7, 7, 6);
      return element("span", "", canvas, look.words);
    }));
  }

  overlay(plot) {
    const pen = penFor(plot.canvas, this.width, plot.height);
    const shade = (from, to, extra = 2) => {
      const left = Math.max(Math.min(from, to) - extra, margin.left), right = Math.min(Math.max(from, to) + extra, this.width - margin.right);
      if (right > left) pen.fillRect(left, margin.top, right - left, plot.height - margin.top - margin.bottom);
    };
    pen.fillStyle = this.colour("chosen");
    if (this.drag) shade(this.drag.from, this.drag.to);
    else if (this.band) shade(this.x(this.band.from), this.x(this.band.to));
    pen.fillStyle = this.colour("paused");
    for (const [from, to] of this.view.connection.pauses.flatMap((p) => p.episodes)) shade(this.x(from), this.x(to), 0.5);
    if (this.width > 0) pen.drawImage(plot.picture, 0, 0, this.width, plot.height);
  }

  // axes draws the grid and returns the scale of the values.
  axes(plot, pen, low, high, label) {
    const bottom = plot.height - margin.bottom;
    const y = (value) => bottom - ((value - low) / (high - low)) * (bottom - margin.top);
    const rule = (...box) => { pen.fillStyle = this.colour("line"); pen.fillRect(...box); pen.fillStyle = this.colour("muted"); };
    Object.assign(pen, { font: `11px ${getComputedStyle(document.body).fontFamily}`, textAlign: "right", textBaseline: "middle" });
    for (const value of ticks(low, high, plot.height / 30, 1).values) {
      rule(margin.left, Math.round(y(value)), this.innerWidth, 1);
      pen.fillText(label(value), margin.left - 6, y(value));
    }
    const times = ticks(this.from, this.to, this.innerWidth / 75);
    const [unit, name] = this.to < 1e-3 ? [1e-6, "µs"] : this.to < 1 ? [1e-3, "ms"] : [1, "s"];
    const digits = Math.min(Math.max(-Math.floor(Math.log10(times.step / unit) + 1e-9), 0), 9);
    pen.textAlign = "center";
    for (const time of times.values) {
      const text = `${(time / unit).toFixed(digits)} ${name}`;
      rule(Math.round(this.x(time)), margin.top, 1, bottom - margin.top + 3);
      pen.fillText(text, Math.min(this.x(time), this.width - pen.measureText(text).width / 2), bottom + 13);
    }
    return y;
  }

  drawPSNs(plot, pen) {
    const visible = plot.packets.filter((p) => p.time >= this.from && p.time <= this.to);
    // A stray ACK may name any PSN, so ACKs set the scale only if nothing else can.
    const telling = visible.filter((p) => p.op.request || p.payload);
    let low = Infinity, high = -Infinity;
    for (const p of telling.length ? telling : visible) { low = Math.min(low, p.pos); high = Math.max(high, p.pos); }
    if (low > high) low = high = 0;
    const spare = Math.max((high - low) * 0.04, 0.5), y = this.axes(plot, pen, low - spare, high + spare, signed);
    const layers = new Map(Object.values(looks).map((look) => [look, new Map()]));
    for (const p of visible) {
      const look = lookOf(p), grid = look.path ? 5 : 1;
      if (!look.path && (p.pos < low - spare || p.pos > high + spare)) continue;
      const px = this.x(p.time), py = y(Math.min(Math.max(p.pos, low - spare), high + spare));
      const layer = layers.get(look), cell = Math.round(px / grid) * 4096 + Math.round(py / grid);
      if (!layer.has(cell)) layer.set(cell, { p, x: px, y: py, look });
    }
    plot.drawn = [...layers.values()].flatMap((layer) => [...layer.values()]);
    const dot = visible.length < 300 ? 5 : visible.length < 3000 ? 3 : 2;
    for (const { x, y, look } of plot.drawn) drawLook(pen, this.colour, look, x, y, look === looks.response ? dot * 0.7 : dot);
  }

  drawThroughput(plot, pen) {
    const { packets, total } = this.view;
    const visible = packets.reduce((n, p) => n + (p.time >= this.from && p.time <= this.to), 0);
    const bins = Math.round(Math.min(Math.max(visible / 12, 20), this.innerWidth / 4)), width = (this.to - this.from) / bins;
    const series = [0, 1].map(() => new Float64Array(bins)), before = [null, null];
    for (const p of packets) {
      const last = before[p.side], bits = (8 * (p.bytes - (last?.bytes ?? 0))) / width, to = (p.time - this.from) / width;
      // Where packets were thinned out, their bytes came at some time since the last that is kept.
      const thinned = total > packets.length && last && p.bytes - last.bytes > p.payload && p.time > last.time;
      const from = thinned ? (last.time - this.from) / width : to;
      for (let bin = Math.max(Math.floor(from), 0); bin <= to && bin < bins; bin++) {
        series[p.side][bin] += thinned ? (bits * (Math.min(to, bin + 1) - Math.max(from, bin))) / (to - from) : bits;
      }
      before[p.side] = p;
    }
    const y = this.axes(plot, pen, 0, Math.max(...series[0], ...series[1], 1) * 1.05, (bits) => (bits ? rate(bits) : "0"));
    series.forEach((values, side) => {
      if (!values.some(Boolean)) return;
      pen.beginPath();
      pen.moveTo(margin.left, y(0));
      values.forEach((bits, bin) => [bin, bin + 1].forEach((edge) => pen.lineTo(this.x(this.from + edge * width), y(bits))));
      pen.lineTo(this.x(this.to), y(0));
      pen.fillStyle = pen.strokeStyle = this.colour(side ? "response" : "request");
      pen.stroke();
      pen.globalAlpha = 0.18;
      pen.fill();
      pen.globalAlpha = 1;
    });
  }
}
