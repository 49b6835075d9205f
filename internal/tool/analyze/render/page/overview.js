// What concerns the whole capture: the hosts, the hops, the pauses and the table of connections.

const mostHosts = 40, fewHosts = 8;

const bothWays = (c, field) => field(c.a_to_b) + field(c.b_to_a);
const valuesOf = (c, member) => [...new Set([c.a_to_b, c.b_to_a].flatMap((d) => d[member] ?? []))].sort((a, b) => a - b).join(", ");
const slowest = (c) => [c.a_to_b, c.b_to_a].flatMap((d) => d.latency ?? []).reduce((a, b) => (b.p50 > a.p50 ? b : a), { p50: 0, p99: 0 });

function connectionColumns() {
  const worst = (_, c) => element("span", `badge ${c.worst?.severity}`, c.worst?.kind ?? "");
  const columns = [
    column("#", (c) => c.id),
    column("Worst finding", (c) => c.rank, worst),
    column("Connection", (c) => `${c.protocol ?? c.transport} ${endName(c.a)} ⇄ ${endName(c.b)}`),
    figure("Data", (c) => c.bytes, size),
    figure("Goodput", (c) => c.goodput_bits_per_second, rate),
    figure("Latency", (c) => c.slowest.p50, duration),
    figure("p99", (c) => c.slowest.p99, duration),
  ];
  // These are left out where no connection has them.
  const others = [
    figure("Resent", (c) => bothWays(c, (d) => d.resent), number),
    figure("Stalled", (c) => bothWays(c, (d) => d.stalls.total), duration),
    figure("Paused", (c) => c.paused, duration),
    column("DSCP", (c) => valuesOf(c, "dscp")),
    column("Priority", (c) => valuesOf(c, "vlan_priority")),
    figure("ECN marks", (c) => bothWays(c, (d) => d.marked), number),
    figure("CNPs", (c) => bothWays(c, (d) => d.cnps), number),
  ];
  return columns.concat(others.filter((each) => data.report.connections.some((c) => Number(each.value(c) ?? 0) !== 0)));
}

const hopColumns = [
  column("Packets", (h) => `${h.from} → ${h.to}`),
  column("Between", (h) => h.between.join(" → ")),
  figure("Passed", (h) => h.packets, number),
  figure("Missing", (h) => h.missing, (n) => element("b", "damage", number(n))),
  figure("Marked", (h) => h.marked, number),
  figure("Rewritten", (h) => h.rewritten, number),
  ...spreadColumns((h) => h.delay),
];

// timeline draws a port's pauses across the whole capture.
function timeline(pause) {
  const canvas = element("canvas", "timeline"), width = 180, pen = penFor(canvas, width, 12), scale = width / (data.report.capture.duration || 1);
  pen.fillStyle = palette()(pause.carries_roce ? "wait" : "muted");
  for (const [from, to] of pause.episodes) pen.fillRect(from * scale, 0, Math.max((to - from) * scale, 1), 12);
  return canvas;
}

const pauseColumns = [
  column("Port", (p) => p.port),
  column("Priority", (p) => String(p.priority ?? "all (802.3x)")),
  figure("Pauses", (p) => p.frames, number),
  figure("Resumes", (p) => p.resumes, number),
  figure("Paused", (p) => p.paused, duration),
  figure("Longest", (p) => p.longest, duration),
  column("Over the capture", (p) => p.episodes[0]?.[0], (_, p) => timeline(p)),
  column("Held up", (p) => -p.held.length, (_, p) => {
    if (!p.carries_roce) return "no RoCE on this priority";
    return p.held.length ? `${count(p.held.length, "connection")}, longest #${p.held[0].connection}` : "–";
  }),
];

// talks gathers, for each host, what it sends to each other host and the worst finding about that.
function talks() {
  const hosts = new Map();
  const host = (name) => hosts.get(name) ?? hosts.set(name, { name, to: new Map(), bytes: 0, faults: 0 }).get(name);
  const way = (from, to) => host(from).to.get(to) ?? host(from).to.set(host(to).name, { bytes: 0, connections: 0, kinds: new Set() }).get(to);
  const blame = (from, to, f) => {
    const w = way(from, to);
    w.severity ??= f.severity;
    w.kinds.add(f.kind);
    for (const name of [from, to]) host(name).faults++;
  };
  for (const c of data.report.connections) {
    for (const [from, to, d] of [[c.a, c.b, c.a_to_b], [c.b, c.a, c.b_to_a]]) {
      const w = way(from.address, to.address);
      w.connections++;
      for (const each of [w, host(from.address), host(to.address)]) each.bytes += d.bytes;
    }
  }
  for (const f of data.report.findings.filter((each) => each.severity !== "note")) {
    if (f.from) blame(f.from, f.to, f);
    for (const c of (f.connections ?? []).map((id) => data.connections.get(id))) if (c) blame(c.a.address, c.b.address, f);
  }
  return [...hosts.values()];
}

// showHosts draws a matrix of the hosts with most trouble and most traffic.
function showHosts() {
  const all = talks(), collator = new Intl.Collator("en", { numeric: true });
  if ((byId("hosts-pane").hidden = all.length < 3)) return;
  const hosts = all.sort((a, b) => b.faults - a.faults || b.bytes - a.bytes).slice(0, mostHosts).sort((a, b) => collator.compare(a.name, b.name));
  const tells = (w) => w && (w.bytes || w.severity);
  const senders = hosts.filter((h) => hosts.some((other) => tells(h.to.get(other.name))));
  const receivers = hosts.filter((h) => senders.some((other) => tells(other.to.get(h.name)))), many = receivers.length > fewHosts;
  const most = Math.max(1, ...senders.flatMap((from) => receivers.map((to) => from.to.get(to.name)?.bytes ?? 0)));
  const cell = (from, to) => {
    const w = from.to.get(to.name);
    if (!tells(w)) return element("td");
    const made = button(w.severity, () => filterBy(`${from.name}/ ${to.name}/`), many ? (w.severity ? "!" : "") : [...w.kinds][0] ?? size(w.bytes));
    if (!w.severity) made.style.background = `color-mix(in srgb, var(--request) ${10 + (40 * w.bytes) / most}%, var(--card))`;
    made.title = made.ariaLabel = [`${from.name} → ${to.name}: ${size(w.bytes)} on ${count(w.connections, "connection")}`, ...w.kinds].join("; ");
    return element("td", "", made);
  };
  byId("hosts").replaceChildren(element("table", many && "many",
    element("thead", "", element("tr", "", element("th"), ...receivers.map((h) => element("th", "", h.name)))),
    element("tbody", "", ...senders.map((from) => element("tr", "", element("th", "", from.name), ...receivers.map((to) => cell(from, to)))))));
  if (all.length > hosts.length) byId("more-hosts").textContent = `These are the ${mostHosts} of ${number(all.length)} hosts with most findings and most data.`;
}

function showOverview() {
  const { hops, pauses } = data.report;
  showHosts();
  showTable("hops", hopColumns, hops?.toSorted((a, b) => b.missing - a.missing));
  showTable("pauses", pauseColumns, pauses, (p) => {
    const held = data.connections.get(p.held[0]?.connection);
    if (held) showConnection(held);
  });
}
