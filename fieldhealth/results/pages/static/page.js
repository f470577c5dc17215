// These are conveniences; every page works without scripts.
// This gives the element of that id on another page, or null if the request fails.
const fetched = async (id, url, options) => {
  try {
    return new DOMParser().parseFromString(await (await fetch(url, options)).text(), "text/html").getElementById(id);
  } catch {
    return null;
  }
};

document.addEventListener("change", async ({ target }) => {
  if (target.matches("[data-all]")) {
    for (const box of target.form.querySelectorAll("[name=id]")) box.checked = target.checked;
  } else if (target.matches("[data-refresh]")) {
    // The server says which choices fit now. What was typed meanwhile, and the focus, stay.
    const form = target.form, body = new URLSearchParams(new FormData(form)), request = (document.newestRequest = {});
    form.setAttribute("aria-busy", "true");
    const fresh = await fetched(form.id, form.getAttribute("action"), { method: "POST", body });
    if (request !== document.newestRequest) return;
    if (!fresh) return form.removeAttribute("aria-busy");
    for (const typed of form.querySelectorAll("input[type=text], textarea")) {
      fresh.querySelector(`input[type=text][name="${typed.name}"], textarea[name="${typed.name}"]`)?.replaceWith(
        Object.assign(typed.cloneNode(true), { value: typed.value }));
    }
    const focused = document.activeElement.id;
    form.replaceWith(fresh);
    document.getElementById(focused)?.focus();
  }
});

for (const slot of document.querySelectorAll("[data-load]")) {
  const link = slot.querySelector("a");
  slot.textContent = slot.dataset.waiting;
  fetched(slot.id, slot.dataset.load).then((found) => {
    if (found) slot.replaceWith(found);
    else slot.replaceChildren("The request failed. ", Object.assign(link, { textContent: "Try again" }));
  });
}
