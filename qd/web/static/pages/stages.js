// Arranges the steps of a flow as rows from top to bottom, few enough to read, and the lines between them.
//
// Steps that wait for the same, and for which the same wait, stand side by side in one row. Where there are
// too many rows, neighbours with nothing remarkable are folded into one.

/** With so many steps or fewer, nothing is folded. */
const MOST_UNFOLDED = 30;
const MOST_ROWS = 12;
const ROWS_AT_EACH_END = 2;
const FAILING_ROWS = 5;
const ACTIVE_ROWS = 2;
const MOST_SIDE_BY_SIDE = 8;

const [CALM, ACTIVE, FAILING] = [0, 1, 2];

function urgencyOf({ counts }) {
  if (counts.dead) return FAILING;
  return counts.ready || counts.leased || counts.delayed ? ACTIVE : CALM;
}

/** Each gains `inputs`, `dependants`, `loops` and `urgency`. Final steps come last. */
function connected(listed, foldBy) {
  const urgencies = new Map(foldBy.map((step) => [step.id, urgencyOf(step)]));
  const steps = listed.map((step, position) => ({ ...step, position, dependants: [] }));
  for (const step of steps) {
    step.inputs = step.after
      .filter((position) => position !== step.position)
      .map((position) => steps[position]);
    step.urgency = urgencies.get(step.id) ?? CALM;
    step.loops = step.inputs.length < step.after.length;
  }
  const work = steps.filter((step) => !step.final);
  const awaited = new Set(work.flatMap((step) => step.inputs.filter((it) => it.position < step.position)));
  const lastOfWork = work.filter((step) => !awaited.has(step));
  for (const step of steps) {
    if (step.final && step.after_flow) step.inputs = [...new Set([...step.inputs, ...lastOfWork])];
    for (const input of step.inputs) input.dependants.push(step);
  }
  return [...work, ...steps.filter((step) => step.final)];
}

/** Lists of steps that can stand side by side. Each follows its inputs, as closely as it can. */
function grouped(steps) {
  const positions = (some) => some.map((step) => step.position);
  const likeness = (step) => `${positions(step.inputs)} ${positions(step.dependants)} ${step.after_flow}`;
  const groups = [...Map.groupBy(steps, likeness).values()];
  const indexOf = new Map(groups.flatMap((group, index) => group.map((step) => [step, index])));
  // Where queues wait for each other in a circle, only the edges that lead forward decide the order.
  const earlier = groups.map(([{ inputs }], index) =>
    inputs.map((it) => indexOf.get(it)).filter((it) => it < index),
  );
  const awaited = new Set(earlier.flat());
  const ordered = new Set();
  const visit = (index) => {
    if (ordered.has(index)) return;
    earlier[index].forEach(visit);
    ordered.add(index);
  };
  [...groups.keys()].filter((index) => !awaited.has(index)).forEach(visit);
  return [...ordered].map((index) => groups[index]);
}

function rowOf(steps, mayFold) {
  if (!mayFold || steps.length <= MOST_SIDE_BY_SIDE + 1) return { steps, shown: steps, folded: [] };
  const sorted = steps.toSorted((one, other) => other.urgency - one.urgency);
  return { steps, shown: sorted.slice(0, MOST_SIDE_BY_SIDE), folded: sorted.slice(MOST_SIDE_BY_SIDE) };
}

function folded(groups, mayFold) {
  if (!mayFold || groups.length <= MOST_ROWS) return groups.map((group) => rowOf(group, mayFold));
  const firstThat = (urgency, most) =>
    groups.filter((group) => group.some((step) => step.urgency === urgency)).slice(0, most);
  const kept = new Set([
    ...groups.slice(0, ROWS_AT_EACH_END),
    ...groups.slice(-ROWS_AT_EACH_END),
    ...firstThat(FAILING, FAILING_ROWS),
    ...firstThat(ACTIVE, ACTIVE_ROWS),
  ]);
  const runs = [];
  groups.forEach((group, index) => {
    if (kept.has(group) || kept.has(groups[index - 1])) runs.push([]);
    runs.at(-1).push(group);
  });
  return runs.map((run) =>
    run.length > 1 ? { steps: run.flat(), shown: [], folded: run.flat() } : rowOf(run[0], mayFold),
  );
}

/** Lane 0 runs straight from one row to the next. Lines overlap only if they have an end in common. */
function assignLanes(lines) {
  const lanes = [];
  const clash = (one, other) =>
    one.top < other.bottom && other.top < one.bottom && one.from !== other.from && one.to !== other.to;
  for (const line of lines.toSorted((one, other) => one.bottom - one.top - (other.bottom - other.top))) {
    if (line.to === line.from + 1) continue;
    const fits = (lane) => !lane.some((it) => clash(it, line));
    if (!lanes.some(fits)) lanes.push([]);
    const index = lanes.findIndex(fits);
    lanes[index].push(line);
    line.lane = index + 1;
  }
  return lanes.length;
}

/**
 * `listed` are the daemon's steps. A row has `steps`, which are `shown` or `folded`, and `after`, the rows
 * that it waits for. A line leads `from` one row `to` another. The counts in `foldBy`, which may be
 * earlier steps, decide which are remarkable.
 */
export function arrange(listed, foldBy) {
  const rows = folded(grouped(connected(listed, foldBy)), listed.length > MOST_UNFOLDED);
  const rowAt = new Map(rows.flatMap((row, index) => row.steps.map((step) => [step, index])));
  const lines = rows.flatMap((row, to) => {
    const inputs = [...new Set(row.steps.flatMap((step) => step.inputs))];
    const byRow = Map.groupBy(inputs, (input) => rowAt.get(input));
    byRow.delete(to);
    row.after = [...byRow.keys()].sort((one, other) => one - other);
    return row.after.map((from) => ({
      from,
      to,
      top: Math.min(from, to),
      bottom: Math.max(from, to),
      lane: 0,
      isFailing: byRow.get(from).some(({ counts }) => counts.dead),
    }));
  });
  return { rows, lines, lanes: assignLanes(lines) };
}
