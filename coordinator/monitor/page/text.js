// Formatting of numbers, and the helpers through which the page changes the DOM.

const byId = (id) => document.getElementById(id);

// Leaves equal text alone, so that a selection survives and a screen reader hears only what is new.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function append(parent, tag, className, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

// Appends a copy of a template. Returns its root, and its elements keyed by their data-part.
function appendTemplate(parent, templateId) {
  const root = parent.appendChild(byId(templateId).content.firstElementChild.cloneNode(true));
  return { root, ...Object.fromEntries([...root.querySelectorAll("[data-part]")].map((e) => [e.dataset.part, e])) };
}

const clampShare = (share) => Math.min(Math.max(share || 0, 0), 1);
const setShare = (element, share) => element.style.setProperty("--share", clampShare(share));

const whole = (number) => Math.round(number).toLocaleString("en");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => `${Math.round(100 * share)}%`;
const speed = (rate) => (rate < 99.95 ? rate.toFixed(1) : whole(rate));
const joined = (...parts) => parts.filter(Boolean).join(" · ");
const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const sizeOf = ([first, last]) => last - first + 1;
const span = ([first, last]) => (first === last ? `${first}` : `${first}–${last}`);
const spanned = (noun, range) => `${noun}${sizeOf(range) === 1 ? "" : "s"} ${span(range)}`;

function bytes(count) {
  const power = Math.min(Math.floor(Math.log10(Math.max(count, 1)) / 3), 4);
  const value = count / 1000 ** power;
  return `${value.toFixed(power > 0 && value < 100 ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

