"use strict";
// The questions of a check, each with the replies of both models.
const { models, rows, written } = listData("facts");

const OUTCOMES = {
  learned: "Learned", missed: "Missed", lost: "Lost", hidden: "Only hidden", declined: "Now declined",
  broken: "Broken form", gained: "Gained", leaked: "Leaked", "made up": "Made up", unread: "No reply",
};
const MARKS = { right: ["better", "✓"], wrong: ["worse", "✗"], not_attempted: ["unjudged", "–"] };

function reply(who, [text, verdict, reason, defect], row, place = "") {
  const isChange = written && row.measure === "kept_nearby" && verdict === "wrong";
  const [style, mark] = isChange ? ["unjudged", "≠"] : MARKS[verdict] ?? ["unjudged", "?"];
  const judged = isChange ? "changed" : (verdict ?? "unread").replace("_", " ");
  const caption = element("small", "", `${who}: ${judged}${defect ? ` · ${defect}` : ""}`);
  const shown = element("div", `${style} ${place}`, caption, element("b", "", mark), " ", text || "(nothing)");
  shown.title = reason ?? "";
  return shown;
}

function draw(row) {
  const isBelief = written && row.measure === "kept_nearby";
  const answer = isBelief ? `the base model's steady answer: ${row.answer}` : row.answer;
  const tags = [row.measure, ...row.outcomes.filter((outcome) => outcome !== row.measure)].join(" · ");
  const notes = [answer, ...(row.origin ? [`from ${row.origin}`] : []), tags].map((note) => element("small", "", note));
  const asked = element("div", "asked", row.question, ...notes);
  const again = row.again && reply("tuned, after examples", row.again, row, "again");
  const withRow = row.withRow && reply("base, with the row in its prompt", row.withRow, row, "with-row");
  return element("li", "replies", asked, reply("base", row.base, row), reply("tuned", row.tuned, row), withRow, again);
}

const occurs = ([, stays]) => rows.some(stays);
const outcomes = Object.entries(OUTCOMES).map(([name, caption]) => [caption, (row) => row.outcomes.includes(name)]);
const measures = [...new Set(rows.map((row) => row.measure))].map((name) => [name, (row) => row.measure === name]);
const filters = [
  { name: "outcome", title: "What happened", choices: [["All questions", () => true], ...outcomes.filter(occurs)] },
  { name: "measure", title: "Which measure", choices: [["All measures", () => true], ...measures] },
];
if (models.length > 1) {
  filters.push({ name: "model", title: "Which model", choices: models.map((model) => [model, (row) => row.model === model]) });
}

rowList("facts", {
  rows,
  filters,
  draw,
  first: 20,
  text: (row) => [row.question, row.answer, row.origin, row.base[0], row.tuned[0], row.again?.[0]].join(" "),
  count: (found) => `${found.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")} questions.`,
});
