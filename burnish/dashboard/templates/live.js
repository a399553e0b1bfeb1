// Keeps a dashboard page up to date in place, so that what is open, chosen or scrolled stays so.
const READERS_OWN = new Set(["open", "checked"]);

function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (READERS_OWN.has(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  updateChildren(old, [...fresh.childNodes]);
}

function updateChildren(parent, wanted) {
  const key = (node) => `${node.nodeName}#${node.id ?? ""}`;
  const spare = Map.groupBy(parent.childNodes, key);
  const kept = wanted.map((fresh) => {
    const old = spare.get(key(fresh))?.shift();
    if (old) update(old, fresh);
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

async function follow(tag = "") {
  const started = performance.now();
  try {
    if (!document.hidden) {
      const response = await fetch(location.pathname, { headers: { "If-None-Match": tag } });
      const text = await response.text();
      if (response.status !== 304) {
        const fresh = new DOMParser().parseFromString(text, "text/html");
        keepingTabs(() => update(document.body, fresh.body));
        document.title = fresh.title;
        tag = response.headers.get("ETag") ?? "";
      }
      document.documentElement.classList.remove("offline");
    }
  } catch {
    document.documentElement.classList.add("offline");
  }
  // A page that is slow to draw is asked for less often, to leave the processor to the run.
  setTimeout(follow, Math.max(1500, 4 * (performance.now() - started)), tag);
}

setTimeout(follow, 1500);
