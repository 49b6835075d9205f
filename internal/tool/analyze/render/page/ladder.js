// The ladder: the packets around one, with the uneventful stretches folded.

const ladderRows = 26, rowHeight = 24, ladderReach = 4000;

// chooseRows returns indexes into the packets, in order. It tells the story of the focus's PSN:
// each packet that has it, the trouble nearby, and the answer that ends it.
function chooseRows(packets, focus, folded) {
  const chosen = new Set(), { pos, stream } = packets[focus];
  const take = (middle, each) => {
    for (let i = Math.max(middle - each, 0); i <= middle + each && i < packets.length; i++) chosen.add(i);
  };
  if (folded && packets.length > ladderRows) {
    take(focus, 1);
    const tells = (p) => p.stream === stream && p.pos === pos;
    for (let i = focus - 1; i >= Math.max(focus - ladderReach, 0) && chosen.size < 9; i--) {
      const p = packets[i], showsGap = p.stream === stream && p.mark.shape === "gap" && p.pos > pos;
      if (tells(p) || showsGap) take(i, 1);
    }
    let resent = packets[focus].op.request && packets[focus].mark.shape;
    for (let i = focus + 1; i < Math.min(focus + ladderReach, packets.length) && chosen.size < ladderRows - 6; i++) {
      const p = packets[i];
      const answers = resent && p.stream === stream && p.op.response && p.pos >= pos && !lookOf(p).path;
      if (tells(p) || answers) take(i, 1);
      if (answers) break;
      resent ||= tells(p) && p.op.request;
    }
  }
  const wanted = Math.min(folded && packets.length > ladderRows ? ladderRows - 8 : ladderRows, packets.length);
  for (let each = 1; chosen.size < wanted; each++) take(focus, each);
  return [...chosen].sort((a, b) => a - b);
}

function draw(parent, tag, attributes, text) {
  const made = document.createElementNS(byId("ladder").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  if (text !== undefined) made.textContent = text;
  parent.append(made);
  return made;
}

function drawLadder(view, rows, focus) {
  const svg = byId("ladder"), width = Math.max(svg.clientWidth, 460), { packets } = view;
  const sides = [150, width - 6], middle = (sides[0] + sides[1]) / 2, muted = { color: "var(--muted)" };
  svg.replaceChildren();
  draw(svg, "text", { x: 56, y: 14, "text-anchor": "end", ...muted }, "Frame");
  draw(svg, "text", { x: 138, y: 14, "text-anchor": "end", ...muted }, "Time (s)");
  const long = view.names[0].length + view.names[1].length > (sides[1] - sides[0]) / 7.5; // they need a line each
  draw(svg, "text", { x: sides[0], y: 14, "font-weight": "bold" }, view.names[0]);
  draw(svg, "text", { x: sides[1], y: long ? 30 : 14, "text-anchor": "end", "font-weight": "bold" }, view.names[1]);
  const top = long ? 36 : 20, span = packets[rows.at(-1)].time - packets[rows[0]].time;
  let y = top;
  rows.forEach((index, row) => {
    const p = packets[index], before = row ? packets[rows[row - 1]] : p;
    const hidden = row ? index - rows[row - 1] - 1 : 0, wait = p.time - before.time;
    const thinned = view.total > packets.length && p.frame - before.frame > hidden + 1;
    if (hidden || (wait > span / 5 && rows.length > 6)) {
      const text = hidden ? `${thinned ? "at least " : ""}${count(hidden, "more packet")} in ${duration(wait)}` : `${duration(wait)} later`;
      draw(svg, "text", { x: middle, y: (y += rowHeight) - 5, "text-anchor": "middle", "font-style": "italic", ...muted }, `⋯ ${text} ⋯`);
    }
    y += rowHeight;
    if (index === focus) draw(svg, "rect", { x: 0, y: y - rowHeight + 5, width, height: rowHeight, rx: 4, fill: "var(--chosen)" });
    draw(svg, "text", { x: 56, y: y - 2, "text-anchor": "end", ...muted }, p.frame);
    draw(svg, "text", { x: 138, y: y - 2, "text-anchor": "end", ...muted }, p.time.toFixed(6));
    drawArrow(svg, p, sides, y);
  });
  for (const x of sides) draw(svg, "path", { d: `M${x} ${top}V${y + 12}`, stroke: "var(--muted)" });
  svg.setAttribute("viewBox", `0 0 ${width} ${y + 14}`);
}

function drawArrow(svg, p, sides, y) {
  const look = lookOf(p), group = draw(svg, "g", { class: "packet", color: `var(--${look.colour})` });
  const lost = look === looks.lost, from = sides[p.side], way = p.side ? -1 : 1, to = sides[1 - p.side] - (lost ? 26 * way : 0);
  const tip = lost ? "m-4-4l8 8m0-8l-8 8" : `m${-7 * way}-3.5l${7 * way} 3.5l${-7 * way} 3.5`;
  draw(group, "path", { d: `M${from} ${y}H${to}${tip}`, stroke: "currentColor", fill: "none", "stroke-width": look.path ? 1.6 : 1 });
  // A NAK's own name says what its mark would.
  const remark = p.missed ? "did not arrive" : p.op.hasAnswer && data.answers[p.detail] ? "" : p.mark.words;
  const label = draw(group, "text", {
    x: from + 8 * way, y: y - 5, "text-anchor": p.side ? "end" : "start", "font-weight": look.path ? "bold" : "normal",
  }, remark ? `${describe(p, false)}: ${remark}` : describe(p, true));
  const room = sides[1] - sides[0] - 16, needed = label.getComputedTextLength();
  if (needed > room) label.setAttribute("font-size", `${(100 * room) / needed}%`);
}
