// What the reader has opened and hidden, which outlasts a watched page's reloads. And the buttons that copy commands.
"use strict";

const QUIET_MILLISECONDS = 3000;
const state = history.state ?? { open: {}, choices: {} };

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children); // A string becomes text, and never markup.
  return made;
}

function svgElement(tag, attributes = {}, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function addCopyButtons(setting) {
  for (const command of setting.querySelectorAll(".runs pre:not(button + pre)")) {
    const button = element("button", { type: "button" }, "Copy");
    button.onclick = async () => {
      try {
        await navigator.clipboard.writeText(command.textContent);
        button.textContent = "Copied";
      } catch {
        getSelection().selectAllChildren(command); // The browser refused, so the reader copies by hand.
      }
    };
    command.before(button);
  }
}

function reloadWhenQuiet(seconds) {
  let lastInput = 0;
  for (const type of ["pointermove", "pointerdown", "keydown", "wheel", "touchmove"]) {
    addEventListener(type, () => (lastInput = Date.now()), { passive: true });
  }
  setInterval(() => {
    const isReading = Date.now() - lastInput < QUIET_MILLISECONDS || !getSelection().isCollapsed;
    if (isReading || document.hidden) return;
    history.replaceState({ ...state, scroll: scrollY }, "");
    location.reload();
  }, 1000 * seconds);
}

for (const fold of document.querySelectorAll("details[id]")) {
  fold.open = state.open[fold.id] ?? fold.open;
  fold.addEventListener("toggle", () => {
    state.open[fold.id] = fold.open;
    history.replaceState(state, "");
    if (fold.matches(".setting")) addCopyButtons(fold);
  });
}
if (document.documentElement.dataset.reload) reloadWhenQuiet(document.documentElement.dataset.reload);
