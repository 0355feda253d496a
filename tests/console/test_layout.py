"""The drawing of graphs, on random ones with cycles, loops and loose nodes."""

import json
import random
from itertools import combinations

LAY_OUT = """async (graphs) => {
  const { layOut } = await import("./console/lib/layout.js");
  const line = document.createElementNS("http://www.w3.org/2000/svg", "path");
  const trace = ({ path }) => {
    line.setAttribute("d", path);
    const points = Array.from({ length: 21 }, (_, n) => line.getPointAtLength(line.getTotalLength() * n / 20));
    return points.map(({ x, y }) => [x, y]);
  };
  return JSON.stringify(graphs.map(([nodes, edges]) => {
    layOut(nodes, edges);
    return [nodes.map(({ x, y, width, height }) => [x, y, width, height]), edges.map(trace)];
  }));
}"""


def random_graph(chance):
    count = chance.randint(1, 12)
    nodes = [{"id": n, "width": chance.randint(40, 240), "height": chance.choice([32, 32, 150])} for n in range(count)]
    nodes[0]["first"] = nodes[-1]["last"] = True
    pairs = {(chance.randrange(count), chance.randrange(count)) for _ in range(chance.randint(0, 2 * count))}
    return nodes, [{"source": source, "target": target} for source, target in sorted(pairs)]


def outside_by(point, box):
    x, y, width, height = box
    return max(abs(point[0] - x) - width / 2, abs(point[1] - y) - height / 2)


def test_nodes_never_overlap_and_edges_join_their_ends_without_crossing_a_node(page, visit):
    visit("inbox")
    graphs = [random_graph(random.Random(seed)) for seed in range(60)]
    for (_, edges), (boxes, traces) in zip(graphs, json.loads(page.evaluate(LAY_OUT, graphs)), strict=True):
        for a, b in combinations(boxes, 2):
            assert abs(a[0] - b[0]) > (a[2] + b[2]) / 2 or abs(a[1] - b[1]) > (a[3] + b[3]) / 2
        for edge, points in zip(edges, traces, strict=True):
            assert abs(outside_by(points[0], boxes[edge["source"]])) < 0.5
            assert abs(outside_by(points[-1], boxes[edge["target"]])) < 0.5
            assert all(outside_by(point, box) > -0.5 for point in points for box in boxes)
