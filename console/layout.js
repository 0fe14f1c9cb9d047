// Places a graph in columns, so that rows flow from left to right.

/** @typedef {{from: string, to: string}} Link */

/**
 * @param {string[]} ids
 * @param {Link[]} links
 * @returns {Map<string, {column: number, row: number}>}
 */
export function place(ids, links) {
  const { order, feeders } = sorted(ids, links);
  /** @type {Map<string, number>} */
  const columns = new Map();
  const columnOf = (/** @type {string} */ id) => columns.get(id) ?? 0;
  for (const id of order) columns.set(id, Math.max(-1, ...feeders(id).map(columnOf)) + 1);
  // What nothing feeds, such as a table, goes next to its first reader.
  const roots = new Set(order.filter((id) => feeders(id).length === 0));
  for (const id of roots) {
    const readers = links.filter((link) => link.from === id).map((link) => columnOf(link.to));
    if (readers.length > 0) columns.set(id, Math.max(0, Math.min(...readers) - 1));
  }

  /** @type {Map<string, {column: number, row: number}>} */
  const places = new Map();
  const rowOf = (/** @type {string} */ id) => places.get(id)?.row ?? 0;
  const count = Math.max(0, ...columns.values()) + 1;
  for (let column = 0; column < count; column++) {
    const wishes = ids
      .filter((id) => columnOf(id) === column)
      .map((id) => ({ id, row: roots.has(id) ? Infinity : Math.min(...feeders(id).map(rowOf)) }));
    let next = 0;
    for (const wish of wishes.sort((left, right) => left.row - right.row || 0)) {
      let row = Number.isFinite(wish.row) ? Math.max(next, wish.row) : next;
      while (isCrossed(row, column, wish.id)) row++;
      places.set(wish.id, { column, row });
      next = row + 1;
    }
  }
  return places;

  /**
   * A link that skips this column runs along the row of its start.
   * @param {number} row
   * @param {number} column
   * @param {string} id
   */
  function isCrossed(row, column, id) {
    const skips = (/** @type {Link} */ { from, to }) => to !== id && columnOf(from) < column && columnOf(to) > column;
    return links.some((link) => skips(link) && rowOf(link.from) === row);
  }
}

/**
 * Each node after those that feed it. A link that closes a cycle is left out of `feeders`.
 * @param {string[]} ids
 * @param {Link[]} links
 */
function sorted(ids, links) {
  /** @type {Map<string, string[]>} */
  const readers = new Map(ids.map((id) => [id, []]));
  /** @type {Map<string, string[]>} */
  const feeders = new Map(ids.map((id) => [id, []]));
  for (const { from, to } of links) readers.get(from)?.push(to);
  const [open, done] = [new Set(), /** @type {Set<string>} */ (new Set())];
  const visit = (/** @type {string} */ id) => {
    if (done.has(id)) return;
    open.add(id);
    for (const reader of (readers.get(id) ?? []).filter((reader) => !open.has(reader))) {
      feeders.get(reader)?.push(id);
      visit(reader);
    }
    open.delete(id);
    done.add(id);
  };
  const fed = new Set(links.map((link) => link.to));
  [...ids.filter((id) => !fed.has(id)), ...ids].forEach(visit);
  return { order: [...done].reverse(), feeders: (/** @type {string} */ id) => feeders.get(id) ?? [] };
}

/**
 * The groups of nodes that have nothing to do with each other.
 * @template {{id: string}} Item
 * @param {Item[]} nodes
 * @param {Link[]} links
 * @returns {Item[][]}
 */
export function partsOf(nodes, links) {
  const groups = new Map(nodes.map(({ id }) => [id, [id]]));
  for (const { from, to } of links) {
    const kept = groups.get(from);
    const merged = groups.get(to);
    if (!kept || !merged || kept === merged) continue;
    kept.push(...merged);
    merged.forEach((id) => groups.set(id, kept));
  }
  return [...Map.groupBy(nodes, ({ id }) => groups.get(id)).values()];
}
