// Tables that sort. A column has a title, the value to sort by, and what to show for that value.

const tableRows = 100;

const column = (title, value, show = String) => ({ title, value, show });
const figure = (title, value, show) => ({ title, value, show: (n, item) => (n ? show(n, item) : "–"), figure: true });

class Table {
  // The items come in the order to show first. Choosing a row calls onChoose, if there is one.
  constructor(id, columns, onChoose) {
    Object.assign(this, { id, columns, onChoose, items: [], by: null, way: 1, limit: tableRows });
  }

  show(items) {
    Object.assign(this, { items, limit: tableRows });
    this.draw();
  }

  // sortBy starts figures at the largest, and turns the order round the second time.
  sortBy(by) {
    this.way = this.by === by ? -this.way : by.figure ? -1 : 1;
    this.by = by;
    this.draw();
    byId(this.id).scrollTop = 0;
    byId(this.id).querySelector("th[aria-sort] button").focus();
  }

  sorted() {
    const { by, way } = this, collator = new Intl.Collator("en", { numeric: true });
    const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : (a ?? 0) - (b ?? 0));
    return by ? this.items.toSorted((a, b) => way * compare(by.value(a), by.value(b))) : this.items;
  }

  draw() {
    const head = element("tr", "", ...this.columns.map((c) => {
      const cell = element("th", c.figure && "figure", button("", () => this.sortBy(c), c.title));
      if (c === this.by) cell.setAttribute("aria-sort", this.way > 0 ? "ascending" : "descending");
      return cell;
    }));
    const rows = this.sorted().slice(0, this.limit).map((item) => this.row(item)), more = this.items.length - rows.length;
    byId(this.id).replaceChildren(element("table", "", element("thead", "", head), element("tbody", "", ...rows)));
    if (more > 0) byId(this.id).append(button("", () => { this.limit += 5 * tableRows; this.draw(); }, `Show more (${number(more)} left)`));
    markCurrent();
  }

  row(item) {
    const row = element("tr", this.onChoose && "choice", ...this.columns.map((c) => element("td", c.figure && "figure", c.show(c.value(item), item))));
    if (!this.onChoose) return row;
    const choose = () => { this.onChoose(item); revealDetail(); };
    return Object.assign(row, { item, tabIndex: 0, onclick: choose, onkeydown: (e) => e.key === "Enter" && choose() });
  }
}

// showTable fills a card, which is hidden if there are no items.
function showTable(id, columns, items, onChoose) {
  if (!(byId(`${id}-pane`).hidden = !items?.length)) new Table(id, columns, onChoose).show(items);
}

const spreadColumns = (of) => [["Least", "min"], ["Median", "p50"], ["p90", "p90"], ["p99", "p99"], ["Most", "max"]]
  .map(([title, member]) => figure(title, (item) => of(item)[member], duration));
