// Drawing the page. Users' text reaches it through textContent alone.
const ENTRY_HEIGHT = 58;
const BRIGHTNESSES = [1, 2, 4, 8];
const STATE_WORDS = { confirmed: "✓ Confirmed", corrected: "✎ Corrected", unknown: "∅ None of mine", unsure: "? Can't tell" };

let brightness = 0;
let shownPosition = null;
let hasPicture = false; // nothing can be answered while the photo is not on the screen

const plural = (count, word, many = `${word}s`) => `${count.toLocaleString("en")} ${count === 1 ? word : many}`;
const classOf = (row) => stateOf(row) || (row.instance ? "" : "rejected");

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function shape(tag, attributes, text = "") {
  const made = document.createElementNS($("boxes").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

function thumbnail(source) {
  return Object.assign(element("img"), { alt: "" }, source && { src: source });
}

function notify(text) {
  $("notice").textContent = text;
  $("notice").hidden = !text;
}

function card(id, picture, isChosen) {
  const button = element("button", "", "card answers");
  const caption = knownById.get(id)?.caption ?? "A new instance";
  button.append(thumbnail(data.pictures[picture]), element("b", id), element("small", caption));
  button.title = caption;
  button.setAttribute("aria-pressed", isChosen);
  button.onclick = () => {
    $("picker").close();
    if (canAnswer()) answer(id);
  };
  return button;
}

const canAnswer = () => hasPicture && Boolean(selectedRow());

function verdict(photo, row) {
  if (photo.unreadable) return "Unreadable photo";
  if (!row) return "Every box has an answer. Was anything missed?";
  const state = stateOf(row);
  if (state) return row.instance ? `${STATE_WORDS[state]}: ${row.instance}` : STATE_WORDS[state];
  if (row.instance) return `Is this ${row.instance}?`;
  if (row.guess) return "No match is good enough. Is it none of yours?";
  return row.box ? "What is in this box?" : "Nothing was found. Is none of your objects here?";
}

function drawCandidates(row) {
  const candidates = row?.candidates ?? [];
  const cards = candidates.map(([instance, score, picture], place) => {
    const button = card(instances[instance].id, picture, instances[instance].id === row.instance);
    button.append(element("kbd", place + 1), element("small", `score ${score.toFixed(3)}`, "score"));
    return button;
  });
  if (row?.instance && !candidates.some(([instance]) => instances[instance].id === row.instance)) {
    cards.unshift(card(row.instance, knownById.get(row.instance)?.picture, true));
  }
  $("candidates").replaceChildren(...cards);
  $("candidates").scrollTo(0, 0);
}

/** The photo's own pixels for each pixel of the screen. */
const photoScale = () => 1 / $("boxes").getScreenCTM().a;
const corners = ([left, top, right, bottom]) => [[left, top], [right, top], [right, bottom], [left, bottom]];

function rectangle([left, top, right, bottom], className) {
  return shape("rect", { x: left, y: top, width: right - left, height: bottom - top, class: className });
}

function drawBoxes(photo) {
  const rows = rowsOf(photo).filter((row) => row.box && hasPicture);
  $("boxes").setAttribute("viewBox", `0 0 ${photo.size.join(" ")}`);
  const unit = photoScale();
  const groups = rows.map((row, index) => {
    const [left, top, , bottom] = row.box;
    const isSelected = row.id === selected;
    const group = shape("g", { class: `${classOf(row)} ${isSelected ? "selected" : ""}` });
    const place = { x: left, y: top > 20 * unit ? top - 6 * unit : bottom + 15 * unit, "font-size": 13 * unit };
    group.append(rectangle(row.box, "outline"), rectangle(row.box, "box"), shape("text", place, index + 1));
    if (isSelected) group.append(...corners(row.box).map(([cx, cy]) => shape("circle", { cx, cy, r: 3 * unit })));
    return group;
  });
  $("boxes").replaceChildren(...groups);
  $("chips").replaceChildren(
    ...rows.map((row, index) => {
      const chip = element("button", `${index + 1} ${row.instance || "–"}`, classOf(row));
      chip.setAttribute("aria-pressed", row.id === selected);
      chip.onclick = () => select(row.id);
      return chip;
    }),
  );
  $("chips").querySelector('[aria-pressed="true"]')?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

/** Paint a box with some of its surroundings, or the whole photo if there is no box. */
function drawCloseup(canvas, box) {
  const context = canvas.getContext("2d");
  context.reset();
  if (!hasPicture) return;
  const [width, height] = photos[position].size;
  const [left, top, right, bottom] = box ?? [0, 0, width, height];
  const zoom = canvas.width / (Math.max(right - left, bottom - top) * (box ? 1.4 : 1));
  context.setTransform(zoom, 0, 0, zoom, (canvas.width - (left + right) * zoom) / 2, (canvas.height - (top + bottom) * zoom) / 2);
  context.imageSmoothingQuality = "high";
  context.drawImage($("photo"), 0, 0, width, height);
  Object.assign(context, { strokeStyle: "#ffd400", lineWidth: 2 / zoom });
  if (box) context.strokeRect(left, top, right - left, bottom - top);
}

function summary(photo) {
  if (photo.unreadable) return ["Unreadable", "", "unsure"];
  const rows = rowsOf(photo);
  const names = rows.map((row) => row.instance).filter(Boolean).join(", ") || "No match";
  if (rows.length === 1) return [names, STATE_WORDS[stateOf(rows[0])], stateOf(rows[0])];
  const done = rows.filter((row) => row.reviewed).length;
  return [names, `${done} of ${rows.length} boxes`, done === rows.length ? "confirmed" : ""];
}

/** Only the visible part of the queue is in the document. */
function drawQueue() {
  const first = Math.floor($("queue").scrollTop / ENTRY_HEIGHT);
  const visible = photos.slice(first, first + Math.ceil($("queue").clientHeight / ENTRY_HEIGHT) + 1);
  const entries = visible.map((photo, offset) => {
    const index = first + offset;
    const [title, note, state] = summary(photo);
    const entry = element("div", "", `entry ${state}`);
    entry.append(thumbnail(photo.picture), element("b", title), element("small", [index + 1, note].filter(Boolean).join(" · ")));
    Object.assign(entry.style, { top: `${index * ENTRY_HEIGHT}px`, height: `${ENTRY_HEIGHT}px` });
    entry.setAttribute("aria-current", index === position);
    entry.onclick = () => go(index);
    return entry;
  });
  $("entries").replaceChildren(...entries);
}

function revealInQueue() {
  const queue = $("queue");
  const top = position * ENTRY_HEIGHT;
  queue.scrollTop = Math.min(Math.max(queue.scrollTop, top + 3 * ENTRY_HEIGHT - queue.clientHeight), top - ENTRY_HEIGHT);
}

function drawCounts() {
  const readable = photos.filter((photo) => !photo.unreadable);
  const done = readable.filter((photo) => !isOpen(photo)).length;
  const states = readable.flatMap(rowsOf).map(stateOf);
  const count = (state) => states.filter((one) => one === state).length;
  const others = [
    [count("corrected"), "corrected"],
    [count("unknown"), "none of mine"],
    [count("unsure"), "can't tell"],
    [photos.length - readable.length, "unreadable"],
    [data.notShown, "left for the next round"],
  ].filter(([number]) => number);
  Object.assign($("progress"), { max: readable.length, value: done });
  $("counts").textContent = [`${done} of ${readable.length} reviewed`, ...others.map((pair) => pair.join(" "))].join(" · ");
}

function drawPhoto(photo) {
  const image = $("photo");
  if (shownPosition !== position) {
    shownPosition = position;
    if (photo.picture) image.src = photo.picture;
    else image.removeAttribute("src");
  }
  hasPicture = image.complete && image.naturalWidth > 0;
  image.hidden = !hasPicture;
  $("problem").hidden = hasPicture || !image.complete;
  $("problem").textContent = photo.unreadable
    ? `This file could not be read as a picture. The error column of ${data.name} says why.`
    : `This photo is not inside the page. To see it, open the page in the folder of ${data.name}.`;
}

function draw() {
  const photo = photos[position];
  const row = selectedRow();
  drawPhoto(photo);
  $("position").textContent = `${position + 1} / ${photos.length}`;
  Object.assign($("file"), { textContent: photo.name.split("/").slice(-2).join("/"), title: photo.name });
  $("answer").className = row ? stateOf(row) : "";
  $("verdict").textContent = verdict(photo, row);
  $("closeup").hidden = !row?.box;
  $("confirm-label").textContent = !row || photo.unreadable ? "Next photo" : "Confirm";
  $("confirm").disabled = !hasPicture && !photo.unreadable;
  for (const id of ["other", "unknown", "unsure"]) $(id).disabled = !canAnswer();
  $("remove").disabled = !canAnswer() || !row.box;
  $("withdraw").disabled = !row?.reviewed;
  $("undo").disabled = !undoStack.length;
  $("previous").disabled = position === 0;
  $("next").disabled = position === photos.length - 1;
  drawCloseup($("closeup"), row?.box);
  drawBoxes(photo);
  drawCandidates(row);
  drawQueue();
  drawCounts();
}

function brighten() {
  brightness = (brightness + 1) % BRIGHTNESSES.length;
  document.body.style.setProperty("--brightness", BRIGHTNESSES[brightness]);
  $("brightness").textContent = brightness ? `Light ×${BRIGHTNESSES[brightness]}` : "Brighten";
}
