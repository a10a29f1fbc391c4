"use strict";
// Names are only ever read from and written to text nodes, so none can become markup.
const page = document.documentElement.dataset;
const box = document.getElementById("search");
const [left, fullWidth, charWidth] = [page.left, page.width, page.charWidth].map(Number);

function fitted(name, width) {
  const room = Math.floor((width - 5) / charWidth);
  if (name.length <= room) return name;
  return room < 3 ? "" : name.slice(0, room - 1) + "…";
}

class Panel {
  constructor(element) {
    this.status = element.querySelector(".status");
    this.hint = this.resting = this.status.textContent;
    // Each frame comes before its callees, and they run from left to right.
    this.frames = [...element.querySelectorAll(".frame")].map((group) => this.adopt(group));
    element.addEventListener("mouseout", () => this.say(this.resting));
  }

  adopt(group) {
    const [title, rect, label] = group.children;
    const [name, figures] = title.textContent.split("\n");
    const [depth, offset, weight] = group.dataset.at.split(" ").map(Number);
    const y = group.transform.baseVal.getItem(0).matrix.f;
    const frame = { group, rect, label, name, depth, offset, weight, y };
    group.addEventListener("click", () => this.zoom(frame));
    group.addEventListener("mouseover", () => this.say(`${figures}: ${name}`));
    return frame;
  }

  say(text) {
    this.status.textContent = fitted(text, fullWidth);
  }

  zoom(target) {
    const holds = (outer, inner) =>
      outer.depth <= inner.depth &&
      outer.offset <= inner.offset &&
      inner.offset + inner.weight <= outer.offset + outer.weight;
    const scale = fullWidth / target.weight;
    for (const frame of this.frames) {
      const inside = holds(target, frame);
      const caller = !inside && holds(frame, target);
      frame.group.classList.toggle("caller", caller);
      frame.group.classList.toggle("outside", !inside && !caller);
      if (!inside && !caller) continue;
      const x = left + (inside ? (frame.offset - target.offset) * scale : 0);
      const width = inside ? frame.weight * scale : fullWidth;
      frame.group.setAttribute("transform", `translate(${x} ${frame.y})`);
      frame.rect.setAttribute("width", width);
      frame.label.textContent = fitted(frame.name, width);
    }
  }

  search(text) {
    let weight = 0;
    let countedUntil = 0;
    for (const frame of this.frames) {
      const found = text !== "" && frame.name.toLowerCase().includes(text.toLowerCase());
      frame.group.classList.toggle("found", found);
      // A match inside another is counted once.
      if (found && frame.offset >= countedUntil) {
        weight += frame.weight;
        countedUntil = frame.offset + frame.weight;
      }
    }
    const percent = ((100 * weight) / this.frames[0].weight).toFixed(2);
    this.resting = text === "" ? this.hint : `${percent}% of this graph matches "${text}".`;
    this.say(this.resting);
  }
}

const panels = [...document.querySelectorAll(".panel")].map((element) => new Panel(element));
const search = () => panels.forEach((panel) => panel.search(box.value));
box.addEventListener("input", search);
window.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== box) {
    event.preventDefault();
    box.focus();
  } else if (event.key === "Escape") {
    box.value = "";
    search();
    panels.forEach((panel) => panel.zoom(panel.frames[0]));
  }
});
