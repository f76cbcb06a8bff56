"use strict";

const collator = new Intl.Collator(undefined, { numeric: true });

function sort(table, heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  // A row with a note under it has a body of its own, and the two move together.
  const rows = [...(table.classList.contains("noted") ? table.tBodies : table.tBodies[0].rows)];
  const cell = (row) => row.querySelectorAll("td")[heading.cellIndex];
  rows.sort((first, second) => {
    const [a, b] = [cell(first), cell(second)];
    const [x, y] = [a.dataset.order, b.dataset.order];
    if (x && y) return sign * (x - y);
    if (x || y) return x ? -1 : 1; // what is undefined stays last
    return sign * collator.compare(a.textContent, b.textContent);
  });
  for (const row of rows) row.parentNode.append(row);
}

for (const heading of document.querySelectorAll("thead th")) {
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  button.addEventListener("click", () => sort(heading.closest("table"), heading));
  heading.append(button);
}

for (const slider of document.querySelectorAll(".slider")) {
  const steps = JSON.parse(slider.dataset.steps);
  const input = slider.querySelector("input");
  const show = () => {
    const values = steps[input.value].split(" ");
    slider.querySelectorAll("output").forEach((output, at) => (output.textContent = values[at]));
    input.setAttribute("aria-valuetext", values[0]);
  };
  input.addEventListener("input", show);
  input.hidden = false;
  show();
}
