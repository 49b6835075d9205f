// The lists of findings and connections, and what choosing one shows.

const shown = { view: null, charts: null, rows: [], focus: 0, finding: null, table: null };

const pairings = {
  cm: "the CM exchange", psn: "PSNs", elimination: "elimination", order: "order (a guess)", none: "nothing: one QP is unknown",
};

function button(className, onClick, ...children) {
  const made = element("button", className, ...children);
  made.onclick = () => onClick(made);
  return made;
}

// fillList shows a few items and a button for more, so that its length costs nothing.
function fillList(id, items, make, limit) {
  const list = byId(id), more = items.length - limit;
  list.replaceChildren(...items.slice(0, limit).map(make));
  if (more > 0) list.append(button("", () => fillList(id, items, make, limit + 100), `Show more (${number(more)} left)`));
  if (!items.length) list.append(element("p", "muted", "None."));
}

function revealDetail() {
  if (byId("detail").getBoundingClientRect().top > innerHeight / 2) byId("detail").scrollIntoView();
}

function choice(item, show, ...children) {
  return Object.assign(button("item", () => { show(item); revealDetail(); }, ...children), { item });
}

function findingItem(f) {
  const facts = [f.connection && `Connection ${f.connection}`, f.cost && `cost ${duration(f.cost)}`, f.lost_before && `lost before ${f.lost_before}`].filter(Boolean).join(", ");
  const kind = element("b", "", f.kind + (f.count > 1 ? ` ×${number(f.count)}` : ""));
  return choice(f, showFinding,
    element("span", "head", element("span", `badge ${f.severity}`, f.severity), kind), element("span", "muted", facts),
    element("span", "", `${f.message}.`), f.cause ? element("span", "cause muted", `Likely cause: ${f.cause}.`) : "");
}

function fillLists() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const matching = (name, items) => {
    const found = items.filter((item) => words.every((word) => item.search.includes(word) || item.qps?.includes(Number(word))));
    byId(`${name}-count`).textContent = found.length < items.length ? `${number(found.length)} of ${number(items.length)}` : number(items.length);
    return found;
  };
  fillList("findings", matching("finding", data.report.findings), findingItem, 6);
  shown.table.show(matching("connection", data.worst));
}

function filterBy(words) {
  byId("filter").value = byId("filter").value === words ? "" : words;
  fillLists();
}

function markCurrent() {
  for (const each of document.querySelectorAll(".item, tr.choice")) {
    each.setAttribute("aria-current", each.item === shown.finding || each.item === shown.view?.connection);
  }
}

function figures(c) {
  const both = [c.a_to_b, c.b_to_a], sum = (field) => both.reduce((total, d) => total + field(d), 0);
  const rtt = both.filter((d) => d.rtt.samples).map((d) => `${duration(d.rtt.mean)} (${duration(d.rtt.min)} to ${duration(d.rtt.max)})`);
  const stalls = sum((d) => d.stalls.count);
  return {
    "Messages": number(sum((d) => d.messages)), "Data": size(c.bytes), "Duration": duration(c.duration),
    "Goodput": c.goodput_bits_per_second >= 1 && rate(c.goodput_bits_per_second),
    "MTU": c.mtu, "Round trip": rtt.join("; "),
    "Sent again": count(sum((d) => d.resent), "request"),
    "Stalls": stalls ? `${number(stalls)}, ${duration(sum((d) => d.stalls.total))} in all` : "none",
    "Paused": c.paused && duration(c.paused), "DSCP": valuesOf(c, "dscp"), "VLAN priority": valuesOf(c, "vlan_priority"),
    "ECN marks": sum((d) => d.marked), "CNPs": sum((d) => d.cnps),
    "Protocol": c.protocol, "Service": c.service, "Paired by": pairings[c.paired_by],
  };
}

const latencyColumns = [
  column("From", (l) => l.from), column("Operation", (l) => l.operation), figure("Messages", (l) => l.samples, number), ...spreadColumns((l) => l),
];

const commandColumns = [
  column("Command", (c) => c.command), figure("Completed", (c) => c.samples, number), figure("Failed", (c) => c.failed, number), ...spreadColumns((c) => c),
];

function showView(connection, from, to) {
  if (connection && shown.view?.connection === connection) return true;
  const view = (shown.view = makeView(connection, from, to));
  if ((byId("detail").hidden = !view.packets.length)) return false;
  byId("title").textContent = (connection ? `#${connection.id} ${connection.transport} ` : "Outside any connection: ") + view.names.join(" ⇄ ");
  byId("figures").replaceChildren(...Object.entries(connection ? figures(connection) : {}).filter(([, value]) => value)
    .map(([name, value]) => element("div", "", element("dt", "", name), element("dd", "", String(value)))));
  byId("thinned").textContent = view.total > view.packets.length
    ? `${number(view.packets.length)} of ${number(view.total)} packets are kept, those near trouble first.` : "";
  showTable("latency", latencyColumns, connection && [[connection.a, connection.a_to_b], [connection.b, connection.b_to_a]]
    .flatMap(([end, d]) => (d.latency ?? []).map((l) => ({ ...l, from: end.address }))));
  showTable("commands", commandColumns, connection?.nvme?.by_command);
  byId("charts-pane").hidden = !connection;
  shown.charts = connection && new Charts(view, (p) => showLadder(view.packets.indexOf(p), true));
  return true;
}

