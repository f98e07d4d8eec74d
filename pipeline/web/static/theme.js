// Chooses light or dark: as Airflow has it when the page is in its frame, and otherwise as the system has it.
// It runs before the page is painted, so that the other theme never flashes.
{
  const system = matchMedia("(prefers-color-scheme: dark)");
  const airflow = window.frameElement?.ownerDocument.documentElement;

  const applyTheme = () => {
    const isDark = airflow ? airflow.classList.contains("dark") : system.matches;
    const theme = isDark ? "dark" : "light";
    if (document.documentElement.dataset.theme !== theme) {
      document.documentElement.dataset.theme = theme;
      document.dispatchEvent(new Event("themechange"));
    }
  };

  applyTheme();
  system.addEventListener("change", applyTheme);
  if (airflow) new MutationObserver(applyTheme).observe(airflow, { attributeFilter: ["class"] });
}
