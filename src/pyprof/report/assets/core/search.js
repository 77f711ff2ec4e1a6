// Marks what the search finds in a view. A view leaves out the rows whose names do not match, but the search is also
// for what no row is chosen by: a figure, a heading, a caller in a side table.

/** These have their text in several elements, such as the tokens of a line, and are searched as a whole too. */
const SEARCHED_WHOLE = "td, dd, p, strong, code, .name, .detail, .code-label, .share";
const FILTERED_ROWS = "tbody tr, .finding, .notes li";
const MOST_MARKS = 2000;

/** Gives the innermost elements whose text matches. */
function matchingElements(element, matches) {
  if (element.matches(".no-match, #found, #next-found")) return [];
  const inner = [...element.children].flatMap((child) => matchingElements(child, matches));
  const hasText = element.matches(SEARCHED_WHOLE) || [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE);
  return inner.length || !hasText || !matches(element.textContent) ? inner : [element];
}

/** Fills an element with a view: with all of it, if the search finds text there that its filtered form has lost. */
function fillSearched(element, view) {
  const matches = searcher();
  const shown = () => matchingElements(fill(element, view.render()), matches);
  if (!matches) return fill(element, view.render());
  let found = shown();
  if (!element.querySelector("#flame") && !found.some((each) => each.closest(FILTERED_ROWS))) {
    const [filtered, hasRows] = [[...element.childNodes], element.querySelector(FILTERED_ROWS)];
    const inWhole = unfiltered(shown);
    if (inWhole.length > (hasRows ? found.length : 0)) found = inWhole;
    else fill(element, filtered);
  }
  for (const each of found.slice(0, MOST_MARKS)) each.classList.add("match");
  return element;
}
