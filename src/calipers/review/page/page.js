"use strict";
const QUESTIONS = { cause: "Why is it wrong?", right: "Is the prediction right?" };
const FIELD_TITLES = { answer: "Answer", corrected: "Corrected label", note: "Note" };
const WARNING_DELAY_MS = 2000;
const RETRY_DELAY_MS = 1000;
const SLOW_SERVER_MESSAGE =
  "The server is not responding. If calipers review is suspended, resume it. Keep this page open.";
const NO_SERVER_MESSAGE =
  "The server is gone. Run calipers review again and open its new address: saved verdicts are kept.";
const $ = (id) => document.getElementById(id);
const addQueryString = (path) => path + location.search;

let review; // the server's last response; each row's `verdict` has only the acknowledged edits
let currentIndex = 0;
let activePrompt = null;
let queue = Promise.resolve();
const pendingEdits = [];
const undoStack = [];
const choices = new Map(); // append-only, because the position of a choice determines its key
const drafts = new Map(); // text that the server rejected, by row index and field
let errorMessage = "";
let connectionWarning = "";

// Data is inserted only as text nodes, never parsed as HTML.
function createElement(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

function createDefinition(name, value, className = "") {
  return createElement(
    "div",
    className,
    createElement("dt", "", name),
    Object.assign(createElement("dd", "", ...[value].flat()), { dir: "auto" }),
  );
}

function getVerdict(row) {
  return Object.assign(
    { ...row.verdict },
    ...pendingEdits.filter((edit) => edit.key === row.key).map((edit) => edit.changes),
  );
}

function setConnectionWarning(message) {
  if (message === connectionWarning) return;
  connectionWarning = message;
  renderPage();
}

// After a failed request, new answers might never be saved. A slow request still completes, so it blocks nothing.
function isDisconnected() {
  return connectionWarning !== "" && connectionWarning !== SLOW_SERVER_MESSAGE;
}

// Retries until the server accepts or rejects the request. None is aborted, since it could then be applied out of order.
async function sendRequest(path, body) {
  const options = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  for (;;) {
    const timer = setTimeout(() => setConnectionWarning(connectionWarning || SLOW_SERVER_MESSAGE), WARNING_DELAY_MS);
    const response = await fetch(addQueryString(path), options).catch(() => null);
    const reply = await response?.json().catch(() => null);
    clearTimeout(timer);
    const isRetryable = !response || [403, 503].includes(response.status) || (response.ok && !reply);
    if (!isRetryable) {
      setConnectionWarning("");
      if (response.ok) return reply;
      throw new Error(reply?.error ?? `The server answered with HTTP status ${response.status}.`);
    }
    setConnectionWarning(reply?.error ? `${reply.error} Retrying: keep this page open.` : NO_SERVER_MESSAGE);
    await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
  }
}

// Mirrors the server's comparison of causes, so that another spelling of a cause takes no second key.
function addChoices(additions) {
  for (const choice of additions) {
    const id =
      review.question === "cause"
        ? choice.name
            .toLowerCase()
            .replace(/[\s_-]+/g, " ")
            .trim()
        : choice.name;
    if (!choices.has(id)) choices.set(id, choice);
  }
}

async function loadReview(path, body) {
  review = await sendRequest(path, body);
  addChoices(review.choices);
}

// Requests are sent one at a time, in the order of the key presses, without blocking the page.
function enqueueTask(task) {
  queue = queue
    .then(task)
    .catch((error) => (errorMessage = error.message))
    .then(renderPage);
}

// `buildRequest` runs when the edit reaches the head of the queue. It returns the body, or null to send nothing.
function saveEdit(edit, buildRequest, handleReply) {
  pendingEdits.push(edit);
  enqueueTask(async () => {
    try {
      const body = buildRequest();
      if (!body) return;
      const reply = await sendRequest(`rows/${edit.key}`, body);
      review.rows[edit.index].verdict = reply.verdict;
      addChoices(reply.choices);
      handleReply(reply);
    } catch (error) {
      restoreRejectedEdit(edit);
      throw new Error(`Not saved. ${error.message}`);
    } finally {
      pendingEdits.shift();
    }
  });
}

function restoreRejectedEdit({ index, field, changes }) {
  if (changes[field]) drafts.set(`${index} ${field}`, changes[field]);
  if (activePrompt) return;
  currentIndex = index;
  if (changes[field]) openPrompt(field);
}

function findNextUnanswered(startIndex) {
  const nextIndex = review.rows.findIndex((row, index) => index >= startIndex && !getVerdict(row).answer);
  return nextIndex < 0 ? review.rows.length : nextIndex;
}

function setField(field, value) {
  const row = review.rows[currentIndex];
  const edit = {
    key: row.key,
    index: currentIndex,
    field,
    changes: { [field]: value },
    previous: getVerdict(row)[field],
  };
  errorMessage = "";
  drafts.delete(`${currentIndex} ${field}`);
  undoStack.push(edit);
  // A new cause gets its keyboard shortcut before the server acknowledges it.
  if (field === "answer" && review.question === "cause") addChoices([{ name: value }]);
  saveEdit(
    edit,
    () => edit.changes,
    (reply) => {
      edit.previous = reply.previous[field];
      edit.written = reply.verdict[field];
    },
  );
  if (field === "answer") currentIndex = findNextUnanswered(currentIndex + 1);
}

// The server restores the previous value only if the field still holds the value that this edit wrote.
function undoEdit() {
  if (!undoStack.length) return;
  const edit = undoStack.pop();
  const { key, index, field } = edit;
  errorMessage = "";
  currentIndex = index;
  saveEdit(
    { key, index, field, changes: { [field]: edit.previous } },
    () => ("written" in edit ? { [field]: edit.previous, expected: { [field]: edit.written } } : null),
    (reply) => {
      if (reply.applied) return;
      errorMessage = `Not undone: row ${review.rows[index].row} was changed elsewhere, and keeps that value.`;
      // This page's earlier edits of the field are superseded too.
      for (const other of undoStack) if (other.key === key && other.field === field) delete other.written;
    },
  );
}

function formatScale() {
  return `${review.scale.lowest} (worst) to ${review.scale.highest} (best)`;
}

function openPrompt(field) {
  activePrompt = { field, index: currentIndex };
  const answerTitle = review.scale ? `Rating, ${formatScale()}` : "Your own cause";
  $("asked").textContent = field === "answer" ? answerTitle : FIELD_TITLES[field];
  $("syntax").textContent =
    field === "corrected" && review.label_sets ? "Separate labels with commas, or type none" : "";
  $("prompt").hidden = false;
  $("text").value =
    drafts.get(`${currentIndex} ${field}`) ??
    (field === "answer" ? "" : (getVerdict(review.rows[currentIndex])[field] ?? ""));
  $("text").setAttribute("list", field === "corrected" ? "labels" : "");
  updateCompletions();
  $("text").focus();
  $("text").select();
}

// In a multilabel task, each option keeps the labels typed so far and completes the last one.
function updateCompletions() {
  if (activePrompt.field !== "corrected") return;
  const prefix = review.label_sets ? ($("text").value.match(/^.*[;,|]\s*/)?.[0] ?? "") : "";
  $("labels").replaceChildren(...review.labels.map((label) => new Option(prefix + label)));
}

function submitPrompt() {
  const [{ field, index }, text] = [activePrompt, $("text").value.trim()];
  closePrompt();
  currentIndex = index;
  if (text || field !== "answer") setField(field, text || null);
}

function closePrompt() {
  activePrompt = null;
  $("text").blur();
  $("prompt").hidden = true;
}

function extendSample() {
  enqueueTask(async () => {
    const previousCount = review.rows.length;
    await loadReview("more", {});
    currentIndex = findNextUnanswered(previousCount);
  });
}

// On a scale such as 0 to 10 or -2 to 2, one key cannot identify every rating.
function needsTypedRating() {
  const { scale } = review;
  return scale && (scale.lowest < 0 || scale.highest > (scale.lowest > 0 ? 10 : 9));
}

function getAnswerKey(name, index) {
  if (review.question === "right") return name[0];
  if (review.scale && !review.scale.pairwise) return needsTypedRating() ? "" : name.at(-1);
  return "1234567890"[index] ?? "";
}

function quoteColumn(name) {
  return `“${name}”`;
}

function getRatingHint(name) {
  const { scale, judgedColumns } = review;
  if (!scale.pairwise) return { [scale.lowest]: "Worst", [scale.highest]: "Best" }[name];
  const [first, second] = judgedColumns.length
    ? judgedColumns.map(quoteColumn)
    : ["The judge's --prediction", "The judge's --versus"];
  return { first: `${first} is better`, second: `${second} is better` }[name];
}

function formatQuestion() {
  const { scale, judgedColumns } = review;
  if (!scale) return QUESTIONS[review.question];
  return scale.pairwise
    ? "Which text is better?"
    : `Rate ${judgedColumns.map(quoteColumn)[0] ?? "the prediction"} from ${formatScale()}`;
}

function listAnswerActions() {
  if (currentIndex === review.rows.length) return [];
  return [...choices.values()].map(({ name, meaning }, index) => ({
    key: getAnswerKey(name, index),
    name,
    hint: review.scale ? getRatingHint(name) : meaning,
    disabled: isDisconnected(),
    run: () => setField("answer", name),
  }));
}

function listCommandActions() {
  const hasRow = currentIndex < review.rows.length;
  return [
    hasRow && review.question === "cause" && { key: "o", name: "Other cause", run: () => openPrompt("answer") },
    hasRow && needsTypedRating() && { key: "r", name: "Type a rating", run: () => openPrompt("answer") },
    hasRow && { key: "t", name: "Note", run: () => openPrompt("note") },
    hasRow && { key: "c", name: "Correct label", run: () => openPrompt("corrected") },
    hasRow && { key: "s", name: "Skip", run: () => (currentIndex = findNextUnanswered(currentIndex + 1)) },
    !hasRow &&
      findNextUnanswered(0) < currentIndex && {
        key: "s",
        name: "Skipped rows",
        run: () => (currentIndex = findNextUnanswered(0)),
      },
    { key: "u", name: "Undo", run: undoEdit },
    review.more && { key: "m", name: `${review.more} more`, run: extendSample },
    { key: "←", name: "Previous", run: () => (currentIndex = Math.max(currentIndex - 1, 0)) },
    hasRow && { key: "→", name: "Next", run: () => currentIndex++ },
  ].filter(Boolean);
}

function createButton({ key, name, hint, disabled, run }, isPressed) {
  const node = createElement(
    "button",
    "",
    createElement("kbd", "", key),
    createElement("span", "", name, createElement("small", "", hint ?? "")),
  );
  if (isPressed !== undefined) node.ariaPressed = isPressed;
  node.disabled = Boolean(disabled);
  node.onclick = () => {
    // The click replaces a typed answer, and saves a typed note or correction.
    if (activePrompt && activePrompt.field !== "answer") submitPrompt();
    closePrompt();
    run();
    renderPage();
  };
  return node;
}

function createFigure(row, field) {
  const caption = createElement("figcaption", "", `${field.name}: ${field.text}`);
  const createPlaceholder = (reason) => createElement("p", "unavailable", `Image not shown. ${reason}`);
  if (field.error) return createElement("figure", "", createPlaceholder(field.error), caption);
  const src = `${addQueryString(`pictures/${row.key}/${field.column}`)}&item=${field.item}`;
  const image = Object.assign(new Image(), { src, alt: field.text });
  image.onload = () => image.classList.toggle("tiny", image.naturalHeight < 100);
  image.onerror = () => image.replaceWith(createPlaceholder("The browser could not load or decode it."));
  return createElement("figure", "", image, caption);
}

function createScoreBar({ name, text, share }) {
  const node = createElement("span", share === null ? "" : "bar");
  node.style.setProperty("--share", `${100 * share}%`);
  return [createElement("bdi", "", name), node, createElement("span", "", text)];
}

function renderRow(row) {
  const lengthClass = row.truth.length + row.prediction.length > 60 ? "long" : "";
  const outcomes = Object.entries({ Truth: row.truth, Prediction: row.prediction, Loss: row.loss });
  $("outcome").replaceChildren(
    ...outcomes.filter(([, text]) => text).map(([name, text]) => createDefinition(name, text, lengthClass)),
    ...(row.scores.length ? [createDefinition("Scores", row.scores.flatMap(createScoreBar), "scores")] : []),
  );
  const getFieldsOfKind = (kind) => row.fields.filter((field) => field.kind === kind);
  const parts = [
    createElement("div", "pictures", ...getFieldsOfKind("picture").map((field) => createFigure(row, field))),
    ...getFieldsOfKind("prose").map((field) => createElement("dl", "prose", createDefinition(field.name, field.text))),
    createElement("dl", "values", ...getFieldsOfKind("value").map((field) => createDefinition(field.name, field.text))),
    createElement(
      "p",
      "",
      row.fields.length ? "" : "The file has no other columns. Add the inputs to it to see them here.",
    ),
  ];
  $("row").replaceChildren(...parts.filter((part) => part.textContent));
}

function renderSummary() {
  const answers = review.rows.map((row) => getVerdict(row).answer).filter(Boolean);
  const names = new Set([...review.choices.map(({ name }) => name), ...answers]);
  const counts = [...names].map((name) => [name, answers.filter((answer) => answer === name).length]);
  $("outcome").replaceChildren();
  $("row").replaceChildren(
    createElement("h2", "", "That is the end of the sample"),
    createElement(
      "dl",
      "values",
      ...counts.filter(([, count]) => count).map(([name, count]) => createDefinition(name, `${count}`)),
    ),
    createElement("p", "", "Run calipers evaluate on this file for the shares, their intervals and what to do first."),
  );
}

function renderWarnings() {
  const pending = connectionWarning ? pendingEdits : [];
  const entries = pending.map(({ index, field, changes }) =>
    createElement(
      "li",
      "",
      `Row ${review.rows[index].row}, ${FIELD_TITLES[field].toLowerCase()}: ${changes[field] ?? "(cleared)"}`,
    ),
  );
  const messages = [errorMessage, (pending.length ? "Not saved. " : "") + connectionWarning].filter(Boolean);
  $("alerts").replaceChildren(
    ...messages.map((message) => createElement("p", "", message)),
    createElement("ul", "", ...entries),
  );
  $("alerts").hidden = !messages.length;
}

function createProgressMarker(row, index) {
  if (index === currentIndex) return createElement("i", "here");
  return createElement("i", row.verdict.answer ? "done" : "");
}

function renderPage() {
  renderWarnings();
  if (!review) return;
  const row = review.rows[currentIndex];
  const verdict = row ? getVerdict(row) : {};
  if (!row) renderSummary();
  else if ($("row").dataset.key !== row.key) {
    renderRow(row);
    scrollTo(0, 0);
  }
  $("row").dataset.key = row?.key ?? "";
  const sampleTitle = review.random ? "Random sample" : "Suspects";
  $("position").textContent = row
    ? `${sampleTitle}: ${currentIndex + 1} of ${review.rows.length} · row ${row.row}`
    : sampleTitle;
  const savedCount = review.rows.filter(({ verdict }) => verdict.answer).length;
  $("saved").textContent = `${savedCount} saved${pendingEdits.length && !connectionWarning ? ", saving…" : ""}`;
  $("progress").replaceChildren(...review.rows.map(createProgressMarker));
  $("question").textContent = row ? formatQuestion() : "What next?";
  $("criterion").textContent = row ? review.criterion : "";
  $("answers").replaceChildren(
    ...listAnswerActions().map((answer) => createButton(answer, answer.name === verdict.answer)),
  );
  const extras = [
    ["Rating", !choices.size && verdict.answer],
    [FIELD_TITLES.corrected, review.label_sets && verdict.corrected === "[]" ? "No labels" : verdict.corrected],
    [FIELD_TITLES.note, verdict.note],
    ...Object.entries(FIELD_TITLES).map(([field, title]) => [
      `${title}, not saved`,
      !activePrompt && drafts.get(`${currentIndex} ${field}`),
    ]),
  ];
  $("entered").replaceChildren(
    ...extras.filter(([, text]) => text).map(([name, text]) => createDefinition(name, text)),
  );
  $("commands").replaceChildren(...listCommandActions().map((command) => createButton(command)));
}

$("prompt").onsubmit = (event) => {
  event.preventDefault();
  submitPrompt();
  renderPage();
};
$("text").oninput = updateCompletions;

addEventListener("keydown", (event) => {
  if (activePrompt && event.key === "Escape") {
    drafts.delete(`${activePrompt.index} ${activePrompt.field}`);
    closePrompt();
  }
  if (!review || activePrompt || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = { ArrowLeft: "←", ArrowRight: "→" }[event.key] ?? event.key.toLowerCase();
  // The key's character goes into the field that this focuses.
  if (needsTypedRating() && currentIndex < review.rows.length && /^[\d-]$/.test(key) && !event.repeat)
    return openPrompt("answer");
  const action = [...listAnswerActions(), ...listCommandActions()].find((item) => item.key === key);
  // Key auto-repeat must not answer rows that were never read.
  if (!action || action.disabled || (event.repeat && !event.key.startsWith("Arrow"))) return;
  event.preventDefault();
  action.run();
  renderPage();
});
addEventListener("beforeunload", (event) => {
  if (pendingEdits.length || drafts.size || (activePrompt && $("text").value)) event.preventDefault();
});
// Another tab may have answered in the meantime.
addEventListener("focus", () => review && enqueueTask(() => loadReview("rows")));

enqueueTask(async () => {
  await loadReview("rows");
  currentIndex = findNextUnanswered(0);
});
