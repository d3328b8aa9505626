import { MigxError } from "./error.js";
import type { Runtime } from "./runtime.js";

/** What one run hands to the next, such as a decoder's cache. */
export class State {
  /** @internal */
  constructor(
    private readonly runtime: Runtime,
    private readonly number: number,
    /** Those of its session that are not released. */
    private readonly open: Map<State, number>,
  ) {
    open.set(this, number);
  }

  /** How many places it holds, such as the tokens in a cache. */
  get length(): number {
    return this.runtime.request({ stateLength: this.#named() });
  }

  reset(): void {
    this.runtime.request({ resetState: this.#named() });
  }

  /** Forgets all but the first places. */
  truncate(length: number): void {
    this.runtime.request({ truncateState: { ...this.#named(), length } });
  }

  /** Frees its memory. Releasing the session does so too. */
  release(): void {
    if (this.open.delete(this)) this.runtime.request({ release: { number: this.number } });
  }

  #named(): { state: number } {
    if (!this.open.has(this)) throw new MigxError("Argument", "the state is released");
    return { state: this.number };
  }
}
