"use strict";
// Users' text reaches the page through textContent alone. Only the visible part of the queue is in the document.
const ENTRY_HEIGHT = 58;
const MAX_RESULTS = 60;
const STATE_WORDS = { confirmed: "✓ confirmed", corrected: "✎ corrected", unknown: "∅ unknown" };

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const { photos, instances, columns } = data;
const [IMAGE, INSTANCE, GUESS, REVIEWED] = ["image", "instance", "guess", "reviewed"].map((name) => columns.indexOf(name));
const knownById = new Map(instances.map((instance) => [instance.id, instance]));
const storageKey = `mmcontent-review-${data.key}`;
const formula = new RegExp(`^${data.formula}`);

let decisions = {}; // a photo's key -> its instance, or "" for unknown
let position = 0;
let results = []; // the ids that the picker lists
let highlighted = 0;
const undoStack = [];

// ---- State

function restore() {
  try {
    const stored = JSON.parse(localStorage.getItem(storageKey)) ?? {};
    decisions = stored.decisions ?? {};
    $("keep").checked = stored.keep ?? true;
    return stored.current;
  } catch {
    warnOfNoStorage();
  }
}

function persist() {
  try {
    localStorage.setItem(storageKey, JSON.stringify({ decisions, keep: $("keep").checked, current: photos[position].key }));
  } catch {
    warnOfNoStorage();
  }
}

function warnOfNoStorage() {
  notify("This browser cannot remember your work. Save the manifest before you close or reload the page.");
}

/** The reviewed instance, from this page or from the manifest that it was made from. Otherwise undefined. */
function decisionOf(photo) {
  const row = data.rows[photo.row];
  return decisions[photo.key] ?? (row[REVIEWED] ? row[INSTANCE] : undefined);
}

function answerOf(photo) {
  return decisionOf(photo) ?? data.rows[photo.row][INSTANCE];
}

function stateOf(photo) {
  const decision = decisionOf(photo);
  if (decision === undefined) return "";
  if (decision === "") return "unknown";
  return decision === data.rows[photo.row][GUESS] ? "confirmed" : "corrected";
}

// ---- Actions

function go(target) {
  position = Math.min(Math.max(target, 0), photos.length - 1);
  persist();
  const queue = $("queue");
  const top = position * ENTRY_HEIGHT;
  queue.scrollTop = Math.min(Math.max(queue.scrollTop, top + 3 * ENTRY_HEIGHT - queue.clientHeight), top - ENTRY_HEIGHT);
  draw();
}

function decide(id) {
  const { key } = photos[position];
  undoStack.push({ position, decision: decisions[key] });
  decisions[key] = id;
  notify("");
  const isOpen = (photo) => decisionOf(photo) === undefined;
  const later = photos.findIndex((photo, index) => index > position && isOpen(photo));
  const next = later >= 0 ? later : photos.findIndex(isOpen);
  if (next < 0) notify("Every photo is reviewed. Save the manifest to train on it.");
  go(next < 0 ? position : next);
}

function undo() {
  const last = undoStack.pop();
  if (!last) return;
  decisions[photos[last.position].key] = last.decision;
  notify("");
  go(last.position);
}

function csvCell(text) {
  const safe = formula.test(text) ? `'${text}` : text; // so that no spreadsheet runs it
  return /[",\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

function save() {
  const rows = data.rows.map((row) => [...row]);
  for (const photo of photos.filter(stateOf)) {
    rows[photo.row][INSTANCE] = decisionOf(photo);
    rows[photo.row][REVIEWED] = "yes";
  }
  for (const row of rows) {
    if (!row[REVIEWED] && !$("keep").checked) row[INSTANCE] = "";
  }
  const text = [columns, ...rows].map((row) => `${row.map(csvCell).join(",")}\r\n`).join("");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "text/csv;charset=utf-8" }));
  link.download = data.download;
  link.click();
  const named = rows.filter((row) => row[INSTANCE]).length;
  notify(`Sent ${data.download} to your downloads. ${named} of its ${rows.length} photos have an instance to train on.`);
}

// ---- Drawing

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function thumbnail(index) {
  const image = Object.assign(element("img"), { alt: "" });
  if (data.thumbnails[index]) image.src = data.thumbnails[index];
  return image;
}

function card(id, thumbnailIndex, isChosen) {
  const button = element("button", "", "card");
  const known = knownById.get(id);
  button.append(thumbnail(thumbnailIndex), element("b", id), element("small", known ? known.caption : "A new instance"));
  button.title = known?.caption ?? "";
  button.setAttribute("aria-pressed", isChosen);
  button.onclick = () => {
    $("picker").close();
    decide(id);
  };
  return button;
}

function notify(text) {
  $("notice").textContent = text;
  $("notice").hidden = !text;
}

function verdict(photo) {
  const id = answerOf(photo);
  const state = stateOf(photo);
  if (state) return id ? `${STATE_WORDS[state]}: ${id}` : `${STATE_WORDS.unknown}: not in the gallery`;
  return id ? `Is this ${id}?` : `Rejected: no score is above ${data.threshold?.toFixed(3)}. Is it unknown?`;
}

