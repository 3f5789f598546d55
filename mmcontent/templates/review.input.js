// The search box, the keyboard and the pointer.
const MAX_RESULTS = 60;
const DOUBLE_CLICK_MS = 350;
const GRIP = 10; // screen pixels: how near a corner is grabbed, and the least drag that is no click

// ---- Choosing among all instances

let results = []; // the ids that the picker lists
let highlighted = -1; // the one that Enter chooses, if any

const tidy = (text) => text.normalize("NFC").trim().replace(/\s+/g, " ");
const fold = (text) => tidy(text).normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
const wordsOf = (text) => text.split(/[^\p{L}\p{N}]+/u).filter(Boolean);
const naturalOrder = new Intl.Collator(undefined, { numeric: true }).compare;

/** How well an instance fits the typed text: 0 is best, up to EXACT it is the whole id or caption, and -1 is no match. */
const EXACT = 2;
function rank(id, typed) {
  const query = fold(typed);
  const name = fold(id);
  const caption = fold(knownById.get(id)?.caption ?? "");
  const parts = query.split(" ");
  const both = `${name} ${caption}`;
  if (!parts.every((part) => both.includes(part))) return -1;
  const hasWords = (text) => wordsOf(query).every((word) => wordsOf(text).includes(word));
  return [id === typed, name === query, caption === query, hasWords(name), hasWords(both), name.startsWith(query), true].indexOf(true);
}

function openPicker() {
  $("filter").value = "";
  drawCloseup($("reminder"), selectedRow().box);
  $("picker").showModal();
  filterInstances();
}

/** Enter takes a match at once only if no other can be meant. A new id takes a button of its own. */
function filterInstances() {
  const typed = tidy($("filter").value);
  const ids = new Set([...knownById.keys(), ...photos.flatMap(rowsOf).map((row) => row.instance).filter(Boolean)]);
  const likely = selectedRow().candidates.map(([instance]) => instances[instance].id);
  const place = (id) => (likely.includes(id) ? likely.indexOf(id) : likely.length);
  const matches = [...ids]
    .map((id) => ({ id, rank: typed ? rank(id, typed) : EXACT + 1 }))
    .filter((match) => match.rank >= 0)
    .sort((a, b) => a.rank - b.rank || place(a.id) - place(b.id) || naturalOrder(a.id, b.id));
  const [best, second] = matches;
  const isClear = typed && best && (!second || (best.rank <= EXACT && best.rank < second.rank));
  results = matches.slice(0, MAX_RESULTS).map((match) => match.id);
  const shown = matches.length > MAX_RESULTS ? `, of which the first ${MAX_RESULTS} are shown` : "";
  const advice = isClear ? "Enter chooses the marked one." : "Click one, or mark it with ↓ and press Enter.";
  $("more").textContent = best ? `${plural(matches.length, "match", "matches")}${shown}. ${advice}` : "Nothing matches.";
  $("create").hidden = !typed || ids.has(typed);
  $("create").textContent = `Add “${typed}” as a new instance`;
  highlight(isClear ? 0 : -1);
}

function highlight(index) {
  highlighted = Math.min(index, results.length - 1);
  $("results").replaceChildren(...results.map((id, at) => card(id, knownById.get(id)?.picture, at === highlighted)));
  $("results").children[Math.max(highlighted, 0)]?.scrollIntoView({ block: "nearest" });
}

// ---- Buttons and keys

const buttons = {
  confirm: confirmOrGoOn,
  other: openPicker,
  unknown: () => answer(""),
  unsure: () => answer("", "unsure"),
  remove: removeBox,
  withdraw,
  undo,
  save,
  brighten,
  previous: () => go(position - 1),
  next: () => go(position + 1),
  close: () => $("picker").close(),
  create: () => {
    $("picker").close();
    answer(tidy($("filter").value));
  },
};

/** Up and down move between the boxes of a photo, or between photos where there are no boxes. */
function step(direction) {
  const rows = rowsOf(photos[position]);
  if (!data.hasBoxes) go(position + direction);
  else select(rows.at((rows.findIndex((row) => row.id === selected) + direction) % rows.length).id);
}

const press = (id) => () => $(id).disabled || buttons[id]();
const keys = {
  Enter: press("confirm"), "/": press("other"), u: press("unknown"), 0: press("unknown"), c: press("unsure"),
  d: press("remove"), Delete: press("remove"), w: press("withdraw"), z: press("undo"), s: save, b: brighten,
  ArrowLeft: press("previous"), ArrowRight: press("next"), ArrowUp: () => step(-1), ArrowDown: () => step(1),
  Home: () => go(0), End: () => go(photos.length),
};
const pickerKeys = {
  Enter: () => $("results").children[highlighted]?.click(),
  ArrowUp: () => highlight(Math.max(highlighted - 1, 0)),
  ArrowDown: () => highlight(highlighted + 1),
};

