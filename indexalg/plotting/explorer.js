// What the page of `plotting.explore` draws. `formulas.js` comes before it, and a `model` after.
// Indices are BigInts, and pixels are numbers. A user's text reaches the page only as text nodes.

const FINEST = 2; // pixels: below this, one cell stands for those around it
const POINTABLE = 3; // pixels, at which an array opens if it does not fit
const SEPARATE = 8; // pixels, from which there is a seam between cells
const LABELLED = 24; // pixels, from which a cell has a label
const LARGEST = 96;
const HEADER = 15; // the height of one level of column headers
const LONGEST_LINE = 24n; // a vector that is longer is wrapped
const MOST_MARKED = 256; // of the indices in one cell
const GREY = "#8884";
const RED = "#d0002a";

const tuple = (point) => `(${point.join(", ")}${point.length === 1 ? "," : ""})`;

// The integers in what a person typed, such as `3, 40` or `(3 40)`; or null.
function integersIn(text) {
  const parts = text.normalize("NFKC").replaceAll("\u2212", "-").match(/[^\s,;()[\]]+/g) ?? [];
  return parts.every((part) => /^[-+]?\d{1,100}$/.test(part)) ? parts.map(BigInt) : null;
}

// The rows or the columns of a pane. Each level is an axis, or a digit of one that is wrapped.
class Ruler {
  constructor(levels) {
    this.levels = levels;
    this.length = product(levels.map((level) => level.extent));
    this.first = 0n;
    this.hidden = 0; // the share of the first cell that is scrolled out
  }

  // Add the coordinates that `position` stands for to `point`.
  addTo(point, position) {
    for (let k = this.levels.length - 1; k >= 0; k--) {
      const { axis, extent, step } = this.levels[k];
      point[axis] += (position % extent) * step;
      position /= extent;
    }
  }

  positionOf(point) {
    const digit = ({ axis, extent, step }) => (point[axis] / step) % extent;
    return this.levels.reduce((sum, level) => sum * level.extent + digit(level), 0n);
  }

  at(cells) {
    return this.first + BigInt(Math.floor(this.hidden + cells));
  }

  cellsTo(position) {
    return Number(position - this.first) - this.hidden;
  }

  // Scroll by so many `cells`, but not past either end, where `room` of them are in view.
  scroll(cells, room) {
    const total = this.hidden + Math.min(cells, this.cellsTo(this.length) - room);
    [this.first, this.hidden] = [this.first + BigInt(Math.floor(total)), total - Math.floor(total)];
    if (this.first < 0n) [this.first, this.hidden] = [0n, 0];
  }

  // What is drawn in `pixels`, as [position, start, width].
  spans(pixels, scale) {
    const spans = [];
    const step = Math.max(scale, FINEST);
    const end = Math.min(pixels, this.cellsTo(this.length) * scale);
    for (let x = scale < FINEST ? 0 : -this.hidden * scale; x < end - 1e-6; x += step) {
      const position = min(this.at((x + step / 2) / scale), this.length - 1n);
      spans.push([position, Math.round(x), Math.round(x + step) - Math.round(x)]);
    }
    return spans;
  }

  // The labels that have `gap` pixels between them, as [depth, pixel, text].
  *ticks(pixels, scale, gap) {
    let run = this.length;
    for (const [depth, { extent, step }] of this.length ? this.levels.entries() : []) {
      run /= extent;
      let every = 1n;
      while (every < extent && Number(every * run) * scale < gap(extent * step)) every *= 2n;
      if (Number(min(every, extent) * run) * scale < gap(extent * step)) continue;
      for (let count = this.first / run; count * run < this.length; ) {
        const [value, start] = [count % extent, this.cellsTo(count * run) * scale];
        if (start > pixels) break;
        const hasRoom = start >= 0 || start + Number(run) * scale >= gap(extent * step);
        if (hasRoom && value % every === 0n) yield [depth, Math.max(start, 0), `${value * step}`];
        const next = value - (value % every) + every;
        count += (next + every > extent ? extent : next) - value;
      }
    }
  }
}

