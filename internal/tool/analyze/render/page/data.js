"use strict";
// The capture's data, and words for its figures. Text enters the page only as text nodes.

let data;

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter((child) => child !== ""));
  return made;
}

async function loadData() {
  const text = atob(byId("data").dataset.gzip);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  data = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// unpack gives a trace's packets as objects. Side 0 is the ladder's left.
function unpack(trace, side) {
  const c = trace.columns;
  let frame = 0, time = 0, pos = 0, bytes = 0, payload = 0, op = 0, detail = 0, mark = 0;
  return c.frame.map((step, i) => ({
    side, frame: frame += step, time: (time += c.time[i]) / 1e9, pos: pos += c.pos[i], bytes: bytes += c.bytes[i],
    payload: payload += c.payload[i], op: data.opcodes[op += c.op[i]], detail: detail += c.detail[i],
    mark: data.marks[mark += c.mark[i]], stream: -1, missed: false,
  }));
}

// makeView gathers the packets of a connection or, given none, the rest between two hosts.
function makeView(connection, from, to) {
  const sideOf = connection
    ? (t) => (t.connection === connection.id ? Number(t.fromB) : -1)
    : (t) => (t.connection ? -1 : t.from === from && t.to === to ? 0 : t.from === to && t.to === from ? 1 : -1);
  const traces = data.traces.filter((t) => sideOf(t) >= 0);
  const packets = traces.flatMap((t) => unpack(t, sideOf(t))).sort((a, b) => a.frame - b.frame);
  const view = {
    connection, packets, total: traces.reduce((sum, t) => sum + t.packets, 0), start: Infinity, end: -Infinity,
    names: connection ? [endName(connection.a), endName(connection.b)] : [from, to],
  };
  const toItself = connection && traces.length === 1 && connection.a.qp === connection.b.qp;
  for (const p of packets) {
    view.start = Math.min(view.start, p.time);
    view.end = Math.max(view.end, p.time);
    // A stream is one side's requests and the responses to them.
    if (connection && (p.op.request || p.op.response)) p.stream = p.op.request || toItself ? p.side : 1 - p.side;
  }
  markMissed(packets);
  return view;
}

// markMissed finds the packet that each sequence NAK or READ retry says did not arrive.
function markMissed(packets) {
  const latest = new Map();
  for (const p of packets) {
    const key = (request) => p.pos * 4 + p.stream * 2 + Number(request);
    if (p.stream < 0) continue;
    const missed = p.mark.shape === "nak" && latest.get(key(!p.op.request));
    const refused = latest.get(key(false))?.mark.shape === "wait";
    if (missed && !refused && !data.answers[missed.detail]) missed.missed = true;
    latest.set(key(Boolean(p.op.request)), p);
  }
}

const number = (n) => n.toLocaleString("en");
const count = (n, thing) => `${number(n)} ${thing}${n === 1 ? "" : "s"}`;
const signed = (n) => (n < 0 ? "" : "+") + number(n);
const endName = (end) => `${end.address}/${end.qp === null ? "?" : "0x" + end.qp.toString(16).padStart(6, "0")}`;

function scaled(value, units) {
  let i = 0;
  for (; value >= 999.5 && i < units.length - 1; i++) value /= 1000;
  return `${Number(value.toPrecision(3))} ${units[i]}`;
}

const duration = (seconds) => (seconds > 0 ? scaled(seconds * 1e9, ["ns", "µs", "ms", "s"]) : "0 s");
const size = (bytes) => scaled(bytes, ["B", "kB", "MB", "GB", "TB"]);
const rate = (bits) => scaled(bits, ["b/s", "kb/s", "Mb/s", "Gb/s", "Tb/s"]);

function describe(p, withSize) {
  if (p.op.datagram && data.cmKinds[p.detail]) return `CM ${data.cmKinds[p.detail]}`;
  let text = (p.op.hasAnswer && data.answers[p.detail]) || p.op.name.replace(/^[RU]C_/, "");
  if (p.stream >= 0) text += ` ${signed(p.pos)}`;
  return withSize && p.payload ? `${text}, ${number(p.payload)} B` : text;
}
