// A form is sent once, however often it is clicked, and its button says that it is at work.
{
  const undo = [];
  addEventListener("submit", (event) => {
    const { target: form, submitter: button } = event;
    if (event.defaultPrevented || form.getAttribute("method") !== "post") return;
    if (form.ariaBusy) return event.preventDefault();
    const label = button?.textContent;
    form.ariaBusy = "true";
    if (button?.dataset.busy) button.textContent = button.dataset.busy;
    undo.push(() => {
      form.ariaBusy = null;
      if (button?.dataset.busy) button.textContent = label;
    });
  });
  addEventListener("pageshow", () => undo.splice(0).forEach((each) => each()));
}

// A file that is too large is refused before it is sent.
addEventListener("change", ({ target }) => {
  if (!target.dataset?.most) return;
  const tooLarge = target.files[0]?.size > Number(target.dataset.most);
  target.setCustomValidity(tooLarge ? target.dataset.tooLarge : "");
  if (tooLarge) target.reportValidity();
});

// A long form opens at its first error.
addEventListener("DOMContentLoaded", () => {
  const wrong = document.querySelector("[aria-invalid]");
  wrong?.focus({ preventScroll: true });
  wrong?.scrollIntoView({ block: "center" });
});