// Which axes run down: those before some cut, which keeps row-major order, unless another choice
// is much nearer to a square.
function axesDown(axes, shape) {
  const misfit = (down) => {
    const stretch = (axis) => (down.includes(axis) ? 1 : -1) * Math.log(Number(shape[axis]));
    return Math.abs(axes.reduce((sum, axis) => sum + stretch(axis), 0));
  };
  const cuts = axes.slice(1).map((_, k) => axes.slice(0, k + 1));
  const others = [axes.filter((_, k) => (axes.length - k) % 2 === 0), ...axes.map((a) => [a])];
  const cost = (down) => misfit(down) + (cuts.includes(down) ? 0 : Math.log(2));
  return cuts.length ? [...cuts, ...others].reduce((a, b) => (cost(b) < cost(a) ? b : a)) : [];
}

function element(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function field(parent, label, tag, properties) {
  return element(element(parent, "label", { textContent: `${label} ` }), tag, properties);
}

const PANE = `
  <div class="bar"><b></b><span class="zoom"></span></div>
  <div class="sheet"><canvas></canvas><canvas tabindex="0" role="application"></canvas></div>
  <div class="bar at"></div><div class="bar axes"></div>`;

// One array. The lower canvas has its cells, and the upper one the marks that follow the pointer.
class Pane {
  constructor(view, kind) {
    Object.assign(this, { view, kind, side: view.model[kind], marked: [], scale: FINEST });
    this.root = element(view.part(".panes"), "section", { className: kind, innerHTML: PANE });
    [this.cells, this.marks] = this.root.querySelectorAll("canvas");
    this.marks.ariaLabel = `The ${kind} array. Arrows move, plus and minus zoom, and 0 fits it.`;
    this.index = field(this.root.querySelector(".at"), this.side.names.join(", "), "input");
    this.index.onchange = () => this.goTo(integersIn(this.index.value));
    for (const [textContent, factor] of Object.entries({ "+": 2, "\u2212": 0.5, fit: 0 })) {
      const onclick = () => this.zoom(factor);
      element(this.root.querySelector(".zoom"), "button", { textContent, onclick });
    }
    this.listen();
  }

  listen() {
    const canvas = this.marks;
    const place = (event) => [event.offsetX - this.left, event.offsetY - this.top];
    let held = null;
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      held = place(event);
      this.pointAt(...held);
    };
    canvas.onlostpointercapture = () => (held = null);
    canvas.onpointermove = (event) => {
      const [x, y] = place(event);
      if (!held) return this.pointAt(x, y);
      this.scroll((held[0] - x) / this.scale, (held[1] - y) / this.scale);
      held = [x, y];
    };
    canvas.onwheel = (event) => {
      // In a notebook the wheel scrolls the page, until the pane is clicked.
      if (!(event.ctrlKey || this.view.isWholePage || canvas.matches(":focus"))) return;
      event.preventDefault();
      this.zoom(1.25 ** -Math.sign(event.deltaY), ...place(event));
    };
    canvas.onkeydown = (event) => {
      const [step, page] = [event.shiftKey ? 8n : 1n, BigInt(Math.ceil(this.room[1]))];
      const action = {
        ArrowLeft: () => this.step(-step, 0n),
        ArrowRight: () => this.step(step, 0n),
        ArrowUp: () => this.step(0n, -step),
        ArrowDown: () => this.step(0n, step),
        PageUp: () => this.step(0n, -page),
        PageDown: () => this.step(0n, page),
        Home: () => this.goTo(this.shape.map(() => 0n)),
        End: () => this.goTo(this.shape.map((extent) => extent - 1n)),
        "+": () => this.zoom(2),
        "=": () => this.zoom(2),
        "-": () => this.zoom(0.5),
        0: () => this.zoom(0),
      }[event.key];
      if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      action();
    };
  }

  // Start again at the view's sizes, with a control for each axis.
  reset() {
    this.shape = this.side.shape([], this.view.instance.sizes).map((n) => max(n, 0n));
    const { shape } = this;
    const axes = [...shape.keys()].filter((axis) => shape[axis] !== 1n);
    const down = axesDown(axes, shape);
    const bar = this.root.querySelector(".axes");
    bar.replaceChildren();
    this.root.querySelector("b").textContent = `${this.kind} ${tuple(shape)}`;
    this.cursor = shape.map(() => 0n);
    this.roles = axes.map((axis) => {
      const choice = field(bar, this.side.names[axis], "select");
      choice.onchange = () => this.arrange();
      for (const textContent of ["down", "across", "one value"]) {
        element(choice, "option", { textContent });
      }
      choice.value = down.includes(axis) ? "down" : "across";
      return [axis, choice];
    });
    this.arrange();
  }

  // An axis with one value shows the cursor's, which follows a typed index or a partner.
  arrange() {
    const withRole = (role) => this.roles.filter(([, choice]) => choice.value === role);
    const level = ([axis]) => ({ axis, extent: this.shape[axis], step: 1n });
    let [rows, columns] = ["down", "across"].map((role) => withRole(role).map(level));
    if (!rows.length && columns.length === 1 && columns[0].extent > LONGEST_LINE) {
      const [{ axis, extent }] = columns;
      const line = this.side.line || 1n << max(4n, bitLength(extent) / 2n);
      rows = [{ axis, extent: (extent + line - 1n) / line, step: line }];
      columns = [{ axis, extent: line, step: 1n }];
    }
    this.fixed = withRole("one value").map(([axis]) => axis);
    [this.rows, this.columns] = [new Ruler(rows), new Ruler(columns)];
    this.widths = rows.map(({ extent, step }) => 7 * `${extent * step}`.length + 6);
    [this.left, this.top] = [this.widths.reduce((a, b) => a + b, 2), HEADER * columns.length + 2];
    this.scale = this.fitting < FINEST ? POINTABLE : this.fitting;
    this.scroll(0, 0);
  }

  get pixels() {
    const [width, height] = [this.cells.clientWidth, this.cells.clientHeight];
    return [Math.max(width - this.left - 2, 1), Math.max(height - this.top - 2, 1)];
  }

  get room() {
    return this.pixels.map((pixels) => pixels / this.scale);
  }

  get fitting() {
    const lengths = [this.columns.length, this.rows.length].map(Number);
    return Math.max(1e-300, Math.min(LARGEST / 2, ...this.pixels.map((n, k) => n / lengths[k])));
  }

  scroll(across, down) {
    this.columns.scroll(across, this.room[0]);
    this.rows.scroll(down, this.room[1]);
    this.redraw();
  }

  // Around a pixel, or else around the cursor. It stops where the whole array is in view.
  zoom(factor, x, y) {
    if (x === undefined) {
      const centre = this.cornerOf(this.cursor).map((corner) => corner + this.scale / 2);
      [x, y] = centre.map((pixel, k) => Math.max(0, Math.min(pixel, this.pixels[k])));
    }
    const before = this.scale;
    this.scale = Math.min(LARGEST, Math.max(this.fitting, before * factor));
    if (this.scale === this.fitting) this.rows.first = this.columns.first = 0n;
    this.scroll(x / before - x / this.scale, y / before - y / this.scale);
  }

  // Null outside the array.
  pointOf(column, row) {
    if (column < 0n || row < 0n || column >= this.columns.length || row >= this.rows.length) {
      return null;
    }
    const point = this.cursor.map((x, axis) => (this.fixed.includes(axis) ? x : 0n));
    this.rows.addTo(point, row);
    this.columns.addTo(point, column);
    return isWithin(point, this.shape) ? point : null;
  }

  cornerOf(point) {
    const pixel = (ruler) => (ruler.length ? ruler.cellsTo(ruler.positionOf(point)) : 0);
    return [pixel(this.columns) * this.scale, pixel(this.rows) * this.scale];
  }

  pointAt(x, y) {
    const point = this.pointOf(this.columns.at(x / this.scale), this.rows.at(y / this.scale));
    if (point && x >= 0 && y >= 0) this.view.select(this, point);
  }

  step(across, down) {
    if (!product(this.shape)) return;
    const { cursor } = this;
    const moved = (ruler, by) => max(0n, min(ruler.positionOf(cursor) + by, ruler.length - 1n));
    this.goTo(this.pointOf(moved(this.columns, across), moved(this.rows, down)) ?? cursor);
  }

  goTo(point) {
    if (point?.length !== this.shape.length || !isWithin(point, this.shape)) {
      return this.view.say(`That is no index of the ${this.kind} shape ${tuple(this.shape)}.`);
    }
    this.reveal(point);
    this.view.select(this, point);
  }

  // Put the cursor on `point`, and bring that to the middle if it is out of view.
  reveal(point) {
    if (this.fixed.some((axis) => point[axis] !== this.cursor[axis])) this.redraw();
    this.cursor = point;
    for (const [k, ruler] of [this.columns, this.rows].entries()) {
      const [position, room] = [ruler.positionOf(point), this.room[k]];
      if (ruler.cellsTo(position) > -1e-6 && ruler.cellsTo(position) + 1 < room + 1e-6) continue;
      [ruler.first, ruler.hidden] = [position, 0.5];
      ruler.scroll(-room / 2, room);
      this.redraw();
    }
  }

  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.drawCells();
      this.drawMarks();
    });
  }

  // A blank canvas, with its origin at the corner of the grid.
  pen(canvas) {
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.translate(this.left, this.top);
    pen.fillStyle = pen.strokeStyle = getComputedStyle(canvas).color;
    pen.font = "11px monospace";
    return pen;
  }

  clip(pen) {
    pen.rect(-1, -1, this.pixels[0] + 2, this.pixels[1] + 2);
    pen.clip();
  }

  drawHeaders(pen) {
    const [width, height] = this.pixels;
    const gap = (extent) => 7 * `${extent}`.length + 8;
    for (const [depth, x, text] of this.columns.ticks(width, this.scale, gap)) {
      pen.fillText(text, x + 1, HEADER * (depth + 1) - this.top - 2);
    }
    for (const [depth, y, text] of this.rows.ticks(height, this.scale, () => HEADER)) {
      pen.fillText(text, -this.widths.slice(depth).reduce((a, b) => a + b), y + 10);
    }
  }

  drawCells() {
    const pen = this.pen(this.cells);
    const [ink, hatching] = [pen.fillStyle, hatched(pen)];
    this.drawHeaders(pen);
    this.clip(pen);
    const rows = this.rows.spans(this.pixels[1], this.scale);
    const columns = this.columns.spans(this.pixels[0], this.scale);
    const points = rows.map(([row]) => columns.map(([column]) => this.pointOf(column, row)));
    const seam = this.scale >= SEPARATE ? 1 : 0;
    for (const [number, [, y, height]] of rows.entries()) {
      const marks = points[number].map((point) => point && this.view.markOf(this, point));
      const fills = marks.map((mark) => (mark?.isPadding ? hatching : mark?.colour));
      let start = null; // of a run of one colour, which is quicker to fill at once
      for (const [k, [, x, width]] of columns.entries()) {
        start ??= x;
        if (!seam && fills[k] && fills[k] === fills[k + 1]) continue;
        pen.fillStyle = fills[k] ?? "transparent";
        pen.fillRect(start, y, x + width - seam - start, height - seam);
        start = null;
      }
      for (const [k, mark] of marks.entries()) {
        if (mark?.clashes || mark?.lines) drawDetails(pen, mark, columns[k][1], y, this.scale, ink);
      }
    }
    pen.fillStyle = ink;
    // Each line of a wrapped vector may be a tile, and so many borders would hide small cells.
    if (this.scale >= (this.shape.length > 1 ? FINEST : SEPARATE)) {
      this.drawBorders(pen, rows, columns, points, 1 + seam);
    }
  }

  // Between tiles, and between the blocks that the outer levels make.
  drawBorders(pen, rows, columns, points, thickness) {
    const { sizes } = this.view.instance;
    const tiles = points.map((row) => row.map((point) => point && this.side.tile(point, sizes)));
    const startsBlock = ({ levels }, [position]) => position % (levels.at(-1)?.extent ?? 1n) === 0n;
    const columnStarts = columns.map((span) => startsBlock(this.columns, span));
    for (const [r, [, y, height]] of rows.entries()) {
      const rowStarts = startsBlock(this.rows, rows[r]);
      for (const [c, [, x, width]] of columns.entries()) {
        const isApart = (other, starts) => other && (starts || !areEqual(tiles[r][c], other));
        if (!tiles[r][c]) continue;
        if (isApart(tiles[r - 1]?.[c], rowStarts)) pen.fillRect(x, y - 1, width, thickness);
        if (isApart(tiles[r][c - 1], columnStarts[c])) pen.fillRect(x - 1, y, thickness, height);
      }
    }
  }

  // Lines run out from the cursor, so that even a small cell is easy to find.
  drawMarks() {
    const [pen, side] = [this.pen(this.marks), Math.max(this.scale, 6)];
    this.clip(pen);
    for (const [number, point] of this.marked.slice(0, MOST_MARKED).entries()) {
      if (this.fixed.some((axis) => point[axis] !== this.cursor[axis])) continue;
      const [x, y] = this.cornerOf(point).map((corner) => corner + (this.scale - side) / 2);
      if (number === 0 && this.scale < LABELLED) {
        pen.globalAlpha = 0.45;
        pen.fillRect(x + side / 2, 0, 1, y);
        pen.fillRect(0, y + side / 2, x, 1);
        pen.globalAlpha = 1;
      }
      for (const [colour, width] of Object.entries({ white: 5, black: 2.5 })) {
        [pen.strokeStyle, pen.lineWidth] = [colour, width];
        pen.strokeRect(x, y, side, side);
      }
    }
  }

  mark(points) {
    this.marked = points;
    this.index.value = points[0]?.join(", ") ?? "";
    this.drawMarks();
  }
}

