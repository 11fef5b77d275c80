// Comforts only: every screen works without this.

for (const button of document.querySelectorAll("[data-copy]")) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    const field = document.getElementById(button.dataset.copy);
    field.select();
    await navigator.clipboard.writeText(field.value);
    button.textContent = "Copied";
  });
}

for (const button of document.querySelectorAll("[data-back]")) {
  button.hidden = history.length < 2;
  button.addEventListener("click", () => history.back());
}

// The second click of a double click can land on the next screen. The style sheet keeps buttons from taking any click
// at first. This also covers links, and systems on which a double click may be slower than that.
document.addEventListener(
  "click",
  (event) => {
    if (event.detail > 1 && event.target.closest("a, button")) {
      event.preventDefault();
      event.stopPropagation();
    }
  },
  { capture: true },
);

// An order that waits for a ping takes seconds, and must not be sent twice meanwhile.
for (const form of document.querySelectorAll("form[method=post]")) {
  form.addEventListener("submit", (event) => {
    if (form.querySelector("[aria-busy]")) {
      event.preventDefault();
    } else {
      event.submitter?.setAttribute("aria-busy", "true");
    }
  });
}

window.addEventListener("pageshow", () => {
  for (const button of document.querySelectorAll("[aria-busy]")) {
    button.removeAttribute("aria-busy");
  }
});

// Empty filters stay out of the link.
for (const form of document.querySelectorAll("form.filters")) {
  form.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) {
      if (value === "") {
        formData.delete(name);
      }
    }
  });
}

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("[aria-keyshortcuts='/']");
  if (event.key === "/" && search && !event.target.matches("input, select, textarea")) {
    event.preventDefault();
    search.select();
  }
});
