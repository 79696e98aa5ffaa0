// The interactive graph and edge table of page.html. User-supplied text reaches the DOM only as textContent.

const ROWS_PER_PAGE = 200;
const MAX_DRAWN_EDGES = 5000;
const MAX_LABEL_LENGTH = 28;
// With more nodes, only the hubs are labelled, and more of them with each zoom.
const MAX_LABELLED_NODES = 100;
const LABELLED_HUB_COUNT = 50;
const MARGIN = 40;

const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
const graph = getElement("graph");
const compareNames = new Intl.Collator(undefined, { numeric: true }).compare;
const state = { nodes: null, sortColumn: null, sortSign: 1, rowLimit: ROWS_PER_PAGE, zoom: 1, pan: [0, 0] };

function appendElement(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

const isNodeColumn = (column) => column === "source" || column === "target";
const formatHeading = (column) => column.replaceAll("_", " ");

function formatValue(value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value !== "number" || Number.isInteger(value)) return String(value ?? "");
  return Math.abs(value) < 1e-3 ? value.toExponential(1) : value.toPrecision(3);
}

function getThreshold() {
  const column = getElement("threshold-column").value;
  return { column, minimum: (getElement("threshold").value / 100) * data.threshold_maxima[column] };
}

// Return the edges of the current window and lag that pass the threshold.
function filterEdges() {
  const { column, minimum } = getThreshold();
  const windowIndex = getElement("window").selectedIndex;
  const lag = getElement("lag").value;
  return data.edges.filter(
    (edge) =>
      Math.abs(edge[column]) >= minimum &&
      (edge.window ?? -1) === windowIndex &&
      (lag === "all" || edge.lag === Number(lag)),
  );
}

const isSelected = (edge) => !state.nodes || state.nodes.has(edge.source) || state.nodes.has(edge.target);

function drawEdge(edge, points, radius) {
  const [[x0, y0], [x1, y1]] = [points[edge.source], points[edge.target]];
  const colour = data.colours[edge.weight < 0 ? 1 : 0];
  const width = Math.min(radius / 8, 1) * (0.8 + 3.7 * edge.width);
  const group = appendElement(graph, "g", { stroke: colour, opacity: isSelected(edge) ? edge.opacity : 0.05 });
  const isDirected = data.directed || edge.lag > 0;
  const names = [edge.source, edge.target].map((node) => data.nodes[node]).join(isDirected ? " → " : " – ");
  appendElement(group, "title", {}, `${names}${edge.lag ? `, lag ${edge.lag}` : ""}: ${formatValue(edge.weight)}`);
  const style = { class: "edge", "stroke-width": width };
  if (edge.weight < 0) style["stroke-dasharray"] = `${2.6 * width + 1} ${1.1 * width + 1}`;
  if (edge.source === edge.target) {
    appendElement(group, "circle", { ...style, cx: x0, cy: y0, r: radius + 3 * edge.lag });
    return;
  }
  // Directed edges bend left, and further with each lag, so that parallel edges do not coincide.
  const bend = isDirected ? 0.1 + 0.12 * (edge.lag ?? 0) : 0;
  const [controlX, controlY] = [(x0 + x1) / 2 + bend * (y1 - y0), (y0 + y1) / 2 - bend * (x1 - x0)];
  const angle = Math.atan2(y1 - controlY, x1 - controlX);
  const headLength = isDirected ? 0.4 * radius + 2 * width + 2 : 0;
  const [endX, endY] = [x1 - (radius + headLength) * Math.cos(angle), y1 - (radius + headLength) * Math.sin(angle)];
  appendElement(group, "path", { ...style, d: `M${x0},${y0}Q${controlX},${controlY} ${endX},${endY}` });
  if (!isDirected) return;
  appendElement(group, "path", {
    d: `M${headLength},0L0,${0.4 * headLength}V${-0.4 * headLength}Z`,
    transform: `translate(${endX},${endY}) rotate(${(angle * 180) / Math.PI})`,
    fill: edge.determined === false ? "#fff" : colour,
  });
}