function hatched(pen) {
  const stripe = new OffscreenCanvas(6, 6).getContext("2d");
  stripe.fillStyle = "#888";
  for (let k = 0; k < 6; k++) stripe.fillRect(k, 5 - k, 1, 1);
  return pen.createPattern(stripe.canvas, "repeat");
}

// The red corner of a cell with several indices, and the label, if it would be legible.
function drawDetails(pen, { clashes, lines = [], colour }, x, y, side, ink) {
  const corner = Math.max(2, Math.round(side / 5));
  pen.fillStyle = RED;
  if (clashes) pen.fillRect(x, y, corner, corner);
  const longest = Math.max(...lines.map((line) => line.length));
  const size = Math.min(13, (1.6 * (side - 4)) / longest, (side - 3) / lines.length);
  if (side < LABELLED || size < 7) return;
  [pen.textAlign, pen.textBaseline] = ["center", "middle"];
  const [red, green, blue] = [1, 3, 5].map((k) => parseInt(colour.slice(k, k + 2), 16));
  const isLight = 0.3 * red + 0.59 * green + 0.11 * blue > 115;
  pen.fillStyle = colour === GREY ? ink : isLight ? "black" : "white";
  pen.font = `${Math.floor(size)}px monospace`;
  for (const [k, line] of lines.entries()) {
    pen.fillText(line, x + side / 2, y + side / 2 + (k - (lines.length - 1) / 2) * size);
  }
}

