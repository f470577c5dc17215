// These are conveniences; every page works without scripts.
const parsed = async (url, options) =>
  new DOMParser().parseFromString(await (await fetch(url, options)).text(), "text/html");

document.addEventListener("change", async ({ target }) => {
  if (target.matches("[data-all]")) {
    for (const box of target.form.querySelectorAll("[name=id]")) box.checked = target.checked;
  } else if (target.matches("[data-refresh]")) {
    // The server says which choices fit now. What was typed meanwhile, and the focus, stay.
    const form = target.form, body = new URLSearchParams(new FormData(form)), request = (document.newestRequest = {});
    form.setAttribute("aria-busy", "true");
    const fresh = (await parsed(form.getAttribute("action"), { method: "POST", body })).getElementById(form.id);
    if (!fresh || request !== document.newestRequest) return;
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
  slot.textContent = "Looking through the rows…";
  parsed(slot.dataset.load).then((page) => slot.replaceWith(page.getElementById(slot.id) ?? "It could not be found."));
}