// Label the nodes in the given order, above or else below, omitting a label that would overlap an earlier one.
function drawLabels(nodes, points, radius) {
  const boxes = [];
  const limit = points.length > MAX_LABELLED_NODES ? LABELLED_HUB_COUNT * state.zoom : Infinity;
  for (const node of nodes) {
    const [nodeX, nodeY] = points[node];
    if (nodeX < 0 || nodeY < 0 || nodeX > graph.clientWidth || nodeY > graph.clientHeight) continue;
    const characters = [...data.nodes[node]];
    if (characters.length > MAX_LABEL_LENGTH) characters.splice(13, characters.length - 27, "…");
    const halfWidth = 3.5 * characters.length + 3;
    const x = Math.min(Math.max(nodeX, halfWidth), graph.clientWidth - halfWidth);
    const y = [nodeY - radius - 5, nodeY + radius + 14].find((candidate) =>
      boxes.every((box) => Math.abs(box.x - x) > box.halfWidth + halfWidth || Math.abs(box.y - candidate) > 14),
    );
    if (y === undefined) continue;
    appendElement(graph, "text", { x, y }, characters.join(""));
    if (boxes.push({ x, y, halfWidth }) >= limit) return;
  }
}

function drawGraph() {
  const size = [graph.clientWidth, graph.clientHeight];
  const scale = state.zoom * Math.min(...size.map((length, axis) => (length - 2 * MARGIN) / data.extent[axis]));
  const points = data.positions.map((point) =>
    point.map((value, axis) => size[axis] / 2 + state.pan[axis] + scale * value),
  );
  const spacing = (state.zoom * Math.min(...size)) / Math.sqrt(points.length);
  const radius = Math.max(Math.min(0.12 * spacing, 11), 2);
  const edges = filterEdges();
  const selectedEdges = edges.filter(isSelected);
  const drawnEdges = [...selectedEdges, ...edges.filter((edge) => !isSelected(edge))].slice(0, MAX_DRAWN_EDGES);
  const neighbours = selectedEdges.flatMap((edge) => [edge.source, edge.target]);
  const visibleNodes = new Set(state.nodes ? [...state.nodes, ...neighbours] : data.label_order);

  graph.replaceChildren();
  for (const edge of drawnEdges.reverse()) drawEdge(edge, points, radius);
  points.forEach(([cx, cy], node) => {
    const status = state.nodes?.has(node) ? "selected" : visibleNodes.has(node) ? "" : "faded";
    const circle = appendElement(graph, "circle", { cx, cy, r: radius, class: `node ${status}`, "data-node": node });
    appendElement(circle, "title", {}, data.nodes[node]);
  });
  drawLabels(visibleNodes, points, radius);
  if (edges.length > MAX_DRAWN_EDGES) {
    appendElement(graph, "text", { x: size[0] / 2, y: size[1] - 6 }, `The strongest ${MAX_DRAWN_EDGES} edges are drawn`);
  }
}

function compareEdges(first, second) {
  const column = state.sortColumn;
  const [a, b] = [first[column], second[column]];
  if (a === null || b === null) return (a === null) - (b === null);
  return state.sortSign * (isNodeColumn(column) ? compareNames(data.nodes[a], data.nodes[b]) : a - b);
}

function drawTable() {
  const edges = filterEdges().filter(isSelected);
  if (state.sortColumn) edges.sort(compareEdges);
  getElement("rows").replaceChildren();
  for (const edge of edges.slice(0, state.rowLimit)) {
    const row = getElement("rows").insertRow();
    for (const column of data.columns) {
      const cell = appendElement(row, "td", { class: column }, isNodeColumn(column) ? "" : formatValue(edge[column]));
      if (isNodeColumn(column)) {
        appendElement(cell, "button", {}, data.nodes[edge[column]]).onclick = () => selectNode(edge[column]);
      }
    }
  }
  const nodes = [...(state.nodes ?? [])];
  let heading = "All edges";
  if (state.nodes) heading = nodes.length === 1 ? `Neighbours of ${data.nodes[nodes[0]]}` : `${nodes.length} matching nodes`;
  getElement("heading").textContent = heading;
  getElement("count").textContent = `${edges.length} ${edges.length === 1 ? "edge" : "edges"}`;
  getElement("threshold-value").textContent = formatValue(getThreshold().minimum);
  getElement("clear").hidden = !state.nodes;
  getElement("more").hidden = edges.length <= state.rowLimit;
}

