// A report is opened long after it was written, and must not go on saying that all is fine.
const headline = document.querySelector("[data-stale-at]");
if (headline && new Date(headline.dataset.staleAt) < new Date()) {
  const title = headline.querySelector("h1");
  const fine = headline.dataset.tone === "good";
  title.textContent = fine ? "These results are stale" : `Stale: ${title.textContent}`;
  document.title = title.textContent;
  if (fine) headline.dataset.tone = "warn";
}

const form = document.querySelector("form.filter");
if (form) {
  const served = "served" in form.dataset; // then the server searches the cases that are not on this page
  form.addEventListener("submit", (event) => served || event.preventDefault());
  form.addEventListener("input", ({ target }) => {
    if (served && target === form.state) return form.submit();
    const rows = [...document.querySelectorAll(".cases tbody tr")];
    for (const row of rows) {
      const named = row.dataset.name.toLowerCase().includes(form.search.value.toLowerCase());
      row.hidden = !named || !["", row.dataset.state].includes(form.state.value);
    }
    document.querySelector(".cases + .empty").hidden = rows.some((row) => !row.hidden);
  });
}
