// Labelling from the keyboard. A row takes no label until there has been time to see it.
{
  const TIME_TO_SEE = 400;
  const form = () => document.getElementById("labelling");
  addEventListener("pageshow", () => {
    form()?.removeAttribute("data-seen");
    setTimeout(() => form()?.setAttribute("data-seen", ""), TIME_TO_SEE);
  });
  addEventListener("submit", (event) => {
    if (event.target === form() && !form().hasAttribute("data-seen")) event.preventDefault();
  }, { capture: true });
  addEventListener("keydown", (event) => {
    if (!form() || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
    const controls = [...form().querySelectorAll("[aria-keyshortcuts]")];
    controls.find((each) => each.ariaKeyShortcuts === event.key.toLowerCase())?.click();
  });
}
