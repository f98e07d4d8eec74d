// Copy buttons, and links that lead out of Airflow's frame.
{
  const CONFIRMATION_MS = 1500;

  // `navigator.clipboard` is missing on an Airflow that is reached over plain HTTP. This works everywhere.
  const copy = (text, control, confirmation) => {
    const fill = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", fill, { once: true });
    control.dataset.said = document.execCommand("copy") ? confirmation : "Not copied";
    document.removeEventListener("copy", fill);
    setTimeout(() => delete control.dataset.said, CONFIRMATION_MS);
  };

  document.addEventListener("click", (event) => {
    const button = event.target.closest("[data-copy]");
    if (button) copy(button.previousElementSibling.textContent, button, "Copied");

    // Airflow lets its frames open no window, and GitHub and GitLab refuse to be shown in a frame.
    const link = event.target.closest("[data-outside]");
    if (link && window.frameElement) {
      event.preventDefault();
      copy(link.href, link, "Link copied");
    }
  });
}
