// Everything that depends on Netron's internals is in this file.

// Netron imports these one after another as it opens a model; asking for them at once is quicker.
const LATER = ['onnx', 'onnx-proto', 'protobuf', 'flatbuffers', 'json', 'text', 'zip'];

const LANDMARKS = 40; // More than the nodes of one fusion.

const tagOf = (node) => node?.metadata?.find?.((entry) => entry.name === 'node_index')?.value;

// The workbench has one light theme, whatever the system prefers.
function dropDarkRules(sheet) {
  for (let at = sheet.cssRules.length - 1; at >= 0; at--) {
    if (sheet.cssRules[at].conditionText?.includes('prefers-color-scheme')) sheet.deleteRule(at);
  }
}

// Borrows the markup and styles of Netron's page, without its start-up script or its release date.
async function adoptPage(root) {
  const response = await fetch(new URL('index.html', root));
  if (!response.ok) throw new Error(`Netron's files are not served (${response.status}).`);
  const page = new DOMParser().parseFromString(await response.text(), 'text/html');
  const sheet = Object.assign(document.createElement('link'), {
    rel: 'stylesheet', href: new URL('grapher.css', root),
  });
  // Node sizes are measured from styled text, so the sheet must load before the first layout.
  const loaded = new Promise((resolve, reject) => Object.assign(sheet, { onload: resolve, onerror: reject }));
  document.head.prepend(sheet, ...page.head.querySelectorAll('style'));
  document.body.replaceWith(page.body);
  await loaded;
  [...document.styleSheets].forEach(dropDarkRules);
}

