"use strict";
// The questions of a check, each with the replies of both models.
const { models, rows, written } = listData("facts");

const OUTCOMES = {
  learned: "Learned", missed: "Missed", lost: "Lost", hidden: "Only hidden", declined: "Now declined",
  gained: "Gained", leaked: "Leaked", "made up": "Made up", unread: "No reply",
};
const MARKS = { right: ["better", "✓"], wrong: ["worse", "✗"], not_attempted: ["unjudged", "–"] };

function reply(who, [text, verdict], row, place = "") {
  const isChange = written && row.measure === "kept_nearby" && verdict === "wrong";
  const [style, mark] = isChange ? ["unjudged", "≠"] : MARKS[verdict] ?? ["unjudged", "?"];
  const judged = isChange ? "changed" : (verdict ?? "unread").replace("_", " ");
  return element("div", `${style} ${place}`, element("small", "", `${who}: ${judged}`), element("b", "", mark), " ", text || "(nothing)");
}

function draw(row) {
  const isBelief = written && row.measure === "kept_nearby";
  const claims = row.claims.length ? `judged by: ${row.claims.join(", ")}` : "";
  const answer = isBelief ? `the base model's steady answer: ${row.answer}` : row.answer;
  const tags = [row.measure, ...row.outcomes.filter((outcome) => outcome !== row.measure)].join(" · ");
  const asked = element("div", "asked", row.question, element("small", "", answer), element("small", "", claims), element("small", "", tags));
  const again = row.again && reply("tuned, after examples", row.again, row, "again");
  return element("li", "replies", asked, reply("base", row.base, row), reply("tuned", row.tuned, row), again);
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
  text: (row) => [row.question, row.answer, row.base[0], row.tuned[0], row.again?.[0]].join(" "),
  count: (found) => `${found.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")} questions.`,
});