// Text and background are the page's, so the view follows a notebook's theme.
const VIEW = `
  <style>
    :host { display: block; width: 100%; font: 13px system-ui, sans-serif; }
    .bar { display: flex; flex-wrap: wrap; gap: 4px 12px; align-items: center; margin: 5px 0; }
    .panes { display: flex; flex-wrap: wrap; gap: 0 20px; }
    section { flex: 1 1 280px; min-width: 0; }
    .sheet { position: relative; height: var(--height, 420px); }
    canvas { position: absolute; width: 100%; height: 100%; touch-action: none; cursor: crosshair; }
    .zoom { margin-left: auto; display: flex; gap: 4px; }
    code, output { font: 14px monospace; overflow-wrap: anywhere; }
    output { display: block; min-height: 2.6em; margin-top: 6px; }
    input, select, button { font: inherit; color: inherit; background: #8882; padding: 1px 6px;
      border: 1px solid #8888; border-radius: 3px; }
    option { color: CanvasText; background: Canvas; }
    input:invalid { outline: 2px solid ${RED}; }
    .sizes input { width: 5em; }
    .key i { display: inline-block; width: 1em; height: 1em; margin: 0 4px -2px 0; }
  </style>
  <code></code><div class="bar"><span class="bar sizes"></span><span class="bar key"></span></div>
  <div class="panes"></div><output></output>`;

