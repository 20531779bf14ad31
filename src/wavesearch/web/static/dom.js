// DOM helpers: elements, text, the notice bar, and buttons that say why they are disabled.

export const getElement = (id) => document.getElementById(id);

export const createElement = (tag, properties) =>
  Object.assign(document.createElement(tag), properties);

export const createListItems = (lines) =>
  lines.map((textContent) => createElement("li", { textContent }));

/** Writes only a change, so that a screen reader does not repeat the text on every frame. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function showNotice(text, isError = false) {
  const className = isError ? "error" : "";
  Object.assign(getElement("notice"), { textContent: text, hidden: !text, className });
}

/** Returns a handler that runs the async `action`, and shows its error. */
export const withErrorNotice = (action) => () => action().catch((error) => showNotice(error.message, true));

/** An empty `reason` enables the button. Unlike `disabled`, aria-disabled still gets clicks. */
export function setDisabledReason(button, reason) {
  button.dataset.enabledTitle ??= button.title;
  button.title = reason || button.dataset.enabledTitle;
  button.setAttribute("aria-disabled", Boolean(reason));
}

/** A touch screen has no tooltips, so a click on a disabled button shows its reason. */
export function setClickHandler(button, handler) {
  button.onclick = () =>
    button.getAttribute("aria-disabled") === "true" ? showNotice(button.title) : handler();
}
