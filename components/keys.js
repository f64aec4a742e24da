// What Streamlit's page gets wrong for a workbench.
if (!window.halfwiseKeys) {
  window.halfwiseKeys = true;
  // In a text field, Ctrl+Z undoes the typing and not the plan.
  addEventListener('keydown', (event) => {
    const typing = event.target.matches?.('textarea, input:not([type=checkbox], [type=radio])');
    if (typing && (event.ctrlKey || event.metaKey) && event.key.toLowerCase() === 'z') event.stopPropagation();
  }, true);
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
