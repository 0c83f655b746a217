// Conveniences only: every page works without them. This runs before the page is drawn, so that
// the chosen theme never flashes.
"use strict";

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";
root.classList.add("scripted");

function enable(selector, event, act) {
  for (const element of document.querySelectorAll(selector)) {
    element.hidden = false;
    element.addEventListener(event, () => act(element));
  }
}

function switchTheme() {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)").matches;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : prefersDark;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
}

async function fillFrom(control) {
  const field = document.getElementById(control.dataset.fills);
  field.value = control.files ? await (control.files[0]?.text() ?? field.value) : control.value;
  field.dispatchEvent(new Event("input", { bubbles: true }));
}

// The server decides, so that the panel can never disagree with a gate.
function decideOnEachChange(form) {
  const outcome = document.querySelector(".outcome");
  let asked = 0;
  outcome.setAttribute("aria-live", "polite");
  form.querySelector(":scope > button").hidden = true;
  form.addEventListener("input", async ({ target }) => {
    if (target.dataset.fills) return;
    const slider = form.querySelector(`[type=range][data-fills="${target.id}"]`);
    if (slider) slider.value = target.value;
    const turn = ++asked;
    const address = `${location.pathname}?${new URLSearchParams(new FormData(form))}`;
    const text = await fetch(address).then((answer) => answer.text(), () => "");
    if (turn !== asked) return;
    const page = new DOMParser().parseFromString(text, "text/html");
    const fresh = page.querySelector(".outcome");
    outcome.replaceChildren(...(fresh?.children ?? ["No decision came back. Load the page again."]));
    if (!fresh) return;
    history.replaceState(null, "", address);
    for (const part of [".as-of", "footer .links a"]) {
      const others = page.querySelectorAll(part);
      document.querySelectorAll(part).forEach((old, at) => others[at] && old.replaceWith(others[at]));
    }
  });
}

function keepTabLog(section) {
  const list = section.querySelector("ol");
  let head = Promise.resolve("0".repeat(64));
  section.hidden = false;
  section.querySelector("button").addEventListener("click", () => {
    const decision = document.querySelector("[data-decision]")?.dataset.decision;
    if (!decision) return;
    head = head.then(async (previous) => {
      const body = `{"decision":${decision},"position":${list.children.length},"prev_hash":"${previous}"}`;
      const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(body));
      const hash = Array.from(new Uint8Array(digest), (b) => b.toString(16).padStart(2, "0")).join("");
      const line = document.createElement("li");
      line.textContent = `${JSON.parse(decision).action}: ${hash.slice(0, 16)}, after ${previous.slice(0, 16)}`;
      line.dataset.line = `${body.slice(0, -1)},"entry_hash":"${hash}"}`;
      list.append(line);
      return hash;
    });
  });
}

document.addEventListener("DOMContentLoaded", () => {
  enable("[data-theme-switch]", "click", switchTheme);
  enable("[data-print]", "click", () => print());
  enable("[data-back]", "click", () => history.back());
  enable("[data-fills]", "input", fillFrom);
  enable("nav .menu", "click", (button) => {
    button.setAttribute("aria-expanded", button.getAttribute("aria-expanded") !== "true");
  });
  document.querySelectorAll("form.live").forEach(decideOnEachChange);
  document.querySelectorAll("[data-tab-log]").forEach(keepTabLog);
});
