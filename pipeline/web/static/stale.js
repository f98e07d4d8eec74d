// A report is opened long after it was written, and must not go on saying that all is fine.
{
  const headline = document.querySelector("[data-stale-at]");
  if (headline && new Date(headline.dataset.staleAt) < new Date()) {
    const title = headline.querySelector("h1");
    if (headline.dataset.tone === "good") {
      title.textContent = "These results are stale";
      headline.dataset.tone = "warn";
    } else {
      title.textContent = `Stale: ${title.textContent}`;
    }
    document.title = title.textContent;
  }
}