function actionFor(event) {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if (event.isComposing || event.altKey) return;
  if (key === "Enter" && event.target.matches("button") && !event.repeat) return; // it was reached with Tab
  if ($("picker").open) return pickerKeys[key];
  if (event.ctrlKey || event.metaKey) return { s: keys.s, z: keys.z }[key];
  const candidate = canAnswer() && selectedRow().candidates[Number(key) - 1];
  return candidate ? () => answer(instances[candidate[0]].id) : keys[key];
}

document.addEventListener("keydown", (event) => {
  const action = actionFor(event);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || event.key.startsWith("Arrow")) action(); // a held key must not answer for photos unseen
});
document.addEventListener("mousedown", (event) => {
  if (event.target.closest("button")) event.preventDefault(); // a click takes no focus, so Enter still confirms
});

// The second click of a double click would answer for whatever the first one brought up. Touch screens do not count
// clicks, so there it is known by its time and place.
let lastClick = null;
function dropSecondClick(event) {
  const isNear = lastClick && Math.hypot(event.x - lastClick.x, event.y - lastClick.y) < 3 * GRIP;
  const isSecond = event.detail > 1 || (event.detail && isNear && event.timeStamp - lastClick.timeStamp < DOUBLE_CLICK_MS);
  lastClick = event;
  if (isSecond && event.target.closest(".answers")) event.stopPropagation();
}
document.addEventListener("click", dropSecondClick, { capture: true });

// ---- Selecting, adjusting and drawing boxes

let drag = null; // { start, anchor, row }: the box spans from the anchor to the pointer. With no row it is a new one.

function pointOf(event) {
  const { x, y } = new DOMPoint(event.x, event.y).matrixTransform($("boxes").getScreenCTM().inverse());
  return [x, y].map((value, axis) => Math.round(Math.min(Math.max(value, 0), photos[position].size[axis])));
}

const screenDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]) / photoScale();
const span = (a, b) => [Math.min(a[0], b[0]), Math.min(a[1], b[1]), Math.max(a[0], b[0]), Math.max(a[1], b[1])];
const area = ([left, top, right, bottom]) => (right - left) * (bottom - top);

function startDrag(event) {
  if (!hasPicture || event.button) return;
  const start = pointOf(event);
  const row = selectedRow();
  const distances = row?.box ? corners(row.box).map((corner) => screenDistance(corner, start)) : [];
  const nearest = distances.indexOf(Math.min(...distances));
  drag = distances[nearest] < GRIP ? { start, anchor: corners(row.box)[(nearest + 2) % 4], row } : { start, anchor: start };
  $("boxes").setPointerCapture(event.pointerId);
}

function continueDrag(event) {
  if (!drag) return;
  $("boxes").querySelector(".draft")?.remove();
  $("boxes").append(rectangle(span(drag.anchor, pointOf(event)), "draft"));
}

function endDrag(event) {
  if (!drag) return;
  const { start, anchor, row } = drag;
  const end = pointOf(event);
  const box = span(anchor, end);
  drag = null;
  if (screenDistance(start, end) < (row ? 2 : GRIP) || !area(box)) {
    const margin = (GRIP / 2) * photoScale();
    const holds = (one) => end.every((value, axis) => one[axis] - margin <= value && value <= one[axis + 2] + margin);
    const under = rowsOf(photos[position]).filter((one) => one.box && holds(one.box));
    select(under.sort((a, b) => area(a.box) - area(b.box))[0]?.id ?? selected);
  } else if (row) {
    change(row, { box });
    draw();
  } else addBox(box);
}

// ---- Start

for (const [id, action] of Object.entries(buttons)) $(id).onclick = action;
for (const id of ["confirm", "unknown", "unsure", "remove", "create"]) $(id).classList.add("answers");
if (data.hasBoxes) {
  document.body.classList.add("has-boxes");
  Object.assign($("boxes"), { onpointerdown: startDrag, onpointermove: continueDrag, onpointerup: endDrag });
}
$("filter").oninput = filterInstances;
$("queue").onscroll = drawQueue;
$("photo").onload = $("photo").onerror = window.onresize = draw;
window.onstorage = (event) => { // the same page in another tab
  if (event.key !== storageKey) return;
  restore();
  undoStack.length = 0; // its entries would bring back the state before the other tab's answers
  draw();
};

$("entries").style.height = `${photos.length * ENTRY_HEIGHT}px`;
const remembered = restore();
go(photos.findIndex((photo) => photo.mark === remembered));