function showLadder(focus, folded) {
  const { view, charts } = shown;
  shown.focus = focus = Math.min(Math.max(focus, 0), view.packets.length - 1);
  shown.rows = chooseRows(view.packets, focus, folded);
  byId("ladder-title").textContent = `Around frame ${view.packets[focus].frame}`;
  drawLadder(view, shown.rows, focus);
  charts?.highlight(...ladderTimes());
}

const ladderTimes = () => [shown.rows[0], shown.rows.at(-1)].map((i) => shown.view.packets[i].time);

function indexOfFrame(frame) {
  const at = shown.view.packets.findIndex((p) => p.frame >= frame);
  return at < 0 ? shown.view.packets.length - 1 : at;
}

function showConnection(c) {
  shown.finding = null;
  byId("frames").replaceChildren();
  if (showView(c)) {
    shown.charts.showAll();
    showLadder(0, false);
  }
  markCurrent();
}

function showFinding(f) {
  shown.finding = f;
  // What befell single packets is listed by their hosts, and is drawn in the connection that has them.
  const holds = (t) => {
    let frame = 0;
    return t.from === f.from && t.to === f.to && t.columns.frame.some((step) => (frame += step) === f.frames.at(-1) || frame === f.frames[0]);
  };
  const connection = data.connections.get(f.connection ?? f.connections?.[0] ?? data.traces.find(holds)?.connection);
  if (showView(connection, f.from, f.to)) {
    const go = (frame) => () => showLadder(indexOfFrame(frame), true);
    byId("frames").replaceChildren(`${f.kind} in frames`, ...f.frames.slice(0, f.places ? 6 : 12).map((frame, i) => {
      const place = f.places?.[i];
      return button("", go(frame), place ? `${frame} (${place.file}:${place.frame})` : String(frame));
    }));
    // A finding may list an earlier packet that led to it: start at its own.
    const frames = f.frames.map(indexOfFrame);
    showLadder(frames.find((i) => shown.view.packets[i].time >= f.time - 1e-10) ?? frames[0] ?? 0, true);
  }
  markCurrent();
}

function indexReport() {
  const { findings, connections } = data.report;
  data.connections = new Map(connections.map((c) => [c.id, c]));
  data.worst = (data.worst ?? []).map((id, rank) => Object.assign(data.connections.get(id), { rank, pauses: [] }));
  for (const c of connections) {
    c.search = `#${c.id} ${c.transport} ${endName(c.a)} ${endName(c.b)} ${c.service ?? ""} ${c.protocol ?? ""}`.toLowerCase();
    c.qps = [c.a.qp, c.b.qp]; // so that 17 and 0x11 find 0x000011
    c.slowest = slowest(c);
  }
  data.report.pauses?.forEach((p, i) => {
    p.episodes = data.episodes[i] ?? [];
    for (const held of p.held) data.connections.get(held.connection)?.pauses.push(p);
  });
  for (const f of findings) {
    const c = data.connections.get(f.connection);
    f.qps = c?.qps;
    f.search = `${f.kind} ${f.severity} ${f.message} ${f.from ?? ""}/ ${f.to ?? ""}/ ${c?.search.split("\n")[0] ?? ""}`.toLowerCase();
    for (const each of [c, ...(f.connections ?? []).map((id) => data.connections.get(id))]) {
      if (each) Object.assign(each, { worst: each.worst ?? f, search: `${each.search}\n${f.kind}` });
    }
  }
}

function redraw() {
  shown.charts?.draw();
  if (shown.view?.packets.length) drawLadder(shown.view, shown.rows, shown.focus);
}

async function start() {
  byId("status").textContent = "Loading…";
  await loadData();
  indexReport();
  shown.table = new Table("connections", connectionColumns(), showConnection);
  byId("connections-pane").hidden = !data.worst.length;
  showOverview();
  fillLists();
  byId("filter").oninput = fillLists;
  byId("zoom-in").onclick = () => shown.charts.zoom(0.5);
  byId("zoom-out").onclick = () => shown.charts.zoom(2);
  byId("zoom-all").onclick = () => shown.charts.showAll();
  byId("zoom-ladder").onclick = () => shown.charts.showAround(...ladderTimes(), 0.5);
  byId("earlier").onclick = () => showLadder(shown.rows[0] - ladderRows / 2 + 1, false);
  byId("later").onclick = () => showLadder(shown.rows.at(-1) + ladderRows / 2 - 1, false);
  addEventListener("resize", redraw);
  matchMedia("(prefers-color-scheme: dark)").onchange = redraw;

  const { findings, connections } = data.report, first = findings.find((f) => f.from || f.connections);
  if (first) showFinding(first);
  else if (connections.length) showConnection(data.worst[0]);
  else if (data.traces.length && showView(null, data.traces[0].from, data.traces[0].to)) showLadder(0, false);
  byId("status").hidden = true;
}

start().catch((error) => {
  byId("status").textContent = `The charts cannot be shown: ${error}`;
  throw error;
});
