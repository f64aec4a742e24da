// The Streamlit side of the viewer: colours, selection, keys and messages.
import { isOverridden, mountChrome, shadeOf } from './chrome.js';
import { startNetron } from './netron_adapter.js';

const CLICK_SLOP = 4; // Pixels. Netron takes any movement at all for a drag.
const EXPLAINED = -1; // drawing.py's tag for an added node that the inspector explains. Other added nodes have -2.
const KEYS = { a: 'always', f: 'follow', n: 'never', u: null };
const status = document.documentElement.dataset;

let netron, chrome, args, drawing, outline, revealed, failed, missed;
let selected = new Set();
let pickedAdded = null; // The id of the added node that the inspector shows.

// Streamlit keeps only a component's latest value, so events stay in it until the page acknowledges them.
const frame = Math.random().toString(36).slice(2);
let events = [];
let sent = 0;

const post = (type, data) =>
  parent.postMessage({ isStreamlitMessage: true, type: `streamlit:${type}`, ...data }, location.origin);
const report = () => post('setComponentValue', { dataType: 'json', value: { frame, drawing, outline, events } });

function send(kind, details = {}) {
  events.push({ number: ++sent, kind, ...details });
  report();
}

// After a search, the keys come here, so that N overrides what was found and is not typed into the box.
addEventListener('halfwise:search', ({ detail: query }) => {
  send('search', { query });
  if (query.trim()) focus();
});

// What is typed next replaces the query.
function focusSearchBox() {
  const box = parent.document.querySelector('.st-key-search input');
  box?.focus();
  box?.select();
}

function typeIntoSearchBox(text) {
  focusSearchBox();
  parent.document.execCommand('insertText', false, text); // Unlike setting its value, this reaches React.
}

// A label on the top edge of each node that a rescaling passes through.
function paintScale(element, scale) {
  if (scale === element.dataset.scale) return;
  element.querySelector(':scope > .scale')?.remove();
  delete element.dataset.scale;
  if (!scale) return;
  element.dataset.scale = scale;
  const label = document.createElementNS('http://www.w3.org/2000/svg', 'text');
  label.setAttribute('class', 'scale');
  label.setAttribute('x', 8);
  label.setAttribute('y', -3);
  label.textContent = scale;
  element.append(label);
}

function paint(element) {
  const node = Number(element.dataset.node);
  const added = node < 0; // By the conversion.
  const shade = added ? args.added : args.legend[shadeOf(args.shades, node)];
  if (element.style.getPropertyValue('--fill') !== shade.fill) {
    element.style.setProperty('--fill', shade.fill);
    element.style.setProperty('--ink', shade.ink);
  }
  if (element.dataset.shade !== shade.label) element.dataset.shade = shade.label;
  element.classList.toggle('added', added);
  element.classList.toggle('picked', added ? element.dataset.id === pickedAdded : selected.has(node));
  paintScale(element, args.scales[node]);
  const overridden = !added && isOverridden(args.shades, node);
  if (overridden === element.classList.contains('overridden')) return;
  element.classList.toggle('overridden', overridden);
  if (!overridden) return element.querySelector(':scope > .mark').remove();
  const mark = document.createElementNS('http://www.w3.org/2000/svg', 'path');
  mark.setAttribute('class', 'mark');
  mark.setAttribute('d', 'M0,-6 L6,0 L0,6 L-6,0 z');
  element.append(mark);
}
const paintAll = () => document.querySelectorAll('[data-node]').forEach(paint);

function select(nodes) {
  [selected, pickedAdded] = [new Set(nodes), null];
  paintAll();
  send('select', { nodes: [...selected] });
}

function selectAdded(id) {
  [selected, pickedAdded] = [new Set(), id];
  paintAll();
  send('added', { id });
}

// The place survives a redraw, a visit to another page and a reload.
const remembered = () => JSON.parse(sessionStorage.getItem(`halfwise:${args.work}`));
function remember() {
  const place = status.state === 'ready' && netron.place();
  if (place) sessionStorage.setItem(`halfwise:${args.work}`, JSON.stringify({ ...place, revealed }));
}

// Netron measures text to lay a graph out, and everything measures zero in a hidden tab.
const hidden = () => document.documentElement.offsetWidth === 0;
async function drawWhileVisible(model) {
  for (let interrupted = true; interrupted;) {
    while (hidden()) await new Promise((resolve) => setTimeout(resolve, 100));
    interrupted = false;
    const watch = setInterval(() => { interrupted ||= hidden(); }, 50);
    await netron.open(model).finally(() => clearInterval(watch));
    interrupted ||= hidden();
  }
}

