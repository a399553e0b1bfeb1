// Copies a prompt, and opens the case that an address points at.
{
  addEventListener("click", async ({ target }) => {
    const button = target.closest("[data-copy]");
    if (!button) return;
    const label = (button.label ??= button.textContent);
    // The text is JSON, since the page spells out control characters and changes line ends.
    const copied = navigator.clipboard.writeText(JSON.parse(button.dataset.copy));
    button.textContent = await copied.then(() => "Copied", () => "The browser refused");
    setTimeout(() => (button.textContent = label), 2000);
  });

  const openCase = () => {
    const found = document.getElementById(location.hash.slice(1));
    if (found?.matches("details.case")) found.open = true;
  };
  addEventListener("DOMContentLoaded", openCase);
  addEventListener("hashchange", openCase);
}
