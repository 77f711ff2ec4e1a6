try {
  await loadData();
  readHistory();
  buildShell();
  buildTimeline();
  render();
  document.body.dataset.ready = "";
} catch (error) {
  fill(byId("view"), emptyNote("This page cannot be shown. It may have been cut short on its way here, or the browser may be older than 2024."));
  throw error;
}
