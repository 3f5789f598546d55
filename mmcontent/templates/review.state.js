// The reviewer's answers: how they are changed, remembered over a reload, and saved as CSV.
//
// A photo has rows: one for the whole photo, or one for each box. `data` is never changed. The reviewer's work is
// kept apart in `edits`, and `rowsOf` lays it over the model's rows.
const BOX_COLUMNS = ["xmin", "ymin", "xmax", "ymax"];
const BLANK_ROW = { id: "", box: null, instance: "", guess: "", score: null, accepted: "", reviewed: "", candidates: [] };

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const { photos, instances } = data;
const knownById = new Map(instances.map((instance) => [instance.id, instance]));
const storageKey = `mmcontent-review-${data.key}`;

let edits = {}; // a photo's mark -> a row's id -> { box, instance, reviewed, deleted, before }
let position = 0; // of the photo on show
let selected = null; // the id of the row that the next answer is for
const undoStack = [];

/** A person's answer as the answers file had it. If the file gets another one later, that replaces the browser's. */
const labelInFile = (row) => (row.reviewed ? `${row.reviewed}:${row.instance}` : "");

const saysNothingFound = (row) => !row.box && !row.guess && !row.instance;

/** The rows to review. Where a photo has boxes, the question is about them, not about the row "nothing found". */
function rowsOf(photo) {
  const own = edits[photo.mark] ?? {};
  const rows = photo.rows.map((row) => {
    const edit = own[row.id];
    return edit && (!row.reviewed || edit.before === labelInFile(row)) ? { ...row, ...edit } : row;
  });
  for (const [id, edit] of Object.entries(own)) {
    const isAdded = !photo.rows.some((row) => row.id === id);
    if (isAdded && (data.hasBoxes || !edit.box)) rows.push({ ...BLANK_ROW, id, ...edit });
  }
  const kept = rows.filter((row) => !row.deleted);
  const boxed = kept.filter((row) => row.box);
  const hasObject = boxed.some((row) => row.instance);
  const shown = kept.filter((row) => !saysNothingFound(row) || (row.reviewed ? !hasObject : !boxed.length));
  return shown.length ? shown : [BLANK_ROW];
}

function stateOf(row) {
  if (!row.reviewed) return "";
  if (row.reviewed === "unsure") return "unsure";
  if (!row.instance) return "unknown";
  return row.instance === row.guess ? "confirmed" : "corrected";
}

const isOpen = (photo) => !photo.unreadable && rowsOf(photo).some((row) => !row.reviewed);
const selectedRow = () => rowsOf(photos[position]).find((row) => row.id === selected);

function go(target) {
  position = Math.min(Math.max(target, 0), photos.length - 1);
  const rows = rowsOf(photos[position]);
  selected = (rows.find((row) => !row.reviewed) ?? rows[0]).id;
  persist();
  revealInQueue();
  draw();
}

function select(id) {
  selected = id;
  draw();
}

function goToNextOpen() {
  const later = photos.findIndex((photo, index) => index > position && isOpen(photo));
  const next = later >= 0 ? later : photos.findIndex(isOpen);
  if (next < 0) notify("Every photo is reviewed. Save your answers to train on them.");
  go(next < 0 ? position : next);
}

function change(row, changes) {
  const photo = photos[position];
  const own = edits[photo.mark];
  const before = labelInFile(photo.rows.find((one) => one.id === row.id) ?? BLANK_ROW);
  const { box, instance, reviewed } = row;
  undoStack.push({ position, selected, own });
  edits[photo.mark] = { ...own, [row.id]: { box, instance, reviewed, before, ...changes } };
  notify("");
  persist();
}

/** After the last box of a photo, the photo stays on show, since the reviewer may want to draw a missed one. */
function moveOn() {
  const rows = rowsOf(photos[position]);
  const open = rows.find((row) => !row.reviewed);
  if (open || rows.some((row) => row.box)) select(open?.id ?? null);
  else goToNextOpen();
}

function answer(instance, reviewed = "yes") {
  change(selectedRow(), { instance, reviewed });
  moveOn();
}

function confirmOrGoOn() {
  const row = selectedRow();
  if (!row || photos[position].unreadable) goToNextOpen();
  else if (row.reviewed) moveOn();
  else if (row.box && !row.guess) openPicker(); // a drawn box has no answer to confirm
  else answer(row.instance);
}

function withdraw() {
  const row = selectedRow();
  change(row, { instance: row.accepted === "yes" ? row.guess : "", reviewed: "" });
  draw();
}

function removeBox() {
  change(selectedRow(), { deleted: true });
  moveOn();
}

function addBox(box) {
  const id = `drawn-${Date.now()}`;
  change({ ...BLANK_ROW, id }, { box });
  select(id);
  openPicker();
}

function undo() {
  const last = undoStack.pop();
  edits[photos[last.position].mark] = last.own;
  notify("");
  go(last.position);
  select(last.selected);
}

/** Read the remembered answers, and return the mark of the photo that was on show. */
function restore() {
  try {
    const stored = JSON.parse(localStorage.getItem(storageKey)) ?? {};
    edits = stored.edits ?? {};
    return stored.current;
  } catch {
    warnOfNoStorage();
  }
}

function persist() {
  try {
    localStorage.setItem(storageKey, JSON.stringify({ edits, current: photos[position].mark }));
  } catch {
    warnOfNoStorage();
  }
}

function warnOfNoStorage() {
  notify("This browser cannot remember your answers. Save them before you close or reload the page.");
  window.onbeforeunload = (event) => event.preventDefault();
}

function csvCell(value) {
  const text = String(value ?? "");
  const safe = typeof value === "string" && new RegExp(`^${data.formula}`).test(text) ? `'${text}` : text;
  return /[",\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

/** The file has only what the page shows. `review_of` and `photo_key` lead to the rest, in the answers file. */
function save() {
  const boxColumns = data.hasBoxes ? BOX_COLUMNS : [];
  const columns = ["instance", "guess", "score", "accepted", "reviewed"];
  const lines = [["image", ...boxColumns, ...columns, "review_of", "photo_key"]];
  for (const photo of photos) {
    const rows = rowsOf(photo);
    if (rows.every((row) => row.box && !row.reviewed && !row.instance)) rows.unshift(...photo.rows.filter(saysNothingFound));
    for (const row of rows) {
      const box = boxColumns.map((_, index) => row.box?.[index]);
      lines.push([photo.name, ...box, ...columns.map((name) => row[name]), data.name, photo.key]);
    }
  }
  const text = lines.map((line) => `${line.map(csvCell).join(",")}\r\n`).join("");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv;charset=utf-8" })); // Excel needs the BOM
  link.download = data.download;
  link.click();
  const labels = photos.flatMap(rowsOf).filter((row) => row.reviewed && row.reviewed !== "unsure").length;
  notify(`${data.download} is in your downloads, with ${plural(labels, "label")}. Move it into the folder of ${data.name} to use it.`);
}