// Starts Netron. `onBuild(element)` runs for each tagged node that it creates, in any graph.
// `onSlowLayout(true)` runs when a layout has taken some seconds, and `onSlowLayout(false)` when that one ends.
export async function startNetron(root, onBuild, onSlowLayout) {
  const text = async (file) => (await fetch(new URL(file, root))).text();
  const operators = text('onnx-metadata.json'); // Six megabytes: fetch them while the scripts load.
  const load = (name) => import(new URL(`${name}.js`, root));
  const [base, browser, grapher, { View }] = await Promise.all([
    ...['base', 'browser', 'grapher', 'view'].map(load), adoptPage(root), ...LATER.map(load),
  ]);

  class Host extends browser.Host {
    // Netron's own version runs the expiry check, the consent dialog and telemetry.
    async view(view) { this._view = view; }
    async start() {}
    event() {}
    exception(error) { console.error(error); }
    openURL() {}
    // Netron takes a message that returns for a press of its button, so the offer to cancel a slow layout never returns.
    message(text, alert, button) {
      onSlowLayout(button === 'Cancel');
      return button === 'Cancel' ? new Promise(() => {}) : Promise.resolve();
    }
    get type() { return 'Embedded'; } // Skips preloading the readers of other formats.
    worker(id) { return new Worker(new URL(`${id}.js`, root), { type: 'module' }); }
    asset(file) { return file === 'onnx-metadata.json' ? operators : text(file); }
  }

  const modelNodes = new WeakMap();
  const build = grapher.Node.prototype.build;
  grapher.Node.prototype.build = function (...args) {
    build.apply(this, args);
    const tag = tagOf(this.value);
    if (tag === undefined) return;
    Object.assign(this.element.dataset, { node: tag, id: this.value.name });
    this.definition?.element.classList.add('opens-function');
    modelNodes.set(this.element, this.value);
    onBuild(this.element);
  };

  // Netron brackets a weight's shape with CJK characters, which are boxes on a machine without such a font.
  const buildArgument = grapher.Argument.prototype.build;
  grapher.Argument.prototype.build = function (...args) {
    if (typeof this.content === 'string') this.content = this.content.replace(/^\u3008(.*)\u3009$/, '\u00a0\u00a0$1');
    buildArgument.apply(this, args);
  };

  const host = new Host();
  const view = new View(host);
  await view.start();
  const canvas = document.getElementById('target');
  canvas.focus = () => {}; // Netron takes the focus after each layout, even from a half-typed search.

  // Netron zooms about the pointer as if its drawing began at the frame's left edge.
  canvas.addEventListener('wheel', (event) => {
    Object.defineProperty(event, 'pageX', { value: event.pageX - canvas.offsetLeft });
  }, { capture: true, passive: true });

  const drawn = (tag) => document.querySelector(`[data-node="${tag}"]`);

  // The graphs that enclose a node, innermost first.
  function pathTo(graph, tag) {
    for (const node of graph.nodes) {
      if (tagOf(node) === String(tag)) return [graph];
      for (const attribute of node.attributes) {
        const path = attribute.type === 'graph' && attribute.value && pathTo(attribute.value, tag);
        if (path) return [...path, graph];
      }
    }
    return null;
  }

  async function enter(tag) {
    const path = view.model && !drawn(tag) && pathTo(view.model.modules[0], tag);
    if (path) await view._updateActiveTarget(path.map((target) => ({ target })));
    return drawn(tag);
  }

  // Where a node's centre lies, from the centre of the visible part.
  function offset(element) {
    const [node, frame] = [element.getBoundingClientRect(), canvas.getBoundingClientRect()];
    return {
      x: node.x + node.width / 2 - frame.x - canvas.clientWidth / 2,
      y: node.y + node.height / 2 - frame.y - canvas.clientHeight / 2,
    };
  }

  function moveTo(element, { x, y }) {
    const now = offset(element);
    canvas.scrollBy({ left: now.x - x, top: now.y - y, behavior: 'instant' });
  }

  return {
    async open(bytes) {
      view.show('welcome spinner');
      await view.open({
        identifier: 'model.onnx',
        stream: new base.BinaryStream(bytes),
        asset: (file) => host.asset(file),
        require: (id) => host.require(id),
        fetch: async (file) => { throw new Error(`'${file}' is not available in the viewer.`); },
        error: (error) => host.exception(error),
      });
      if (!view.model) throw new Error('its layout did not finish');
    },

    // Brings a node into view, entering its subgraph if needed.
    async reveal(tag) {
      const element = await enter(tag);
      if (!element) return;
      const { x, y } = offset(element);
      if (Math.abs(x) > canvas.clientWidth * 0.4 || Math.abs(y) > canvas.clientHeight * 0.4) moveTo(element, { x: 0, y: 0 });
    },

    // The zoom, and the source nodes nearest the centre: enough to find the same place in another drawing, even in
    // one that has fused most of them away.
    place() {
      if (!view.target) return null;
      const landmarks = [...document.querySelectorAll('[data-node]:not(.added)')]
        .map((element) => ({ tag: element.dataset.node, ...offset(element) }))
        .sort((one, other) => Math.hypot(one.x, one.y) - Math.hypot(other.x, other.y))
        .slice(0, LANDMARKS);
      return landmarks.length ? { landmarks, zoom: view.target.zoom } : null;
    },

    async restore({ landmarks = [], zoom }) {
      const landmark = landmarks.find(({ tag }) => view.model && pathTo(view.model.modules[0], tag));
      const element = landmark && await enter(landmark.tag);
      if (view.target) view.target.zoom = zoom;
      // The nearest keeps its position. Another may have been out of sight, so it goes to the centre.
      if (element) moveTo(element, landmark === landmarks[0] ? landmark : { x: 0, y: 0 });
    },

    // The tagged node under an event, unless the event belongs to one of Netron's own buttons.
    nodeAt(event) {
      const element = event.target.closest?.('.graph-node');
      return element?.dataset.node && !event.target.closest('.opens-function') ? element : null;
    },

    isBackground: (event) => ['background', 'canvas'].includes(event.target.id),
    showProperties: (element) => view.showNodeProperties(modelNodes.get(element)),
  };
}
