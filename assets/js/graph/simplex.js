// The network simplex method, as Gansner, Koutsofios, North and Vo use it for both axes of a layered drawing.

/**
 * `to` lies at least `least` beyond `from`, and each unit between them costs `weight`.
 * @typedef {{ from: number, to: number, least: number, weight: number }} Constraint
 */

const ROUNDING = 1e-6;
const MOST_WORK = 3e7; // every pivot leaves a valid solution, so a huge graph can stop early

/**
 * The cheapest places for `count` variables, none below 0. The constraints must form no cycle.
 * @param {number} count
 * @param {Constraint[]} constraints
 */
export function solve(count, constraints) {
  const tree = new TightTree(count, constraints);
  const pivots = Math.min(4 * count, MOST_WORK / (count + constraints.length));
  for (let done = 0; done < pivots && tree.pivot();) done++;
  return tree.places.subarray(0, count).map((place) => place - tree.places[count]);
}

/** A spanning tree of constraints that have no slack. Its root is an extra variable, before all others. */
class TightTree {
  /**
   * @param {number} root
   * @param {Constraint[]} constraints
   */
  constructor(root, constraints) {
    const floors = Array.from({ length: root }, (_, to) => ({ from: root, to, least: 0, weight: 0 }));
    this.root = root;
    this.constraints = [...constraints, ...floors];
    // Each pivot reads the ends of all constraints, which is far quicker from flat arrays.
    this.froms = Int32Array.from(this.constraints.map((each) => each.from));
    this.tos = Int32Array.from(this.constraints.map((each) => each.to));
    this.places = new Float64Array(root + 1);
    this.ties = floors; // for each variable, the constraint that joins it to its parent
    this.signs = new Int8Array(root).fill(1); // 1 where that constraint leads to the variable, else -1
    this.parents = new Int32Array(root + 1).fill(root);
    this.slopes = new Float64Array(root + 1); // the cost of moving a variable's subtree one unit on
    this.moving = new Int8Array(root + 1);

    /** @type {Constraint[][]} */
    const leaving = floors.map(() => []);
    const waiting = new Int32Array(root);
    for (const each of constraints) {
      leaving[each.from].push(each);
      waiting[each.to]++;
      this.slopes[each.from] -= each.weight;
      this.slopes[each.to] += each.weight;
    }
    const order = [...waiting.keys()].filter((variable) => !waiting[variable]);
    for (const from of order) {
      for (const each of leaving[from]) {
        if (this.#slack(each) <= 0) {
          this.places[each.to] = this.places[from] + each.least;
          this.ties[each.to] = each;
          this.parents[each.to] = from;
        }
        if (!--waiting[each.to]) order.push(each.to);
      }
    }
    for (const variable of order.reverse()) this.slopes[this.parents[variable]] += this.slopes[variable];
  }

  /** Moves the subtree that gains most by leaving its parent, until it meets another constraint. */
  pivot() {
    const { root, ties, slopes, places, moving, signs, froms, tos } = this;
    let [top, gain] = [-1, ROUNDING];
    for (let variable = 0; variable < root; variable++) {
      const offer = -signs[variable] * slopes[variable];
      if (offer > gain) [top, gain] = [variable, offer];
    }
    if (top < 0) return false;
    const direction = signs[top];
    this.#markSubtree(top);
    let [stop, distance] = [ties[top], Infinity];
    for (let index = 0; index < froms.length; index++) {
      if (moving[froms[index]] - moving[tos[index]] !== 2 * direction) continue;
      const each = this.constraints[index];
      const slack = this.#slack(each);
      if (slack < distance) [stop, distance] = [each, slack];
    }
    for (let variable = 0; variable < root; variable++)
      if (moving[variable] > 0) places[variable] += direction * distance;
    this.#rehang(top, stop);
    return true;
  }

  /** @param {Constraint} constraint */
  #slack({ from, to, least }) {
    return this.places[to] - this.places[from] - least;
  }

  /**
   * Sets `moving` to 1 in the subtree, and to -1 outside.
   * @param {number} top
   */
  #markSubtree(top) {
    const { root, parents, moving } = this;
    moving.fill(0);
    moving[top] = 1;
    moving[root] = -1;
    for (let variable = 0; variable < root; variable++) {
      let known = variable;
      while (!moving[known]) known = parents[known];
      for (let each = variable; !moving[each]; each = parents[each]) moving[each] = moving[known];
    }
  }

  /**
   * Cuts the subtree off at `top`, and joins it again by `tie`.
   * @param {number} top
   * @param {Constraint} tie
   */
  #rehang(top, tie) {
    const { root, parents, ties, slopes } = this;
    let [variable, parent] = this.moving[tie.from] > 0 ? [tie.from, tie.to] : [tie.to, tie.from];
    const whole = slopes[top];
    for (let each = parents[top]; each !== root; each = parents[each]) slopes[each] -= whole;
    for (let each = parent; each !== root; each = parents[each]) slopes[each] += whole;
    for (let passed = 0; parent !== top;) {
      const [next, nextTie, slope] = [parents[variable], ties[variable], slopes[variable]];
      parents[variable] = parent;
      ties[variable] = tie;
      this.signs[variable] = tie.to === variable ? 1 : -1;
      slopes[variable] = whole - passed;
      [parent, variable, tie, passed] = [variable, next, nextTie, slope];
    }
  }
}
