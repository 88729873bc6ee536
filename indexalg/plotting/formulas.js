// What the page of `plotting.explore` computes: the helpers that `explorer.py` prints calls to,
// and a layout's cells. Nothing is kept for each cell, except where a map has no inverse.
"use strict";

// Python's integer operators. Where one has no value it gives 0, which no branch then takes.

const floorMod = (a, b) => {
  const rest = b ? a % b : 0n;
  return rest && rest < 0n !== b < 0n ? rest + b : rest;
};
const floorDiv = (a, b) => (b ? (a - floorMod(a, b)) / b : 0n);
const min = (a, b) => (a < b ? a : b);
const max = (a, b) => (a < b ? b : a);
const pow2 = (a) => (a < 0n || a > 4096n ? 0n : 1n << a);
const bitLength = (a) => (a ? BigInt(max(a, -a).toString(2).length) : 0n);

function isqrt(a) {
  if (a <= 0n) return 0n;
  for (let root = 1n << ((bitLength(a) + 1n) / 2n); ; ) {
    const lower = (root + a / root) / 2n;
    if (lower >= root) return root;
    root = lower;
  }
}

class Table {
  constructor(shape, entries) {
    Object.assign(this, { shape, entries });
  }

  lookup(...position) {
    return this.entries[offsetOf(position, this.shape)] ?? 0n;
  }

  search(value) {
    let [low, high] = [0, this.entries.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.entries[middle] <= value) low = middle + 1;
      else high = middle;
    }
    return BigInt(low);
  }
}

const product = (values) => values.reduce((a, b) => a * b, 1n);
const offsetOf = (point, shape) => point.reduce((sum, x, axis) => sum * shape[axis] + x, 0n);
const isWithin = (point, shape) => point.every((x, axis) => x >= 0n && x < shape[axis]);
const areEqual = (a, b) => a.every((x, axis) => x === b[axis]);

// The layout at one choice of its sizes.
class Instance {
  constructor(model, sizes) {
    Object.assign(this, { model, sizes, shape: model.logical.shape([], sizes) });
    this.isListed = !model.isInjective && product(this.shape) <= model.mostListed;
    this.listing = new Map();
    const point = this.shape.map(() => 0n);
    for (let left = this.isListed ? product(this.shape) : 0n; left > 0n; left--) {
      const key = this.cellOf(point)?.join();
      if (this.listing.has(key)) this.listing.get(key).push([...point]);
      else this.listing.set(key, [[...point]]);
      for (let k = point.length - 1; k >= 0 && ++point[k] === this.shape[k]; k--) point[k] = 0n;
    }
  }

  // Null for an index that is not stored.
  cellOf(point) {
    const isStored = isWithin(point, this.shape) && this.model.isStored(point, this.sizes)[0];
    return isStored ? this.model.forward(point, this.sizes) : null;
  }

  // Whether the inverse names another index for the cell of this one.
  isReplica(point, cell) {
    return !this.model.isInjective && !!this.ownersOf(cell)?.some((each) => !areEqual(each, point));
  }

  // The indices in a cell: none for padding, and null if they are not known.
  ownersOf(cell) {
    if (this.isListed) return this.listing.get(cell.join()) ?? [];
    if (!this.model.inverse) return null;
    const point = this.model.inverse(cell, this.sizes);
    const back = this.cellOf(point);
    return back && areEqual(back, cell) ? [point] : [];
  }
}
