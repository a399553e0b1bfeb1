// Keeps a page that was sent through `live` up to date in place, so that what is open, typed,
// chosen or scrolled stays so.
{
  const READERS_OWN = new Set(["open", "checked"]);
  const FIELDS = "input:not([type=hidden], .tabs > *), select, textarea";
  const edited = new WeakSet();
  addEventListener("input", ({ target }) => target.matches(FIELDS) && edited.add(target));

  const inUse = (field) => field === document.activeElement || edited.has(field);

  // The old element for each fresh one that is, or holds, a field in use.
  function pinned(body) {
    const key = (field) => {
      const choice = field.matches("[type=radio], [type=checkbox]") && field.value;
      return [field.closest("[id]")?.id, field.form?.getAttribute("action"), field.name, choice].join();
    };
    const twins = Map.groupBy(body.querySelectorAll(FIELDS), key);
    const pins = new Map();
    for (let old of document.querySelectorAll(FIELDS)) {
      let fresh = twins.get(key(old))?.shift();
      if (!inUse(old)) continue;
      for (; fresh && fresh.nodeName === old?.nodeName; fresh = fresh.parentElement) {
        pins.set(fresh, old);
        old = old.parentElement;
      }
    }
    return pins;
  }

  function update(old, fresh, pins) {
    if (old.isEqualNode(fresh)) return;
    if (old.nodeType !== Node.ELEMENT_NODE) {
      old.nodeValue = fresh.nodeValue;
      return;
    }
    if (pins.has(fresh) && old.matches(FIELDS)) return;
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (READERS_OWN.has(name) || value === old.getAttribute(name)) continue;
      if (value === null) old.removeAttribute(name);
      else old.setAttribute(name, value);
    }
    updateChildren(old, [...fresh.childNodes], pins);
  }

  function updateChildren(parent, wanted, pins) {
    // A form's fields hide its properties of the same name, such as `id`.
    const key = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;
    const held = new Set(wanted.map((fresh) => pins.get(fresh)));
    const isSpare = (node) => !held.has(node);
    const spare = Map.groupBy([...parent.childNodes].filter(isSpare), key);
    const kept = wanted.map((fresh) => {
      const pin = pins.get(fresh);
      const old = pin?.parentNode === parent ? pin : spare.get(key(fresh))?.shift();
      if (old && !pin && edited.has(old)) {
        old.remove(); // What was typed for one field must not turn up in another.
        return fresh;
      }
      if (old) update(old, fresh, pins);
      return old ?? fresh;
    });
    for (const node of [...spare.values()].flat()) node.remove();
    // Moving an element resets its scroll and focus, so where the order differs move the text.
    let next = parent.firstChild;
    for (const node of kept) {
      const stays = node.nodeType === Node.ELEMENT_NODE && node.parentNode === parent;
      while (stays && next.nodeType !== Node.ELEMENT_NODE) next = next.nextSibling;
      if (node === next) next = next.nextSibling;
      else parent.insertBefore(node, next);
    }
  }

  // A new tab may arrive chosen, and a chosen one may go.
  function keepingTabs(change) {
    const chosen = document.querySelectorAll("input:checked");
    change();
    for (const input of chosen) input.checked = true;
    for (const first of document.querySelectorAll(".tabs:not(:has(> :checked)) > :first-child")) {
      first.checked = true;
    }
  }

  async function follow(tag) {
    const started = performance.now();
    try {
      if (!document.hidden) {
        const response = await fetch(location.href, { headers: { "If-None-Match": tag } });
        const text = await response.text();
        if (response.redirected) return location.replace(response.url);
        if (response.status !== 304) {
          const fresh = new DOMParser().parseFromString(text, "text/html");
          keepingTabs(() => update(document.body, fresh.body, pinned(fresh.body)));
          document.title = fresh.title;
          tag = response.headers.get("ETag") ?? "";
          if (response.ok && !tag) return;
        }
        document.documentElement.classList.remove("offline");
      }
    } catch {
      document.documentElement.classList.add("offline");
    }
    // A page that is slow to draw is asked for less often, to leave the processor to the run.
    setTimeout(follow, Math.max(1500, 4 * (performance.now() - started)), tag);
  }

  const tag = document.documentElement.dataset.live;
  if (tag) setTimeout(follow, 1500, tag);
}
