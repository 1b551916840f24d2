// Lays a plan out as a graph: one column in run order, since segments run one after another.
//
// Above each node are the tensors that it reads, one to a row. Those from the node just before
// come straight down; those from further up come along a lane at the side.

const NODE_HEIGHT = { segment: 56, end: 34 };
export const ROW_HEIGHT = 22;
const [GAP, MOST_ROWS, MOST_GUTTER] = [12, 4, 72];

export function layOut(plan) {
  const nodes = [
    { kind: "inputs", inputs: [], outputs: plan.inputs },
    ...plan.segments.map((segment) => ({ kind: segment.backend, segment, ...segment })),
    { kind: "outputs", inputs: plan.outputs, outputs: [] },
  ].map((node, position) => ({ ...node, index: position - 1 })); // Segments count from 0.
  const producers = new Map(nodes.flatMap((node) => node.outputs.map(({ name }) => [name, node])));
  // A size is no tensor of the plan, but comes from the one that it is read from.
  for (const size of plan.sizes) {
    if (!producers.has(size.name)) producers.set(size.name, producers.get(size.tensor));
  }

  const edges = [];
  let y = 0;
  for (const node of nodes) {
    const source = (tensor) => producers.get(tensor.size ?? tensor.name) ?? nodes[0];
    const bySource = [...Map.groupBy(node.inputs, source)].sort(([a], [b]) => b.index - a.index);
    y += node === nodes[0] ? 0 : GAP;
    for (const [from, tensors] of bySource) {
      const shown = tensors.length > MOST_ROWS ? tensors.slice(0, MOST_ROWS - 1) : tensors;
      const hidden = tensors.length - shown.length;
      edges.push({ from, to: node, shown, hidden, y, direct: from.index === node.index - 1 });
      y += (shown.length + Math.sign(hidden)) * ROW_HEIGHT;
    }
    node.y = y += node === nodes[0] ? 0 : GAP + 4;
    y += node.height = NODE_HEIGHT[node.segment ? "segment" : "end"];
  }

  const lanes = assignLanes(edges.filter((edge) => !edge.direct));
  const spacing = Math.min(14, MOST_GUTTER / Math.max(lanes, 1));
  return { nodes, edges, height: y, spacing, gutter: lanes ? lanes * spacing + 4 : 0 };
}

/** Gives each source the innermost lane that is free all the way, and returns how many there are. */
function assignLanes(edges) {
  const busyUntil = [];
  const bySource = [...Map.groupBy(edges, (edge) => edge.from)];
  for (const [from, leaving] of bySource.sort(([a], [b]) => a.index - b.index)) {
    const free = busyUntil.findIndex((index) => index <= from.index);
    from.lane = free < 0 ? busyUntil.length : free;
    busyUntil[from.lane] = leaving.at(-1).to.index;
  }
  return busyUntil.length;
}
