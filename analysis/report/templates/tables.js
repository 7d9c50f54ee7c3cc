"use strict";
// Marks each table that is wider than the screen, for page.css to show its rows as blocks on a phone.
{
  const fit = (box) => {
    box.classList.remove("stacked");
    box.classList.toggle("stacked", box.scrollWidth > box.clientWidth);
  };
  const fitAll = () => document.querySelectorAll(".scroll").forEach(fit);
  addEventListener("resize", fitAll);
  addEventListener("toggle", fitAll, true);
  fitAll();
}
