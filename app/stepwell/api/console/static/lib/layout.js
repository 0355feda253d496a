// A layered drawing of a directed graph: turn cycles around, rank, order each rank, place, then route the edges.

const GAP = { across: 26, down: 38, loop: 26, port: 14 };
const SWEEPS = 8;

/** Gives each node (`{id, width, height}`) its centre as `x` and `y`, and each edge (`{source, target}`) a `path`. */
export function layOut(nodes, edges) {
  const byId = new Map(nodes.map((node) => [node.id, Object.assign(node, { above: [], below: [], rank: 0 })]));
  const loops = edges.filter((edge) => edge.source === edge.target);
  const links = edges
    .filter((edge) => edge.source !== edge.target)
    .map((edge) => ({ edge, top: byId.get(edge.source), bottom: byId.get(edge.target) }));
  for (const { source } of loops) byId.get(source).margin = GAP.loop;
  const ranks = fillRanks(rank(nodes, links), links);
  order(ranks);
  const size = place(ranks);
  for (const link of links) link.edge.path = route(link);
  for (const edge of loops) edge.path = loop(byId.get(edge.source));
  return size;
}

/** Reverses the links that close a cycle, then puts each node below all that lead to it. Returns them in that order. */
function rank(nodes, links) {
  const [outgoing, open, finished] = [Map.groupBy(links, (link) => link.top), new Set(), new Set()];
  const visit = (node) => {
    if (finished.has(node)) return;
    open.add(node);
    for (const link of outgoing.get(node) ?? []) {
      if (open.has(link.bottom)) Object.assign(link, { top: link.bottom, bottom: node, reversed: true });
      else visit(link.bottom);
    }
    open.delete(node);
    finished.add(node);
  };
  [...nodes.filter((node) => node.first), ...nodes].forEach(visit);
  const [sorted, downward] = [[...finished].reverse(), Map.groupBy(links, (link) => link.top)];
  for (const node of sorted) {
    for (const { bottom } of downward.get(node) ?? []) bottom.rank = Math.max(bottom.rank, node.rank + 1);
  }
  const last = nodes.find((node) => node.last && !downward.has(node));
  if (last) last.rank = Math.max(...nodes.map((node) => (node === last ? 0 : node.rank + 1)));
  return sorted;
}

/** A link gets a waypoint in each rank that it crosses, which keeps it clear of the nodes there. */
function fillRanks(nodes, links) {
  const ranks = [];
  const add = (node) => (ranks[node.rank] ??= []).push(node);
  nodes.toReversed().forEach(add);
  for (const link of links) {
    const chain = [link.top];
    for (let rank = link.top.rank + 1; rank < link.bottom.rank; rank++) {
      chain.push({ rank, width: 0, height: 0, above: [], below: [] });
      add(chain.at(-1));
    }
    chain.push(link.bottom);
    link.hops = chain.slice(1).map((lower, index) => ({ upper: chain[index], lower }));
    for (const hop of link.hops) {
      hop.upper.below.push(hop);
      hop.lower.above.push(hop);
    }
  }
  return ranks.filter(Boolean);
}

const mean = (numbers, otherwise) => (numbers.length ? numbers.reduce((a, b) => a + b) / numbers.length : otherwise);
const uppers = (node) => node.above.map((hop) => hop.upper);
const lowers = (node) => node.below.map((hop) => hop.lower);
const breadth = (node) => node.width + 2 * (node.margin ?? 0);

/** Sweeps down and up, sorting each rank by where its neighbours are, and keeps the order with fewest crossings. */
function order(ranks) {
  const number = (row) => row.forEach((node, index) => (node.order = index - row.length / 2));
  let best = { crossings: Infinity };
  ranks.forEach(number);
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    const [rows, neighbours] = sweep % 2 ? [ranks.toReversed(), lowers] : [ranks, uppers];
    for (const row of rows) {
      for (const node of row)
        node.pull = mean(
          neighbours(node).map((other) => other.order),
          node.order,
        );
      number(row.sort((a, b) => a.pull - b.pull));
    }
    const crossings = ranks.reduce((sum, row) => sum + crossingsBelow(row), 0);
    if (crossings < best.crossings) best = { crossings, ranks: ranks.map((row) => [...row]) };
  }
  best.ranks.forEach((row, index) => number((ranks[index] = row)));
}

