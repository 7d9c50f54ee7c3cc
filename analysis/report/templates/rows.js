"use strict";
// The searchable list of the row_list macro in parts.html. It knows nothing of what a row holds.

// Strings passed to append() become text, never markup. Children that are null or false are left out.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

// The data that was given to the macro.
function listData(name) {
  return JSON.parse(document.querySelector(`#${name} > script`).textContent);
}

// Starts the list with this name, and returns { refresh }, which filters and draws it again.
//   rows     an array of anything
//   text     row => the string that the search looks in. Every word must be there, whatever its case or accents.
//   number   row => its number, if rows have one. A search for "#12" then finds the rows with that number.
//   draw     row => its <li>
//   filters  menus, each { name, title, choices: [[caption, row => whether it stays], ...] }. The first choice is set.
//   count    (the rows found, the rows that the filters leave) => the sentence above the list
//   first    how many rows are drawn before "Show more"
function rowList(name, { rows, text, number, draw, filters = [], count, first = 10 }) {
  const STEP = 100;
  const part = (selector) => document.querySelector(`#${name} ${selector}`);
  const [search, list, more] = [part("input"), part(".rows"), part(".more")];
  const fold = (words) => words.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  const folded = new Map();
  const describe = count ?? ((found) => `${found.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")} rows.`);
  let found = [];

  const menus = filters.map((filter) => {
    const menu = element("select", "", ...filter.choices.map(([caption]) => element("option", "", caption)));
    menu.name = filter.name;
    menu.setAttribute("aria-label", filter.title);
    return menu;
  });
  search.after(...menus);

  function holds(row, words) {
    if (number && words.length === 1 && /^#\d+$/.test(words[0])) return `#${number(row)}` === words[0];
    if (!folded.has(row)) folded.set(row, fold(text(row)));
    return words.every((word) => folded.get(row).includes(word));
  }

  function drawMore(howMany) {
    const drawn = list.childElementCount;
    list.append(...found.slice(drawn, drawn + howMany).map((row) => draw(row)));
    more.hidden = list.childElementCount === found.length;
  }

  function refresh() {
    const tests = filters.map((filter, place) => filter.choices[menus[place].selectedIndex][1]);
    const left = rows.filter((row) => tests.every((stays) => stays(row)));
    const words = fold(search.value).split(/\s+/).filter(Boolean);
    found = words.length ? left.filter((row) => holds(row, words)) : left;
    part(".count").textContent = describe(found, left);
    list.replaceChildren();
    drawMore(first);
  }

  search.addEventListener("input", refresh);
  for (const menu of menus) menu.addEventListener("change", refresh);
  more.addEventListener("click", () => drawMore(STEP));
  // After Back, a browser restores the menus and the search box without an event of their own.
  addEventListener("pageshow", () => setTimeout(refresh));
  refresh();
  return { refresh };
}
