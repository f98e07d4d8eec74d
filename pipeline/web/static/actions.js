// Sends the forms that change something to the routes in actions.py. A refusal is shown beside what was typed.
for (const form of document.querySelectorAll("form[data-action]")) {
  const button = form.querySelector("button");
  const output = form.querySelector("output");

  const refused = (why) => {
    output.dataset.tone = "bad";
    output.value = why;
    button.disabled = false;
  };

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    button.disabled = true; // a second click would start a second run
    output.dataset.tone = "quiet";
    output.value = "Working…";
    try {
      const reply = await fetch(`actions/${form.dataset.action}`, {
        method: "POST",
        headers: { "Content-Type": "application/json", "X-Nightbench-Action": "yes" },
        body: JSON.stringify({ ...JSON.parse(form.dataset.values), ...Object.fromEntries(new FormData(form)) }),
      });
      const answer = await reply.json();
      if (!reply.ok) {
        refused(Array.isArray(answer.detail) ? answer.detail[0].msg : answer.detail);
      } else if (answer.message) {
        output.dataset.tone = "good";
        output.value = answer.message;
      } else {
        location.reload();
      }
    } catch {
      refused("Airflow gave no answer. Load the page again to see whether it was done.");
    }
  });
}