function crossingsBelow(row) {
  const hops = row.flatMap((node) => node.below);
  const crossing = (a) => hops.filter((b) => a.upper.order < b.upper.order && a.lower.order > b.lower.order).length;
  return hops.reduce((sum, hop) => sum + crossing(hop), 0);
}

function place(ranks) {
  let y = 0;
  for (const row of ranks) {
    const band = Math.max(...row.map((node) => node.height));
    for (const node of row) Object.assign(node, { band, x: 0, y: y + band / 2 });
    y += band + GAP.down;
  }
  for (let sweep = 0; sweep < 4 * SWEEPS; sweep++) {
    for (const row of sweep % 2 ? ranks.toReversed() : ranks) {
      spread(row, (node) =>
        mean(
          [...uppers(node), ...lowers(node)].map((other) => other.x),
          node.x,
        ),
      );
    }
  }
  const nodes = ranks.flat();
  const left = Math.min(...nodes.map((node) => node.x - breadth(node) / 2));
  for (const node of nodes) node.x -= left;
  return { width: Math.max(...nodes.map((node) => node.x + breadth(node) / 2)), height: y - GAP.down };
}

/** Puts each node as near to where it wants to be as its neighbours allow: those that collide move as one block. */
function spread(row, wanted) {
  const blocks = [];
  let edge = 0;
  for (const node of row) {
    node.offset = edge + breadth(node) / 2;
    edge += breadth(node) + GAP.across;
    let block = { nodes: [node], shifts: [wanted(node) - node.offset] };
    while (blocks.length && mean(blocks.at(-1).shifts) > mean(block.shifts)) {
      const before = blocks.pop();
      block = { nodes: [...before.nodes, ...block.nodes], shifts: [...before.shifts, ...block.shifts] };
    }
    blocks.push(block);
  }
  for (const { nodes, shifts } of blocks) for (const node of nodes) node.x = node.offset + mean(shifts);
}

/** Edges that meet one side of a node are spread along it, in the order in which they arrive. */
function port(node, hops, hop, farEnd) {
  const index = hops.toSorted((a, b) => a[farEnd].x - b[farEnd].x).indexOf(hop);
  const step = Math.min(GAP.port, Math.max(0, node.width - GAP.port) / hops.length);
  return node.x + (index - (hops.length - 1) / 2) * step;
}

function route({ hops, reversed }) {
  const points = hops.flatMap((hop) => {
    const { upper, lower } = hop;
    const [from, to] = [port(upper, upper.below, hop, "lower"), port(lower, lower.above, hop, "upper")];
    return [
      [from, upper.y + upper.height / 2],
      [from, upper.y + upper.band / 2],
      [to, lower.y - lower.band / 2 - 7],
      [to, lower.y - lower.height / 2],
    ];
  });
  if (reversed) {
    // The straight stretch that carries the arrowhead belongs at the other end.
    points[1][1] += 7;
    points.reverse();
  }
  const curves = points.slice(1).map(([x, y], index) => {
    const [fromX, fromY] = points[index];
    return x === fromX ? `L${x},${y}` : `C${fromX},${(fromY + y) / 2} ${x},${(fromY + y) / 2} ${x},${y}`;
  });
  return `M${points[0]} ${curves.join(" ")}`;
}

function loop({ x, y, width }) {
  const side = x + width / 2;
  return `M${side},${y - 7} C${side + GAP.loop},${y - 16} ${side + GAP.loop},${y + 12} ${side + 6},${y + 8} l-6,-1`;
}
