// What surrounds the drawing: the legend, the excerpt bar and the scope tree. Text goes in as text, never as markup.

const SLOW_SECONDS = 3; // About when Netron reports a layout as slow.

const make = (tag, properties = {}, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};

// A shade is one letter a node: `a` is the legend's first entry, and a capital marks an override.
export const shadeOf = (shades, node) => (shades.charCodeAt(node) | 32) - 97;
export const isOverridden = (shades, node) => shades.charCodeAt(node) < 97;

export function mountChrome(send) {
  const [wait, legend, bar, tree] = ['wait', 'legend', 'bar', 'tree'].map((id) => make('div', { id }));
  let clock;
  function waiting(slow) {
    clearInterval(clock);
    const start = Date.now();
    const tell = () => {
      wait.textContent = `Still laying out the graph… ${Math.round((Date.now() - start) / 1000) + SLOW_SECONDS} s. `
        + 'The Nodes page lists and edits the same nodes meanwhile.';
    };
    wait.textContent = 'Drawing the graph…';
    if (slow) {
      tell();
      clock = setInterval(tell, 1000);
    }
  }
  waiting(false);
  document.body.append(wait, legend, bar, tree);

  const unfolded = new Set();
  let args, scopes, children, treeWanted, treeKey;

  // How many nodes of each shade every scope holds. A parent is listed before its children.
  function tally() {
    const counts = scopes.map(() => args.legend.map(() => 0));
    for (let at = scopes.length - 1; at >= 0; at--) {
      const { own, parent } = scopes[at];
      for (const node of own) counts[at][shadeOf(args.shades, node)]++;
      if (parent !== null) counts[at].forEach((count, shade) => { counts[parent][shade] += count; });
    }
    return counts;
  }

  function drawLegend(counts) {
    const entries = args.legend.map(({ label, fill, always }, shade) => (counts[shade] || always) && make(
      'button',
      { title: 'Select these nodes. The count includes Constants, which are drawn inside the nodes that read them.', disabled: !counts[shade], onclick: () => send('shade', { shade }) },
      make('i', { style: `background:${fill}` }), label, make('small', {}, counts[shade].toLocaleString('en')),
    ));
    legend.replaceChildren(
      ...entries.filter(Boolean),
      make('span', { className: 'key' }, '◆ overridden'),
      ...Object.values(args.scales).slice(0, 1).map((scale) => make('span', { className: 'key' }, make('b', {}, scale), 'rescaled')),
    );
  }

  function drawBar() {
    const button = (label, title, onclick, disabled = false) => make('button', { title, onclick, disabled }, label);
    const toggle = () => { treeWanted = !treeShown(); draw(); };
    const { excerpt } = args;
    bar.replaceChildren(button(treeShown() ? '◂ Scopes' : 'Scopes ▸', 'The model by scope', toggle));
    if (excerpt) bar.append(
      make('span', { title: excerpt.label }, make('bdi', {}, excerpt.label)),
      button('‹', 'Earlier nodes', () => send('page', { step: -1 }), !excerpt.earlier),
      button('›', 'Later nodes', () => send('page', { step: 1 }), !excerpt.later),
    );
    if (excerpt?.whole) bar.append(button('Draw all', 'Draw the whole graph', () => send('whole')));
    if (args.source) bar.append(make('p', { className: 'source', title: args.source }, args.source));
    if (args.measurable) bar.append(button('Measure it', 'Measure the current plan', () => send('measure')));
  }

  function row(at, depth, counts) {
    const { label } = scopes[at];
    const fold = () => { if (!unfolded.delete(at)) unfolded.add(at); draw(); };
    const open = () => { unfolded.add(at); send('scope', { scope: at }); draw(); };
    const parts = args.legend.map(({ label }, shade) => counts[at][shade] && `${counts[at][shade]} ${label}`).filter(Boolean);
    return make(
      'div', { className: `scope${at === args.excerpt?.scope ? ' current' : ''}${at === args.picked_scope ? ' chosen' : ''}`, style: `padding-left:${2 + depth * 10}px` },
      make('button', { className: 'fold', disabled: !children[at].length, onclick: fold, ariaLabel: 'Fold' }, unfolded.has(at) ? '▼' : '▶'),
      make('button', { className: 'name', title: at ? `Draw and select ${label}` : 'Draw the whole model', onclick: open }, make('bdi', {}, label)),
      make(
        'button', { className: 'mix', title: `Select all: ${parts.join(', ')}`, onclick: () => send('select_scope', { scope: at }) },
        ...args.legend.map(({ fill }, shade) => counts[at][shade] && make('i', { style: `background:${fill};flex:${counts[at][shade]}` })).filter(Boolean),
      ),
    );
  }

  function drawTree(counts) {
    const rows = [];
    for (const stack = [[0, 0]]; stack.length;) {
      const [at, depth] = stack.pop();
      rows.push(row(at, depth, counts));
      if (unfolded.has(at)) stack.push(...children[at].map((child) => [child, depth + 1]).reverse());
    }
    tree.replaceChildren(...rows);
  }

  const treeShown = () => treeWanted ?? (Boolean(args.excerpt) || (scopes.length > 15 && innerWidth > 800));

  function draw() {
    // Redrawing for nothing would swallow a click that is half made.
    const key = JSON.stringify([args.shades, args.scales, args.legend, args.source, args.measurable, args.excerpt, args.picked_scope, treeShown(), [...unfolded]]);
    if (key === treeKey) return;
    treeKey = key;
    const counts = tally();
    document.documentElement.classList.toggle('with-tree', treeShown());
    drawLegend(counts[0]);
    drawBar();
    if (treeShown()) drawTree(counts);
  }

  return {
    waiting,
    setScopes(list) {
      scopes = list;
      children = list.map(() => []);
      list.forEach(({ parent }, at) => children[parent]?.push(at));
      unfolded.clear();
      treeKey = null;
      // Open the way to the widest fan near the top: the layers, as a rule.
      const size = list.map(({ own }) => own.length);
      for (let at = list.length - 1; at > 0; at--) size[list[at].parent] += size[at];
      for (let at = 0; at !== undefined; at = children[at].find((child) => size[child] > size[at] * 0.6)) unfolded.add(at);
    },
    update(newest) {
      args = newest;
      if (scopes) draw();
    },
    fail(message) {
      clearInterval(clock);
      document.body.className = 'welcome spinner';
      wait.textContent = message;
    },
  };
}
