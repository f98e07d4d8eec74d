// Search and menus. What is chosen lives in the URL, so Back, reloading and links all keep it.
// A served page holds only its worst rows, so it asks the server. A report holds them all, and hides the others.
{
  const form = document.querySelector("form.filter");
  const TYPING_PAUSE_MS = 150;
  let timer;
  let request;

  const chosen = () => new URLSearchParams([...new FormData(form)].filter(([, value]) => value));

  // The same two rules as `Filter.keeps` in filtering.py.
  const keeps = ({ facets, text }, query) =>
    [...query].every(([name, value]) =>
      name === "search"
        ? value.toLowerCase().split(/\s+/).every((word) => text.includes(word))
        : facets[name].includes(value),
    );

  const hideOtherRows = () => {
    const query = chosen();
    for (const row of document.querySelectorAll("[data-row]")) {
      row.hidden = !keeps(JSON.parse(row.dataset.row), query);
    }
    for (const group of document.querySelectorAll("[data-group]")) {
      group.hidden = !group.querySelector("[data-row]:not([hidden])");
    }
    document.querySelector("#no-match").hidden = Boolean(document.querySelector("tr[data-row]:not([hidden])"));
  };

  const fetchRows = async () => {
    request?.abort();
    request = new AbortController();
    try {
      const reply = await fetch(location.href, { signal: request.signal });
      const page = new DOMParser().parseFromString(await reply.text(), "text/html");
      document.querySelector("#filtered").replaceChildren(...page.querySelector("#filtered").childNodes);
    } catch (error) {
      if (error.name !== "AbortError") location.reload(); // which shows why: the login has ended, or the store is away
    }
  };

  // A link may narrow the page to one case, which has no menu.
  const showNarrowing = () => {
    form.every_case.hidden = !form.case.value;
    form.every_case.textContent = `Only ${form.case.value} ✕`;
    for (const link of document.querySelectorAll(".neighbours a[rel]")) link.search = chosen();
  };

  const applyChange = () => {
    history.replaceState(null, "", `?${chosen()}`);
    showNarrowing();
    if ("served" in form.dataset) {
      clearTimeout(timer);
      timer = setTimeout(fetchRows, TYPING_PAUSE_MS);
    } else {
      hideOtherRows();
    }
  };

  if (form) {
    if (!("served" in form.dataset)) {
      for (const [name, value] of new URLSearchParams(location.search)) {
        const field = form.elements.namedItem(name);
        if (field) field.value = value;
      }
      hideOtherRows();
    }
    showNarrowing();
    form.addEventListener("input", applyChange);
    form.addEventListener("submit", (event) => event.preventDefault());
    form.every_case.addEventListener("click", () => {
      form.case.value = "";
      applyChange();
    });
  }
}
