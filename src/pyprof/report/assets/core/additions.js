// What an instrument's view.js can add to the page. It does so as it loads, which is before the data is read.

/** Views, which shell.js describes. */
const VIEWS = [];
/** Rows of a lane: {label, order, track(lane)}. If `leads()`, processes start closed, and a rank's row stays in sight. */
const LANE_ROWS = [];
/** Sources of threads' states: {title, order, looks, lookOf(key), table()}. The first is drawn. */
const THREAD_STATES = [];
/** Functions that give the stretches in which data is missing, each as [start, end, text]. */
const LOSSES = [];
/** Functions that give a column for the table of threads. */
const THREAD_COLUMNS = [];
/** Functions that may insert, in the list of metrics, one that is a sum of others. */
const METRIC_SUMS = [];
/** Functions from the chosen metric and the selection to a remark beside the tools, or nothing. */
const METRIC_REMARKS = [];