class View {
  constructor(host, model) {
    Object.assign(this, { model, isWholePage: host.parentNode === document.body });
    this.root = Object.assign(host.attachShadow({ mode: "open" }), { innerHTML: VIEW });
    if (this.isWholePage) host.style.setProperty("--height", "max(300px, 100vh - 240px)");
    host.dataset.lmSuppressShortcuts = "true"; // Jupyter would take the keys for itself
    host.addEventListener("keydown", (event) => event.stopPropagation());
    this.part("code").textContent = model.heading;
    const bar = this.part(".sizes");
    this.fields = model.sizes.map(([name, value]) => field(bar, name, "input", { value }));
    for (const input of this.fields) input.onchange = () => this.resize();
    this.choice = field(bar, "colour by", "select", { onchange: () => this.recolour() });
    for (const { meaning } of model.colourings) {
      element(this.choice, "option", { textContent: meaning });
    }
    this.panes = [new Pane(this, "logical"), new Pane(this, "transformed")];
    this.resize();
    const redraw = () => this.panes.forEach((pane) => pane.redraw());
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
    new MutationObserver(redraw).observe(document.body, { attributes: true });
    // A notebook may insert the view before it has a width.
    let hadWidth = host.clientWidth > 0;
    new ResizeObserver(() => {
      this.panes.forEach((pane) => (hadWidth ? pane.scroll(0, 0) : pane.arrange()));
      hadWidth ||= host.clientWidth > 0;
    }).observe(host);
  }