async function redraw() {
  const { model } = args;
  remember();
  drawing = args.drawing;
  status.state = 'loading';
  await drawWhileVisible(model);
  const place = remembered();
  revealed ??= place?.revealed;
  if (place) await netron.restore(place);
  else if (args.start !== null) await netron.reveal(args.start); // Netron would begin at any input, such as a mask.
}

// Brings the frame in line with the newest arguments; only a new drawing causes a layout.
async function update() {
  if (!args.model && drawing !== args.drawing) return report(); // A remounted frame asks for the model again.
  if (!args.scopes && outline !== args.outline) return report();
  netron ??= await startNetron(new URL(`../${args.assets}/`, location.href), paint, (slow) => chrome?.waiting(slow));
  chrome ??= mountChrome(send);
  const fresh = drawing !== args.drawing || outline !== args.outline;
  if (outline !== args.outline) {
    outline = args.outline;
    chrome.setScopes(args.scopes);
  }
  if (args.acknowledged[0] === frame) events = events.filter(({ number }) => number > args.acknowledged[1]);
  if (!events.length) [selected, pickedAdded] = [new Set(args.selected), args.picked_added];
  chrome.update(args);
  if (drawing !== args.drawing) await redraw();
  if (drawing !== args.drawing) return; // A newer drawing is next in the queue.
  paintAll();
  if (args.reveal && args.reveal[1] !== revealed) {
    revealed = args.reveal[1];
    await netron.reveal(args.reveal[0]);
  }
  status.state = 'ready';
  if (fresh) report();
}

let pending = Promise.resolve();
addEventListener('message', (event) => {
  if (event.source !== parent || event.data.type !== 'streamlit:render') return;
  args = event.data.args;
  if (missed !== undefined && missed !== args.missed && document.hasFocus()) focusSearchBox();
  missed = args.missed;
  pending = pending.then(update).catch((error) => {
    status.state = 'failed';
    const message = `Netron could not draw this graph (${error.message}). The Nodes page lists and edits the same nodes.`;
    if (chrome) chrome.fail(message);
    else document.body.textContent = message;
    if (drawing !== args.drawing || !failed) {
      [drawing, outline, failed] = [args.drawing, args.outline, true];
      report(); // The page waits for the first drawing, however it ends.
    }
  });
});

// Capturing listeners, because Netron stops these events on their way up.
const listen = (type, handler) => addEventListener(type, handler, true);
let press = null;
listen('pointerdown', (event) => {
  focus(); // Netron cancels the press, which would leave the keys with the page's last text field.
  press = netron && event.button === 0
    ? { node: netron.nodeAt(event), background: netron.isBackground(event), x: event.clientX, y: event.clientY }
    : null;
});
listen('pointerup', (event) => {
  if (!press || Math.hypot(event.clientX - press.x, event.clientY - press.y) > CLICK_SLOP) return;
  const extend = event.shiftKey || event.ctrlKey || event.metaKey;
  if (press.background && !extend && (selected.size || pickedAdded)) select([]);
  if (!press.node) return;
  const node = Number(press.node.dataset.node);
  if (node === EXPLAINED) return selectAdded(press.node.dataset.id);
  if (node < 0) return netron.showProperties(press.node);
  const nodes = new Set(extend ? selected : []);
  if (!nodes.delete(node)) nodes.add(node);
  select(nodes);
});
listen('click', (event) => {
  if (event.target.closest?.('a[href]')) event.preventDefault();
});
// On the root element, not the window: Netron's own listener on the document must see the click
// that ends a drag, or it swallows a later one.
document.documentElement.addEventListener('click', (event) => {
  if (netron?.nodeAt(event)) event.stopPropagation();
}, true);
listen('dblclick', (event) => {
  const node = netron?.nodeAt(event);
  if (node) netron.showProperties(node);
});
listen('keydown', (event) => {
  const key = event.key.toLowerCase();
  const command = event.ctrlKey || event.metaKey;
  if (event.altKey || event.target.matches?.('input, textarea')) return;
  if (command && key === 'z') send(event.shiftKey ? 'redo' : 'undo');
  else if (command && key === 'y') send('redo');
  else if (command && key === 'enter') send('run');
  else if (command || event.repeat) return;
  else if (key in KEYS) send('colour', { colour: KEYS[key] });
  else if (key === 'l') send('twins');
  else if (key === 'escape' && (selected.size || pickedAdded)) return select([]);
  // Any other letter begins a word, whose later letters must not act as shortcuts.
  else if (/^[\p{L}\d/*]$/u.test(key)) typeIntoSearchBox(event.key);
  else return;
  event.preventDefault();
});
let settling;
listen('scroll', () => {
  clearTimeout(settling);
  settling = setTimeout(remember, 250);
});

post('componentReady', { apiVersion: 1 });
post('setFrameHeight', { height: 600 }); // The page's style sheet stretches it to the window.
