// The call tree. It opens along whatever is hot, and a search keeps the stacks that it finds.

const OPENED_SHARE = 0.1;
const DEEPEST_OPENED = 60;
const CHILDREN_AT_A_TIME = 100;
const INDENT = 14;

VIEWS.push({
  id: "tree",
  title: "Call tree",
  order: 2,
  tools: ["metric", "invert"],
  isAvailable: () => Boolean(data.stacks),
  render() {
    const found = foundFunctions();
    const root = rootBranch(found ? profileOf().through(found) : profileOf(), state.invert);
    if (!root.value) return emptyNote(found ? NO_MATCH : "Nothing in this selection.");
    return new CallTree(root, profileOf(), found).element;
  },
});

class CallTree {
  constructor(root, profile, found) {
    Object.assign(this, { root, profile, found, levels: Math.max(Math.floor((byId("view").clientWidth - 620) / INDENT), 4) });
    const body = el("tbody", { onkeydown: (event) => this.onKey(event) }, this.rowsBeneath(root));
    body.rows[0].tabIndex = 0;
    const headings = el("tr", el("th", "Total"), el("th", "Own"), el("th.text", state.invert ? "Function, and then its callers" : "Function"));
    this.element = el(".table.call-tree", el("table", { role: "treegrid", "data-table": "tree" }, el("thead", headings), body));
  }

  isOpen(branch) {
    const isHot = branch.value >= OPENED_SHARE * this.root.value && branch.depth < DEEPEST_OPENED && !state.invert;
    return (folds.get(`branch ${state.invert} ${branch.path}`) ?? isHot) && branch.children.length > 0;
  }

  rowsBeneath(parent, from = 0) {
    const key = `children ${state.invert} ${parent.path}`;
    const end = Math.max(from + CHILDREN_AT_A_TIME, folds.get(key) ?? 0);
    const rows = parent.children.slice(from, end).flatMap((branch) => [this.row(branch), ...(this.isOpen(branch) ? this.rowsBeneath(branch) : [])]);
    const left = parent.children.length - end;
    if (left <= 0) return rows;
    const onclick = () => {
      fold(key, end + CHILDREN_AT_A_TIME);
      more.replaceWith(...this.rowsBeneath(parent, end));
    };
    const button = el("button.more", { onclick }, `Show more (${count(left)} left)`);
    const more = el("tr", { "aria-level": parent.depth + 1, tabindex: -1 }, el("td"), el("td"), el("td.text", this.indented(parent.depth + 1, button)));
    return [...rows, more];
  }

  /** Where the room ends, indentation starts again from the left, and rows show their depth. */
  indented(depth, ...children) {
    const style = { "padding-left": `${((depth - 1) % this.levels) * INDENT}px` };
    return el(".indented", { style }, depth > this.levels && el("span.depth", { title: "Its depth" }, depth), children);
  }

  row(branch) {
    const { profile } = this;
    const isOpen = branch.children.length ? this.isOpen(branch) : null;
    const source = sourceLink(branch.fn);
    const row = el(this.found?.[branch.fn] ? "tr.found" : "tr",
      { "aria-level": branch.depth, "aria-expanded": isOpen, tabindex: -1, onclick: (event) => event.target.closest("a") || this.toggle(row) },
      el("td", { "data-column": "total", "data-value": branch.value }, shareCell(profile.amount(branch.value), branch.value, profile.total)),
      el("td", { "data-column": "own", "data-value": branch.own }, branch.own > 0 && profile.amount(branch.own)),
      el("td.text", { "data-column": "name", "data-value": nameOf(branch.fn) },
        this.indented(branch.depth, el("span.twist", isOpen != null && icon("chevron")), functionLabel(branch.fn),
          source && link(source, { class: "aside", tabindex: -1 }, "Source"))));
    return Object.assign(row, { branch });
  }

  toggle(row) {
    const { branch } = row;
    if (!branch.children.length) return;
    const opens = !this.isOpen(branch);
    fold(`branch ${state.invert} ${branch.path}`, opens);
    row.setAttribute("aria-expanded", opens);
    if (opens) row.after(...this.rowsBeneath(branch));
    else while (row.nextElementSibling?.getAttribute("aria-level") > branch.depth) row.nextElementSibling.remove();
  }

  onKey(event) {
    const row = event.target;
    if (!row.matches("tr") || !/^(Arrow|Enter)/.test(event.key) || event.altKey) return;
    event.preventDefault();
    const isOpen = row.getAttribute("aria-expanded");
    let next = event.key === "ArrowDown" || event.key === "ArrowRight" ? row.nextElementSibling : row.previousElementSibling;
    if (event.key === "Enter") return row.querySelector("a, button")?.click();
    if (isOpen === { ArrowRight: "false", ArrowLeft: "true" }[event.key]) return this.toggle(row);
    const level = (each) => Number(each.getAttribute("aria-level"));
    while (event.key === "ArrowLeft" && next && level(next) >= level(row)) next = next.previousElementSibling;
    next?.focus();
  }
}