  part(selector) {
    return this.root.querySelector(selector);
  }

  say(text) {
    this.part("output").textContent = text;
  }

  faultOf(typed) {
    const bad = typed.findIndex((integers) => integers?.length !== 1);
    if (bad >= 0) return `${this.model.sizes[bad][0]} must be one integer.`;
    const broken = this.model.holds([], typed.flat()).indexOf(0n);
    return broken < 0 ? "" : `The layout assumes ${this.model.assumptions[broken]}.`;
  }

  // Take the sizes in the fields. If the layout does not allow them, the picture stays as it is.
  resize() {
    const typed = this.fields.map((input) => integersIn(input.value));
    const fault = this.faultOf(typed);
    for (const input of this.fields) input.setCustomValidity(fault);
    if (fault) return this.say(fault);
    this.instance = new Instance(this.model, typed.flat());
    for (const pane of this.panes) {
      pane.reset();
      pane.mark([]);
    }
    this.recolour();
    this.say("Point at a cell, or type its index. Drag to pan. Click and scroll to zoom.");
  }

  // A few values have a colour each, and more lie on a scale. Without ends, the colours repeat.
  recolour() {
    const { colours, scale, colourings } = this.model;
    const { meaning, hasKey, ends } = (this.colouring = colourings[this.choice.selectedIndex]);
    const [least, most] = ends([], this.instance.sizes);
    const count = BigInt(colours.length);
    let keyed = [];
    this.colourOf = (value) => colours[floorMod(value + floorDiv(value, count) * 3n, count)];
    if (least !== undefined && most - least < count) {
      this.colourOf = (value) => colours[value - least];
      for (let value = least; value <= most; value++) keyed.push(value);
    } else if (least !== undefined) {
      const last = BigInt(scale.length - 1);
      this.colourOf = (value) => scale[((value - least) * last) / (most - least)];
      keyed = [least, (least + most) / 2n, most];
    }
    const key = hasKey ? keyed.map((value) => [this.colourOf(value), `${meaning} = ${value}`]) : [];
    key.push(["repeating-linear-gradient(-45deg, #888 0 1px, #0000 0 4px)", "padding"]);
    if (this.model.hasCondition) key.push([GREY, "not stored"]);
    if (!this.instance.isListed && !this.model.inverse) key.push([GREY, "not known"]);
    if (this.instance.isListed) key.push([RED, "several indices in one cell"]);
    this.part(".key").replaceChildren();
    for (const [background, text] of key) {
      const entry = element(this.part(".key"), "span");
      element(entry, "i").style.background = background;
      entry.append(text);
    }
    this.panes.forEach((pane) => pane.redraw());
  }

