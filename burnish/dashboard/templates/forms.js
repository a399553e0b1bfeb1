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
