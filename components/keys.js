// What Streamlit's page gets wrong for a workbench.
if (!window.halfwiseKeys) {
  window.halfwiseKeys = true;
  // In a text field, Ctrl+Z undoes the typing and not the plan.
  addEventListener('keydown', (event) => {
    const typing = event.target.matches?.('textarea, input:not([type=checkbox], [type=radio])');
    if (typing && (event.ctrlKey || event.metaKey) && event.key.toLowerCase() === 'z') event.stopPropagation();
  }, true);
  // The graph's frame sends the search, so that the keys which follow it arrive in order.
  addEventListener('keyup', ({ key, target }) => {
    if (key !== 'Enter' || !target.matches?.('.st-key-search input')) return;
    const searched = new CustomEvent('halfwise:search', { detail: target.value });
    document.querySelector('.st-key-viewer iframe')?.contentWindow.dispatchEvent(searched);
  }, true);
  // The page makes room for the bar at its bottom, so that no notice covers a control.
  const sizes = new ResizeObserver(([{ target }]) => document.body.style.setProperty('--dock', `${target.offsetHeight}px`));
  let dock;
  const watch = () => {
    if (dock?.isConnected || !(dock = document.querySelector('.st-key-bottom'))) return;
    sizes.disconnect();
    sizes.observe(dock);
  };
  new MutationObserver(watch).observe(document.body, { childList: true, subtree: true });
  watch();
  // By the second click of a double-click, another button may have moved under the pointer. Only steps repeat.
  const steps = '.st-key-undo, .st-key-redo, .st-key-stepper';
  addEventListener('click', (event) => {
    if (event.detail > 1 && event.target.closest?.('.stButton') && !event.target.closest(steps)) event.stopPropagation();
  }, true);
  // A click in the graph's frame never reaches the page, so an open popover would stay over it.
  addEventListener('blur', () => setTimeout(() => {
    if (document.activeElement?.tagName !== 'IFRAME') return;
    document.querySelector('[data-testid=stPopoverButton][aria-expanded=true]')?.click();
  }));
}
