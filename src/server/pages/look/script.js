// Niceties. Every page works without them.
"use strict";

const clock = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const day = { day: "numeric", month: "short" };
const formats = {
  minute: { year: "numeric", ...day, ...clock },
  second: { year: "numeric", ...day, ...clock, second: "2-digit" },
  hour: { weekday: "short", ...clock },
};

// The server writes times in UTC, since it does not know the reader's zone.
for (const [name, options] of Object.entries(formats)) {
  const format = new Intl.DateTimeFormat("en-GB", options);
  for (const element of document.querySelectorAll(`[data-local="${name}"]`)) {
    const time = new Date(element.getAttribute("datetime") ?? element.dataset.time);
    if (element instanceof HTMLElement) element.title = element.textContent;
    element.textContent = format.format(time);
  }
}

if (document.querySelector("[data-local]")) {
  const zone = new Intl.DateTimeFormat().resolvedOptions().timeZone.replaceAll("_", " ");
  const note = Object.assign(document.createElement("p"), { className: "aside", textContent: `Times are in ${zone}.` });
  document.querySelector("main").append(note);
}

for (const button of document.querySelectorAll("[data-copies]")) {
  const source = document.getElementById(button.dataset.copies);
  button.hidden = false;
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(source.textContent);
      button.textContent = "Copied";
    } catch {
      // Browsers give the clipboard only to pages on HTTPS or on the same machine.
      getSelection().selectAllChildren(source);
      button.textContent = "Selected: copy it now";
    }
  });
}

// A search goes into the address, and so into the browser's history and proxies' logs.
for (const input of document.querySelectorAll(".find input, .filter input")) {
  input.addEventListener("input", () => {
    const isSecret = input.value.trim().startsWith("tgsk_");
    input.setCustomValidity(isSecret ? "That is a key's secret. Search for a name." : "");
  });
}

// "Saved" must not come back when the page is loaded again, or its address is shared.
const address = new URL(location);
if (address.searchParams.has("done")) {
  address.searchParams.delete("done");
  history.replaceState(null, "", address);
}
