// What Streamlit's page gets wrong for a workbench.
if (!window.halfwiseKeys) {
  window.halfwiseKeys = true;
  // In a text field, Ctrl+Z undoes the typing and not the plan.
  addEventListener('keydown', (event) => {
    const typing = event.target.matches?.('textarea, input:not([type=checkbox], [type=radio])');
    if (typing && (event.ctrlKey || event.metaKey) && event.key.toLowerCase() === 'z') event.stopPropagation();
  }, true);
  // After a search, the keys go to the graph, so that N overrides what was found and is not typed into the box.
  addEventListener('keyup', (event) => {
    if (event.key === 'Enter' && event.target.closest?.('.st-key-search')) document.querySelector('.st-key-viewer iframe')?.focus();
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
  // By the second click of a double-click, the next override's bin may have moved under the pointer.
  addEventListener('click', (event) => {
    if (event.detail > 1 && event.target.closest?.('[class*="st-key-remove_"]')) event.stopPropagation();
  }, true);
  // A click in the graph's frame never reaches the page, so an open popover would stay over it.
  addEventListener('blur', () => setTimeout(() => {
    if (document.activeElement?.tagName !== 'IFRAME') return;
    document.querySelector('[data-testid=stPopoverButton][aria-expanded=true]')?.click();
  }));
}