function drawPage() {
  state.rowLimit = ROWS_PER_PAGE;
  drawGraph();
  drawTable();
}

// Select the node with index `node`, or clear the selection if it is null.
function selectNode(node) {
  state.nodes = node === null ? null : new Set([node]);
  getElement("search").value = data.nodes[node] ?? "";
  drawPage();
}

// Select the node whose name is the query, or else all those whose names contain it, ignoring case.
function searchNodes() {
  const query = getElement("search").value;
  const matches = data.nodes.includes(query)
    ? [data.nodes.indexOf(query)]
    : [...data.nodes.keys()].filter((node) => data.nodes[node].toLowerCase().includes(query.trim().toLowerCase()));
  state.nodes = query.trim() ? new Set(matches) : null;
  drawPage();
}

function sortTable(column, header) {
  state.sortSign = column === state.sortColumn ? -state.sortSign : isNodeColumn(column) ? 1 : -1;
  state.sortColumn = column;
  for (const other of getElement("columns").children) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", state.sortSign > 0 ? "ascending" : "descending");
  drawTable();
}

// Zoom about the pointer.
function zoomGraph(event) {
  event.preventDefault();
  const zoom = Math.min(Math.max(state.zoom * Math.exp(-event.deltaY / 400), 1), 50);
  const box = graph.getBoundingClientRect();
  const pointer = [event.clientX - box.x - box.width / 2, event.clientY - box.y - box.height / 2];
  state.pan = zoom === 1 ? [0, 0] : pointer.map((value, axis) => value + ((state.pan[axis] - value) * zoom) / state.zoom);
  state.zoom = zoom;
  drawGraph();
}

// Pan while the pointer moves; if it is released where it was pressed, select the node there.
function startDrag(press) {
  const [startPan, node] = [state.pan, press.target.dataset.node];
  const getOffset = (event) => [event.clientX - press.clientX, event.clientY - press.clientY];
  graph.setPointerCapture(press.pointerId);
  graph.onpointermove = (event) => {
    state.pan = getOffset(event).map((offset, axis) => startPan[axis] + offset);
    drawGraph();
  };
  graph.onpointerup = graph.onpointercancel = (event) => {
    graph.onpointermove = null;
    if (Math.hypot(...getOffset(event)) < 4) selectNode(node === undefined ? null : Number(node));
  };
}

for (const name of data.nodes) appendElement(getElement("node-names"), "option", { value: name });
for (const label of data.windows) appendElement(getElement("window"), "option", {}, label);
for (const column of data.threshold_columns) {
  const label = column.endsWith("weight") ? `|${formatHeading(column)}|` : formatHeading(column);
  appendElement(getElement("threshold-column"), "option", { value: column }, label);
}
for (const column of data.columns) {
  const header = appendElement(getElement("columns"), "th", { class: column, scope: "col" });
  appendElement(header, "button", {}, formatHeading(column)).onclick = () => sortTable(column, header);
}
const lags = [...new Set(data.edges.map((edge) => edge.lag ?? 0))].sort((a, b) => a - b);
for (const lag of ["all", ...lags]) appendElement(getElement("lag"), "option", {}, lag);
getElement("lag-control").hidden = !lags.some((lag) => lag > 0);
getElement("window-control").hidden = !data.windows.length;
getElement("search").oninput = searchNodes;
for (const id of ["threshold", "threshold-column", "window", "lag"]) getElement(id).oninput = drawPage;
getElement("clear").onclick = () => selectNode(null);
getElement("more").onclick = () => {
  state.rowLimit += ROWS_PER_PAGE;
  drawTable();
};
graph.addEventListener("wheel", zoomGraph, { passive: false });
graph.onpointerdown = startDrag;
new ResizeObserver(drawGraph).observe(graph);
drawPage();
