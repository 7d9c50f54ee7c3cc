"use strict";
// The turns of a user's file, and the corrections to their labels. factgap/audit/review_page.py makes the data.
const { model, unit, groupBy, fileName, corrections, turns } = listData("turns");
const LABELS = { known: "Known", unknown: "Unknown", skipped: "Skipped" };
const FOLDED_BEYOND = 500; // characters
const MOST_CHOICES = 200; // in a menu. The search finds the other groups.
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

// Corrections that no run has applied yet, as labels by id. The browser keeps them, so a closed page loses none.
const pending = new Map();
const storageKey = JSON.stringify(["factgap", location.pathname, model]);
const labelOf = (turn) => pending.get(turn.id) ?? turn.label;
const givenLabel = (turn) => turn.correctedFrom ?? turn.label;
const isCorrected = (turn) => (pending.has(turn.id) ? labelOf(turn) !== givenLabel(turn) : Boolean(turn.correctedFrom));

const copies = new Map();
for (const turn of turns.filter((one) => one.id)) {
  if (!copies.has(turn.id)) copies.set(turn.id, []);
  copies.get(turn.id).push(turn);
}

function setPending(id, label) {
  if (copies.get(id).every((turn) => turn.label === label)) pending.delete(id);
  else pending.set(id, label);
}

function restorePending() {
  try {
    for (const [id, label] of JSON.parse(localStorage.getItem(storageKey) ?? "[]")) {
      if (copies.has(id) && Object.hasOwn(LABELS, label)) setPending(id, label);
    }
  } catch {
    // The browser allows no storage. The page then asks before it is closed.
  }
}

let isKeptSafe = true;
function showPending() {
  try {
    localStorage.setItem(storageKey, JSON.stringify([...pending]));
  } catch {
    isKeptSafe = pending.size === 0;
  }
  document.getElementById("pending").hidden = pending.size === 0;
  document.querySelector("#pending b").textContent = `${counted(pending.size, "change")} not applied yet.`;
}

// The whole file: the corrections that are in force, even for turns that this page lacks, and then the new ones.
function correctionsFile() {
  const lines = corrections.filter((one) => !(one.turns.length === 1 && pending.has(one.turns[0]))).map((one) => one.line);
  for (const [id, label] of pending) {
    const [turn] = copies.get(id);
    const isUndone = copies.get(id).every((copy) => givenLabel(copy) === label);
    const isStillNamed = corrections.some((one) => one.turns.length > 1 && one.turns.includes(id));
    if (!isUndone || isStillNamed) lines.push({ id, label, question: turn.question, answer: turn.answer.join(""), model });
  }
  return lines.map((line) => `${JSON.stringify(line)}\n`).join("");
}

function download() {
  const link = element("a", "");
  link.href = URL.createObjectURL(new Blob([correctionsFile()], { type: "application/jsonl" }));
  link.download = fileName;
  link.click();
  isKeptSafe = true;
}

// A text from its pieces, of which every second is marked. A long one is folded, but never over a marked word.
function paragraph(className, pieces) {
  const whole = () => pieces.map((piece, place) => (place % 2 ? element("mark", "", piece) : piece));
  const room = Math.max(60, Math.floor(FOLDED_BEYOND / (pieces.length + 1)));
  const folded = whole().map((piece) => {
    const letters = typeof piece === "string" ? [...piece] : [];
    if (letters.length <= 2 * room + 40) return piece;
    const [start, end] = [letters.slice(0, room).join(""), letters.slice(-room).join("")];
    return `${start.replace(/\s+\S{0,20}$/, "")} […] ${end.replace(/^\S{0,20}\s+/, "")}`;
  });
  const node = element("p", className, ...folded);
  if (pieces.join("").length <= FOLDED_BEYOND || node.textContent === pieces.join("")) return element("p", className, ...whole());
  const unfold = element("button", "unfold", "Show all");
  unfold.addEventListener("click", () => node.replaceChildren(...whole()));
  node.append(" ", unfold);
  return node;
}

const showLabel = new WeakMap(); // for each turn that has been drawn, what brings its label up to date

function correct(turn, label) {
  setPending(turn.id, label);
  for (const copy of copies.get(turn.id)) showLabel.get(copy)?.();
  showPending();
}

