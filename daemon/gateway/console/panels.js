/** The console's text. Agents choose much of it, so it only ever goes into text nodes. */

/** @typedef {{id: string, agent: string, task: string | null, address: string | null, embodiments: string[], suspended: boolean}} Session */
/** @typedef {{approval_id: string, type: string, params: object, requester: {session: string, embodiment: string}}} Approval */

/** A joint within this share of its range from an end stands out. */
const NEAR_END = 0.05;

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @template {keyof HTMLElementTagNameMap} Tag @param {Tag} tag @param {...(string | Node)} children */
export function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

/** @param {string} text @param {string} [kind] */
const note = (text, kind = "note") => Object.assign(element("span", text), { className: kind });

/** @param {Session | undefined} session */
const nameOf = (session) => element("b", element("bdi", session?.agent ?? "an agent"));

/** @param {Session[]} sessions */
export function showSessions(sessions) {
  const items = sessions.map((session) => {
    const { id, task, address, embodiments, suspended } = session;
    const role = embodiments.length ? `holds ${embodiments.join(", ")}` : "observes";
    const place = `${address ?? "this machine"}, ${id}${suspended ? ", suspended" : ""}`;
    return element(
      "li",
      nameOf(session),
      ` ${role} `,
      note(place),
      task ? element("p", `Task: ${task}`) : "",
    );
  });
  byId("sessions").replaceChildren(...items);
}

/**
 * @param {Approval[] | null} approvals Null if the token may not decide them.
 * @param {Session[]} sessions
 * @param {(id: string, decision: "approve" | "deny") => void} decide
 */
export function showApprovals(approvals, sessions, decide) {
  const [list, key] = [
    byId("approvals"),
    JSON.stringify(approvals?.map((each) => each.approval_id)),
  ];
  if (list.dataset.key === `${key}`) return;
  list.dataset.key = `${key}`;
  const items = (approvals ?? []).map(({ approval_id, type, params, requester }) => {
    const buttons = /** @type {const} */ (["approve", "deny"]).map((decision) => {
      const button = element("button", decision === "approve" ? "Approve" : "Deny");
      button.onclick = () => decide(approval_id, decision);
      // A request that takes another's place must not catch a click that was meant for that one.
      button.disabled = true;
      setTimeout(() => button.removeAttribute("disabled"), 700);
      return button;
    });
    const session = sessions.find(({ id }) => id === requester.session);
    const what = element("code", `${type} ${JSON.stringify(params)}`);
    return element(
      "li",
      nameOf(session),
      " asks for ",
      what,
      ` on ${requester.embodiment}`,
      ...buttons,
    );
  });
  const none = approvals ? "None waits." : "Deciding them takes approver.token.";
  list.replaceChildren(...(items.length ? items : [element("li", note(none))]));
}

/** @param {{id: string, fault: string | null, last_stop: any}[]} robots */
export function showStop(robots) {
  const stopped = robots.filter((robot) => robot.last_stop);
  const [last] = stopped.sort((one, other) => other.last_stop.began_ns - one.last_stop.began_ns);
  const faults = robots.flatMap(({ id, fault }) =>
    fault ? [element("br"), note(`${id} is offline: ${fault}`, "trouble")] : [],
  );
  if (!last) return byId("last-stop").replaceChildren(note("None."), ...faults);
  const { message, ago_s, braking_ms, tip_travel_m } = last.last_stop;
  const facts = `${ago_s.toFixed(0)} s ago; braked for ${braking_ms} ms and ${(tip_travel_m * 1000).toFixed(0)} mm`;
  byId("last-stop").replaceChildren(`${last.id}: ${message} `, note(facts), ...faults);
}

/** A row for each joint of each arm. */
export class Joints {
  /** By channel. @type {Map<string, ((payload: any) => void)[]>} */
  #rows = new Map();

  /** @param {any} manifest */
  constructor(manifest) {
    const table = byId("joints");
    table.replaceChildren();
    for (const { modality, schema } of manifest.observation_channels) {
      if (modality !== "x-awpd.proprio") continue;
      /** @type {any[]} */
      const envelopes = manifest.safety_policy.envelopes;
      /** @type {any[]} */
      const joints = envelopes.find((each) => each.embodiment === schema.embodiment)[
        "x-awpd.joints"
      ];
      const counts = { rad: 0, m: 0 };
      const rows = joints.map((joint) => {
        const unit = "max_velocity_mps" in joint ? "m" : "rad";
        const [index, min, max] = [
          counts[unit]++,
          joint[`min_${unit}`] ?? -Math.PI,
          joint[`max_${unit}`] ?? Math.PI,
        ];
        const margin = NEAR_END * (max - min);
        const meter = Object.assign(element("meter"), {
          min,
          max,
          low: min + margin,
          high: max - margin,
        });
        const value = new Text();
        const cells = [
          schema.prefix + joint.name,
          value,
          note(min.toFixed(2)),
          meter,
          note(max.toFixed(2)),
        ];
        table.append(element("tr", ...cells.map((cell) => element("td", cell))));
        return (/** @type {any} */ payload) => {
          const q = payload[`q_${unit}`][index];
          [meter.value, value.data] = [q, `${q.toFixed(3)} ${unit}`];
        };
      });
      this.#rows.set(`${schema.prefix}proprio`, rows);
    }
  }

  get channels() {
    return [...this.#rows.keys()];
  }

  /** @param {string} channel @param {any} payload */
  show(channel, payload) {
    for (const show of this.#rows.get(channel) ?? []) show(payload);
  }
}