  // An element has the same colour and label in both panes.
  markOf(pane, point) {
    const { instance } = this;
    const isLogical = pane === this.panes[0];
    const cell = isLogical ? instance.cellOf(point) : point;
    if (!cell) return { colour: GREY };
    const isUnlisted = isLogical && !instance.isListed;
    const owners = isUnlisted ? [point] : instance.ownersOf(cell);
    if (!owners) return { colour: GREY, lines: ["?"] };
    if (!owners.length) return { isPadding: true };
    const own = isLogical ? point : owners[0];
    const colour = this.colourOf(this.colouring.value(own, instance.sizes)[0]);
    const clashes = owners.length > 1 || (isUnlisted && instance.isReplica(point, cell));
    if (pane.scale < LABELLED) return { colour, clashes };
    const parts = own.filter((_, axis) => instance.shape[axis] > 1n);
    const half = parts.join().length > pane.scale / 7 ? parts.length >> 1 : 0;
    const lines = half ? [`${parts.slice(0, half)},`, `${parts.slice(half)}`] : [parts.join()];
    if (!isLogical && owners.length > 1) lines.push(`+${owners.length - 1}`);
    return { colour, lines, clashes };
  }

  // Mark `point` of `pane` and its partners, and say what they are.
  select(pane, point) {
    const [{ instance, colouring }, [logical, transformed]] = [this, this.panes];
    const cell = pane === logical ? instance.cellOf(point) : point;
    const known = cell && instance.ownersOf(cell);
    const others = (known ?? []).filter((each) => pane !== logical || !areEqual(each, point));
    const owners = pane === logical ? [point, ...others] : others;
    pane.cursor = point;
    if (pane === logical && cell) transformed.reveal(cell);
    if (pane !== logical && owners.length) logical.reveal(owners[0]);
    logical.mark(owners);
    transformed.mark(cell ? [cell] : []);
    if (!cell) return this.say(`logical ${tuple(point)} is not stored`);
    const place = `transformed ${tuple(cell)}, offset ${offsetOf(cell, transformed.shape)}`;
    if (!owners.length) return this.say(`${place}, ${known ? "is padding" : "is not known"}`);
    const listed = owners.slice(0, 8).map(tuple).join(", ");
    const more = owners.length > 8 ? ` and ${owners.length - 8} more` : "";
    const facts = [`logical ${listed}${more} \u2192 ${place}`];
    if (colouring.hasKey) {
      facts.push(`${colouring.meaning} = ${colouring.value(owners[0], instance.sizes)}`);
    }
    if (!instance.isListed && !this.model.isInjective) facts.push("other indices may share it");
    this.say(facts.join("; "));
  }
}

function define(tag, model) {
  class Host extends HTMLElement {
    connectedCallback() {
      this.view ??= new View(this, model);
    }
  }
  if (!customElements.get(tag)) customElements.define(tag, Host);
}