function drawTurn(turn) {
  const about = [
    `${unit[0].toUpperCase()}${unit.slice(1)} ${turn.line}`,
    turn.turn,
    turn.group,
    turn.lucky && "Known only by luck",
    turn.rowLabel === "unknown" && "another turn makes its row Unknown",
    turn.protected && "protected by --keep-where",
    copies.get(turn.id)?.length > 1 && `one of ${copies.get(turn.id).length} copies`,
  ];
  const said = element("div", "",
    element("small", "", about.filter(Boolean).join(" · ")),
    turn.context && element("details", "", element("summary", "", "What comes with the question"), element("p", "", turn.context)),
    paragraph("question", [turn.question ?? "(no question)"]),
    paragraph("", turn.answer),
  );

  const buttons = Object.entries(LABELS).map(([label, caption]) => {
    const button = element("button", "", caption);
    button.value = label;
    button.disabled = !turn.id;
    button.addEventListener("click", () => correct(turn, label));
    return button;
  });
  const labels = element("div", "labels", ...buttons);
  labels.setAttribute("role", "group");
  labels.setAttribute("aria-label", `The label of ${unit} ${turn.line}`);
  const yours = element("p", "yours", `You set this label. factgap's was ${LABELS[givenLabel(turn)]}:`);
  const caption = element("small", "", turn.replyIsAside ? "One of its replies, which did not decide alone" : "The model says");
  const reply = turn.reply && element("div", turn.replyIsAside ? "aside" : "", caption, paragraph("", [turn.reply]));
  const unsupported = turn.unsupported && element("details", "",
    element("summary", "", `${counted(turn.unsupported.length, "claim")} that no reply supports`),
    ...turn.unsupported.map((claim) => element("p", "", claim)),
  );

  const item = element("li", "", said, element("div", "verdict-side", labels, yours, element("p", "why", turn.why), unsupported, reply));
  showLabel.set(turn, () => {
    item.className = `turn ${labelOf(turn)}`;
    yours.hidden = !isCorrected(turn);
    for (const button of buttons) button.setAttribute("aria-pressed", button.value === labelOf(turn));
  });
  showLabel.get(turn)();
  return item;
}

// A menu's choice for each value that the turns have, the commonest first.
function choicesBy(valueOf, caption) {
  const counts = new Map();
  for (const value of turns.map(valueOf).filter(Boolean)) counts.set(value, (counts.get(value) ?? 0) + 1);
  const commonest = [...counts].sort((a, b) => b[1] - a[1]).slice(0, MOST_CHOICES);
  return commonest.map(([value]) => [caption(value.slice(0, 80)), (turn) => valueOf(turn) === value]);
}

const ifAny = (caption, stays) => (turns.some(stays) ? [[caption, stays]] : []);
const filters = [{
  name: "label",
  title: "Label",
  choices: [
    ["Every label", () => true],
    ...["unknown", "known", "skipped"].map((label) => [LABELS[label], (turn) => labelOf(turn) === label]),
    ["Corrected by you", (turn) => pending.has(turn.id) || isCorrected(turn)],
    ...ifAny("Protected", (turn) => turn.protected),
    ...ifAny("Known only by luck", (turn) => turn.lucky),
    ...ifAny("Known, but guessable", (turn) => turn.guessable),
    ...choicesBy((turn) => turn.reason, (reason) => `Skipped: ${reason}`),
  ],
}];
if (groupBy) {
  const choices = choicesBy((turn) => turn.group ?? "(none)", (group) => group);
  filters.push({ name: "group", title: groupBy, choices: [[`Every ${groupBy}`, () => true], ...choices] });
}

restorePending();
showPending();
document.getElementById("download").addEventListener("click", download);
addEventListener("beforeunload", (event) => isKeptSafe || event.preventDefault());
rowList("turns", {
  rows: turns,
  filters,
  first: 20,
  text: (turn) => [turn.question, turn.answer.join(""), turn.why, turn.reply, turn.context, turn.group].join("\n"),
  number: (turn) => turn.line,
  draw: drawTurn,
  count(found) {
    const of = `${found.length.toLocaleString("en")} of ${counted(turns.length, turns.some((turn) => turn.turn) ? "turn" : "row")}`;
    const hasMarks = found.some((turn) => turn.answer.length > 1);
    return `${of}, the Unknown ones first.${hasMarks ? " Marked words are those that the model does not know." : ""}`;
  },
});
