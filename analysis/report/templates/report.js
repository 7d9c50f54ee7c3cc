"use strict";
// The questions on which two arms differ.
const { questions, views } = listData("questions");

function reply(arm, text, score, better) {
  const mark = score === 1 ? "✓" : score === 0 ? "✗" : score.toFixed(2);
  return element("div", better ? "better" : "worse", element("small", "", arm), element("b", "", mark), " ", text || "(nothing)");
}

rowList("questions", {
  rows: views.flatMap((view) => view.rows.map(([number, a, scoreA, b, scoreB]) => ({ view, asked: questions[number], a, scoreA, b, scoreB }))),
  filters: [{ name: "view", title: "Which scoring", choices: views.map((view) => [view.title, (row) => row.view === view]) }],
  text: ({ asked, a, b }) => [...asked, a, b].join(" "),
  draw({ view, asked: [question, accepted, tags], a, scoreA, b, scoreB }) {
    const asked = element("div", "asked", question, element("small", "", [accepted, tags].filter(Boolean).join(" · ")));
    return element("li", "replies", asked, reply(view.arms[0], a, scoreA, scoreA > scoreB), reply(view.arms[1], b, scoreB, scoreB > scoreA));
  },
  count(found, left) {
    if (!left.length) return "The arms differ on no question.";
    if (!found.length) return `None of these ${left.length} questions matches. Those on which the arms agree are not listed here, but are in the data below.`;
    const [armA, armB] = left[0].view.arms;
    const first = found.filter((row) => row.scoreA > row.scoreB).length;
    return `${found.length} of ${left.length} questions. ${armA} does better on ${first}, and ${armB} on ${found.length - first}.`;
  },
});
