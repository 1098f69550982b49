/** Each arm as a stick figure, inside its envelope. */

/** @typedef {{parent: string | null, p_m: number[], q: number[]}} Frame */
/** @typedef {{frame: string, corners: number[][], isKeepOut: boolean}} Box */

/** @param {number[]} one @param {number[]} other */
const cross = ([a, b, c], [x, y, z]) => [b * z - c * y, c * x - a * z, a * y - b * x];

/** @param {number[]} q As x, y, z, w. @param {number[]} point */
function turned(q, point) {
  const once = cross(q, point);
  const twice = cross(q, once);
  return point.map((m, axis) => m + 2 * (q[3] * once[axis] + twice[axis]));
}

export class Scene {
  #canvas;
  /** @type {Map<string, Frame>} */
  #frames = new Map();
  /** @type {Box[]} */
  #boxes = [];
  /** The least and greatest coordinates so far, so that the view does not pump. @type {number[][]} */
  #bounds = [];
  #view = { yawRad: 0.5, pitchRad: 0.35 };

  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    this.#canvas = canvas;
    canvas.onpointermove = ({ buttons, movementX, movementY }) => {
      if (!buttons) return;
      this.#view.yawRad += movementX / 150;
      this.#view.pitchRad = Math.max(0, Math.min(1.5, this.#view.pitchRad + movementY / 150));
    };
  }

  /** @param {any} manifest @param {{frames: any[]}} frameTree */
  describe(manifest, frameTree) {
    const rest = { p_m: [0, 0, 0], q: [0, 0, 0, 1] };
    this.#frames = new Map(
      frameTree.frames.map(({ id, parent, transform }) => [id, { parent, ...(transform ?? rest) }]),
    );
    [this.#boxes, this.#bounds] = [[], []];
    for (const { spatial, "x-awpd.keep_out_m": keepOuts } of manifest.safety_policy.envelopes) {
      if (!spatial) continue;
      for (const [index, corners] of [spatial.aabb_m, ...keepOuts].entries())
        this.#boxes.push({ frame: spatial.frame, corners, isKeepOut: index > 0 });
    }
  }

  /** @param {({frame: string} & Frame)[]} transforms */
  move(transforms) {
    for (const transform of transforms) this.#frames.set(transform.frame, transform);
    this.#draw();
  }

  /** @param {string | null} id @param {number[]} [point] @returns {number[]} */
  #inWorld(id, point = [0, 0, 0]) {
    const frame = id && this.#frames.get(id);
    return frame
      ? this.#inWorld(
          frame.parent,
          turned(frame.q, point).map((m, axis) => m + frame.p_m[axis]),
        )
      : point;
  }

  /** @param {Box} box */
  #edges({ frame, corners }) {
    /** @param {number} bits */
    const corner = (bits) =>
      this.#inWorld(
        frame,
        [0, 1, 2].map((axis) => corners[(bits >> axis) & 1][axis]),
      );
    return [0, 3, 5, 6].flatMap((bits) =>
      [1, 2, 4].map((flip) => [corner(bits), corner(bits ^ flip)]),
    );
  }

  /** Each arm's points, from its first joint to its tip. */
  #arms() {
    const ids = [...this.#frames.keys()];
    const prefixes = this.#boxes
      .filter((box) => !box.isKeepOut)
      .map((box) => box.frame.replace(/base$/, ""));
    return prefixes.map((prefix) => {
      const links = ids.filter((id) =>
        [".", ":"].some((mark) => id.startsWith(`${prefix}link${mark}`)),
      );
      return [...links, `${prefix}tip`].map((id) => this.#inWorld(id));
    });
  }

  /** @param {number[][]} points All that must be in view. */
  #projection(points) {
    const all = [...points, ...this.#bounds];
    this.#bounds = [Math.min, Math.max].map((end) =>
      [0, 1, 2].map((axis) => end(...all.map((point) => point[axis]))),
    );
    const [[least, greatest], { yawRad, pitchRad }, { width, height }] = [
      this.#bounds,
      this.#view,
      this.#canvas,
    ];
    const [dx, dy, dz] = greatest.map((m, axis) => m - least[axis]);
    const across = Math.hypot(dx, dy);
    const scale = Math.min(
      width / across,
      height / (dz * Math.cos(pitchRad) + across * Math.sin(pitchRad)),
    );
    return (/** @type {number[]} */ point) => {
      const [x, y, z] = point.map((m, axis) => m - (least[axis] + greatest[axis]) / 2);
      const [right, away] = [
        x * Math.cos(yawRad) - y * Math.sin(yawRad),
        x * Math.sin(yawRad) + y * Math.cos(yawRad),
      ];
      const up = z * Math.cos(pitchRad) + away * Math.sin(pitchRad);
      return /** @type {[number, number]} */ ([width / 2 + scale * right, height / 2 - scale * up]);
    };
  }

  #draw() {
    const pen = /** @type {CanvasRenderingContext2D} */ (this.#canvas.getContext("2d"));
    const [arms, edges] = [this.#arms(), this.#boxes.map((box) => this.#edges(box))];
    const project = this.#projection([
      ...arms.flat(),
      ...edges.filter((_, index) => !this.#boxes[index].isKeepOut).flat(2),
    ]);
    /** @param {number[][]} points @param {string} strokeStyle @param {number} lineWidth */
    const line = (points, strokeStyle, lineWidth) => {
      Object.assign(pen, { strokeStyle, lineWidth, lineCap: "round", lineJoin: "round" });
      pen.beginPath();
      for (const point of points) pen.lineTo(...project(point));
      pen.stroke();
    };
    pen.reset();
    for (const [index, { isKeepOut }] of this.#boxes.entries()) {
      for (const edge of edges[index]) line(edge, isKeepOut ? "#ff6b5e" : "#4cc38a", 3);
    }
    for (const points of arms) {
      const [[x, y], tip, floorM] = [points[0], points[points.length - 1], this.#bounds[0][2]];
      // The drop to the floor shows where in depth the tip is.
      line([tip, [tip[0], tip[1], floorM]], "#566074", 3);
      line([[x, y, floorM], ...points], "#c9d1de", 18);
      for (const point of points) {
        pen.fillStyle = point === tip ? "#ffc53d" : "#5eb1ff";
        pen.beginPath();
        pen.arc(...project(point), 14, 0, 2 * Math.PI);
        pen.fill();
      }
    }
  }
}