function drawCandidates(photo) {
  const answer = answerOf(photo);
  const cards = photo.candidates.map((candidate, place) => {
    const { id } = instances[candidate.instance];
    const button = card(id, candidate.thumbnail, id === answer);
    button.append(element("kbd", place + 1), element("small", `score ${candidate.score.toFixed(3)}`, "score"));
    return button;
  });
  if (answer && !photo.candidates.some((candidate) => instances[candidate.instance].id === answer)) {
    cards.push(card(answer, knownById.get(answer)?.thumbnail, true));
  }
  $("candidates").replaceChildren(...cards);
}

function drawQueue() {
  const first = Math.floor($("queue").scrollTop / ENTRY_HEIGHT);
  const visible = photos.slice(first, first + Math.ceil($("queue").clientHeight / ENTRY_HEIGHT) + 1);
  const entries = visible.map((photo, offset) => {
    const index = first + offset;
    const state = stateOf(photo);
    const entry = element("div", "", `entry ${state}`);
    entry.append(
      thumbnail(photo.thumbnail),
      element("b", answerOf(photo) || "Not in the gallery"),
      element("small", state ? `${index + 1} · ${STATE_WORDS[state]}` : index + 1),
    );
    Object.assign(entry.style, { top: `${index * ENTRY_HEIGHT}px`, height: `${ENTRY_HEIGHT}px` });
    entry.setAttribute("aria-current", index === position);
    entry.onclick = () => go(index);
    return entry;
  });
  $("entries").replaceChildren(...entries);
}

function drawCounts() {
  const states = photos.map(stateOf).filter(Boolean);
  const count = (state) => states.filter((one) => one === state).length;
  const others = data.rows.length - photos.length;
  Object.assign($("progress"), { max: photos.length, value: states.length });
  $("counts").textContent = [
    `${states.length} of ${photos.length} reviewed`,
    states.length && `${count("corrected")} corrected`,
    states.length && `${count("unknown")} unknown`,
    others && `${others} not shown`,
  ].filter(Boolean).join(" · ");
}

function draw() {
  const photo = photos[position];
  const path = data.rows[photo.row][IMAGE];
  $("photo").src = data.thumbnails[photo.thumbnail];
  $("position").textContent = `${position + 1} / ${photos.length}`;
  Object.assign($("file"), { textContent: path.split(/[\\/]/).slice(-2).join("/"), title: path });
  $("answer").className = stateOf(photo);
  $("verdict").textContent = verdict(photo);
  $("undo").disabled = !undoStack.length;
  $("previous").disabled = position === 0;
  $("next").disabled = position === photos.length - 1;
  drawCandidates(photo);
  drawQueue();
  drawCounts();
}

// ---- Choosing among all instances

function openPicker() {
  $("filter").value = "";
  $("reminder").src = $("photo").src;
  $("picker").showModal();
  filterInstances();
}

function filterInstances() {
  const typed = $("filter").value.trim().replace(/\s+/g, " ");
  const words = typed.toLowerCase().split(" ");
  const ids = new Set([...knownById.keys(), ...photos.map(decisionOf).filter(Boolean)]);
  const matching = [...ids].filter((id) => {
    const text = `${id} ${knownById.get(id)?.caption ?? ""}`.toLowerCase();
    return id !== typed && words.every((word) => text.includes(word));
  });
  results = matching.slice(0, MAX_RESULTS);
  if (ids.has(typed)) results.unshift(typed);
  else if (typed) results.push(typed);
  $("more").textContent = matching.length > MAX_RESULTS ? `Keep typing to see the other ${matching.length - MAX_RESULTS}.` : "";
  highlight(0);
}

function highlight(index) {
  highlighted = Math.min(Math.max(index, 0), results.length - 1);
  $("results").replaceChildren(...results.map((id, at) => card(id, knownById.get(id)?.thumbnail, at === highlighted)));
  $("results").children[highlighted].scrollIntoView({ block: "nearest" });
}

// ---- Input

const actions = {
  confirm: () => decide(answerOf(photos[position])),
  unknown: () => decide(""),
  other: openPicker,
  previous: () => go(position - 1),
  next: () => go(position + 1),
  undo,
  save,
};
const keys = {
  Enter: actions.confirm, u: actions.unknown, 0: actions.unknown, "/": openPicker, z: undo, s: save,
  ArrowLeft: actions.previous, ArrowUp: actions.previous, ArrowRight: actions.next, ArrowDown: actions.next,
  Home: () => go(0), End: () => go(photos.length),
};
const pickerKeys = {
  Enter: () => $("results").children[highlighted].click(),
  ArrowUp: () => highlight(highlighted - 1),
  ArrowDown: () => highlight(highlighted + 1),
};

function actionFor(event) {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if (event.isComposing || event.altKey) return;
  if (key === "Enter" && event.target.matches("button")) return; // it was reached with Tab
  if ($("picker").open) return pickerKeys[key];
  if (event.ctrlKey || event.metaKey) return { s: save, z: undo }[key];
  const candidate = photos[position].candidates[Number(key) - 1];
  return candidate ? () => decide(instances[candidate.instance].id) : keys[key];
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
for (const [id, action] of Object.entries(actions)) $(id).onclick = action;
$("keep").onchange = persist;
$("filter").oninput = filterInstances;
$("queue").onscroll = drawQueue;
window.onresize = drawQueue;
window.onstorage = (event) => { // the same page in another tab
  if (event.key !== storageKey) return;
  restore();
  draw();
};

$("entries").style.height = `${photos.length * ENTRY_HEIGHT}px`;
const current = restore();
go(photos.findIndex((photo) => photo.key === current));
