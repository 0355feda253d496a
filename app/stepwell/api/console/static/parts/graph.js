// The graph as SVG, with each subgraph in a box of its own.

import { h, svg } from "../lib/dom.js";
import { clip } from "../lib/format.js";
import { layOut } from "../lib/layout.js";

const [START, END] = ["__start__", "__end__"];
const NODE = { height: 32, padding: 14, letter: 7.25, letters: 40, wrap: 22, line: 15 };
const BOX = { side: 18, top: 30, bottom: 14 };
const [MARGIN, LEAST_FIT, ZOOM_STEP] = [12, 0.6, 1.25];

/** `drawing` is the server's, with subgraphs opened. `light(states)` takes a Map from a node's path to its state. */
export function graphPart(drawing) {
  const shapes = new Map();
  const edges = drawing.edges.map((edge) => ({
    ...edge,
    source: edge.source.split(":"),
    target: edge.target.split(":"),
  }));
  const level = drawLevel(
    drawing.nodes.map((node) => node.id.split(":")),
    edges,
    "",
    shapes,
  );
  const [width, height] = [level.width + 2 * MARGIN, level.height + 2 * MARGIN];
  const head = { id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" };
  const picture = svg("svg.graph", { viewBox: `${-MARGIN} ${-MARGIN} ${width} ${height}`, "aria-label": "Graph" }, [
    svg("marker", head, svg("path", { d: "M0,0.5 L8,4 L0,7.5 z" })),
    level.content,
  ]);
  const canvas = h("div.canvas", picture);
  let scale = 1;
  const zoom = (to) => picture.setAttribute("width", width * (scale = to));
  const fit = () =>
    zoom(Math.max(LEAST_FIT, Math.min(1.1, (canvas.offsetWidth - 32) / width, (canvas.offsetHeight - 32) / height)));
  new ResizeObserver(fit).observe(canvas, { box: "border-box" });
  const control = (label, name, onclick) => h("button.quiet", { "aria-label": name, onclick }, label);
  const controls = h("div.zoom", [
    control("−", "Zoom out", () => zoom(scale / ZOOM_STEP)),
    control("Fit", "Fit the graph", fit),
    control("+", "Zoom in", () => zoom(scale * ZOOM_STEP)),
  ]);
  const light = (states) => shapes.forEach((shape, path) => (shape.dataset.state = states.get(path) ?? ""));
  return { element: h("div.drawing", canvas, controls), light };
}

/** Paths are relative to this level. A subgraph is laid out first, and is then one large node. */
function drawLevel(paths, edges, prefix, shapes) {
  const nodes = [...Map.groupBy(paths, (path) => path[0])].map(([name, members]) => {
    const inner = members.filter((path) => path.length > 1).map((path) => path.slice(1));
    if (!inner.length) return name === START || name === END ? terminal(name, prefix) : plain(name);
    const within = edgesWithin(name, edges);
    const ends = within.flatMap((edge) => [edge.source, edge.target]);
    return box(name, drawLevel([...inner, ...ends], within, `${prefix}${name}:`, shapes));
  });
  const outer = edges
    .filter(({ source, target }) => source[0] !== target[0] || source.length === 1)
    .map((edge) => ({ ...edge, source: edge.source[0], target: edge.target[0] }));
  const distinct = [...new Map(outer.map((edge) => [`${edge.source}:${edge.target}`, edge])).values()];
  const size = layOut(nodes, distinct);
  const placed = nodes.map(({ id, x, y, width, height, shape }) => {
    shape.setAttribute("transform", `translate(${x - width / 2} ${y - height / 2})`);
    shapes.set((shape.dataset.node = prefix + id), shape);
    return shape;
  });
  return { ...size, content: [distinct.map(drawEdge), placed] };
}

/** Inside a box, an edge from outside comes from the subgraph's own start, and one that leaves goes to its end. */
function edgesWithin(name, edges) {
  const inside = (path) => (path[0] === name && path.length > 1 ? path.slice(1) : undefined);
  return edges.flatMap((edge) => {
    const [source, target] = [inside(edge.source), inside(edge.target)];
    if (source && target) return [{ ...edge, source, target }];
    if (target && target[0] !== START) return [{ source: [START], target }];
    return source && source[0] !== END ? [{ source, target: [END] }] : [];
  });
}

function drawEdge({ path, conditional, data }) {
  const line = svg(conditional ? "path.edge.conditional" : "path.edge", { d: path, "marker-end": "url(#arrow)" });
  if (data == null) return line;
  const middle = line.getPointAtLength(line.getTotalLength() / 2);
  return [line, svg("text.edge-label", { x: middle.x, y: middle.y }, clip(String(data), 20))];
}

function labelled(selector, id, lines, width, height) {
  const middle = (index) => height / 2 + (index - (lines.length - 1) / 2) * NODE.line;
  const text = lines.map((line, index) => svg("text", { x: width / 2, y: middle(index) }, line));
  const rect = svg("rect", { width, height, rx: selector === "g.node" ? 7 : height / 2 });
  return { id, width, height, shape: svg(selector, svg("title", id), rect, text) };
}

/** A long name such as `SomeMiddleware.after_model` breaks at its dot. */
function plain(name) {
  const lines = (name.length > NODE.wrap ? name.split(/(?=\.[^.]+$)/) : [name]).map((line) => clip(line, NODE.letters));
  const width = Math.max(...lines.map((line) => line.length)) * NODE.letter + 2 * NODE.padding;
  return labelled("g.node", name, lines, Math.max(72, width), NODE.height + (lines.length - 1) * NODE.line);
}

function terminal(name, nested) {
  const [label, width, height] = nested ? ["", 10, 10] : [name === START ? "start" : "end", 52, 22];
  return { ...labelled("g.node.terminal", name, [label], width, height), first: name === START, last: name === END };
}

function box(name, level) {
  const width = Math.max(level.width, name.length * NODE.letter) + 2 * BOX.side;
  const height = level.height + BOX.top + BOX.bottom;
  const shape = svg("g.box", [
    svg("rect", { width, height, rx: 10 }),
    svg("text", { x: 11, y: 18 }, name),
    svg("g", { transform: `translate(${(width - level.width) / 2} ${BOX.top})` }, level.content),
  ]);
  return { id: name, width, height, shape };
}
