/** The estimate fades by this much of the time that passes: more than two crystals differ by. */
const FADE = 0.001;
/** The daemon refuses a stamp that is 50 ms ahead, so no more than this is added on a guess. */
const STAMP_DELAY_MAX_NS = 25e6;

export const ownNs = () => Math.floor(performance.now() * 1e6);

/** The session clock. Each stamp from the daemon proves that it had got at least that far. */
export class SessionClock {
  #proof = { thenNs: ownNs(), sessionNs: 0 };
  /** @type {number | undefined} */
  #leastRoundTripNs;

  #atLeastNs() {
    return this.#proof.sessionNs + (ownNs() - this.#proof.thenNs) * (1 - FADE);
  }

  /** @param {number} sessionNs */
  noteStamp(sessionNs) {
    if (sessionNs >= this.#atLeastNs()) this.#proof = { thenNs: ownNs(), sessionNs };
  }

  /** A pong is also a limit from above. @param {{origin_ns: number, transmit_ns: number}} pong */
  notePong({ origin_ns, transmit_ns }) {
    const roundTripNs = ownNs() - origin_ns;
    this.#leastRoundTripNs = Math.min(roundTripNs, this.#leastRoundTripNs ?? Infinity);
    if (this.#atLeastNs() > transmit_ns + roundTripNs) {
      this.#proof = { thenNs: ownNs(), sessionNs: transmit_ns };
    }
    this.noteStamp(transmit_ns);
  }

  /** @param {number} tsMonoNs */
  ageS(tsMonoNs) {
    return Math.max(0, this.#atLeastNs() + (this.#leastRoundTripNs ?? 0) / 2 - tsMonoNs) / 1e9;
  }

  /** The time to stamp a setpoint with. */
  stampNs() {
    return this.#atLeastNs() + Math.min((this.#leastRoundTripNs ?? 0) / 2, STAMP_DELAY_MAX_NS);
  }
}
