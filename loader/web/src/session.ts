import { MigxError } from "./error.js";
import type { ProgressHandler } from "./platform.js";
import { type Region, Runtime, env } from "./runtime.js";
import { State } from "./state.js";
import { Tensor, type TensorType, fromPlain, toPlain } from "./tensor.js";

export interface SessionOptions {
  /** By default up to four. A page gets more than one only if it is cross-origin isolated. */
  intraOpNumThreads?: number;
  /** Which of the bundle's models to run; by default the first. */
  entry?: string;
  /** Makes random operators give the same series each time. */
  seed?: number | bigint;
  /** Refuses any bundle but the one for which `migx-aot build --json` printed this. */
  digest?: string;
  onProgress?: ProgressHandler;
  /** Cancels the download. */
  signal?: AbortSignal;
}

export interface RunOptions {
  /** For a bundle that was built with `--state`. */
  state?: State;
}

export interface ValueMetadata {
  readonly name: string;
  readonly isTensor: true;
  readonly type: TensorType;
  /** For each axis a size, a name, a formula, or "?" if data decides. */
  readonly shape: readonly (number | string)[];
  /** For a classifier's probabilities, the class of each column. */
  readonly labels?: readonly string[];
}

/** What the model says about itself. */
export interface Metadata {
  readonly producerName: string;
  readonly producerVersion: string;
  readonly domain: string;
  readonly version: number;
  readonly description: string;
  readonly graphName: string;
  readonly graphDescription: string;
  readonly properties: Readonly<Record<string, string>>;
}

interface Description {
  target: string;
  digest: string;
  entries: string[];
  inputs: ValueMetadata[];
  outputs: ValueMetadata[];
  metadata: Metadata;
}

type Tensors = Record<string, Tensor>;

const MOST_DEFAULT_THREADS = 4;

/** A bundle that is ready to run, with the interface of onnxruntime-web. */
export class InferenceSession {
  readonly inputNames: readonly string[];
  readonly outputNames: readonly string[];
  readonly inputMetadata: readonly ValueMetadata[];
  readonly outputMetadata: readonly ValueMetadata[];
  readonly metadata: Metadata;
  readonly entries: readonly string[];
  readonly digest: string;
  /** `cpu:wasm32-simd` or `cpu:wasm32-relaxed-simd`. */
  readonly target: string;
  readonly #states = new Map<State, number>();
  #isReleased = false;

  private constructor(
    private readonly runtime: Runtime,
    private readonly number: number,
    private readonly bundle: Region,
    description: Description,
  ) {
    this.inputMetadata = description.inputs;
    this.outputMetadata = description.outputs;
    this.inputNames = description.inputs.map((input) => input.name);
    this.outputNames = description.outputs.map((output) => output.name);
    this.metadata = description.metadata;
    this.entries = description.entries;
    this.digest = description.digest;
    this.target = description.target;
  }

  /** Opens a bundle that was built with `--target wasm32`: a URL, bytes, or in Node a path. */
  static async create(
    source: string | URL | ArrayBufferLike | Uint8Array,
    options: SessionOptions = {},
  ): Promise<InferenceSession> {
    const runtime = await Runtime.get();
    const { cores } = runtime.platform;
    // Zero stands for the default, as in onnxruntime-web.
    const wanted = options.intraOpNumThreads || env.wasm.numThreads || MOST_DEFAULT_THREADS;
    const settings = { threads: String(Math.min(wanted, cores)), seed: options.seed?.toString() };
    let bundle: Region | undefined;
    try {
      if (typeof source === "string" || source instanceof URL) {
        const reserve = (bytes: number) => runtime.view((bundle = runtime.allocate(bytes)));
        await runtime.platform.read(source, reserve, options);
      } else {
        bundle = runtime.copyIn(source instanceof Uint8Array ? source : new Uint8Array(source));
      }
      const session = runtime.newNumber();
      const { entry, digest } = options;
      const open = { session, bundle, entry, digest, options: { ...settings, finish: "never" } };
      return new InferenceSession(runtime, session, bundle!, runtime.request({ open }));
    } catch (error) {
      if (bundle) runtime.free(bundle);
      throw error;
    }
  }

  /** Runs the model on this thread and its workers. `fetches` names the outputs to return. */
  run(feeds: Readonly<Tensors>, options?: RunOptions): Promise<Tensors>;
  run(feeds: Readonly<Tensors>, fetches: readonly string[], options?: RunOptions): Promise<Tensors>;
  run(feeds: Readonly<Tensors>, ...rest: unknown[]): Promise<Tensors> {
    const [fetches, options] = (Array.isArray(rest[0]) ? rest : [this.outputNames, ...rest]) as [
      string[],
      RunOptions?,
    ];
    return new Promise((resolve) => resolve(this.#run(feeds, fetches, options?.state)));
  }

  /** Makes an empty state, for one conversation or stream. */
  newState(): State {
    const state = this.runtime.newNumber();
    this.runtime.request({ newState: { session: this.#open(), state } });
    return new State(this.runtime, state, this.#states);
  }

  /** Frees the weights and the states for other sessions, and ends the workers. */
  release(): Promise<void> {
    if (!this.#isReleased) {
      this.#isReleased = true;
      for (const state of this.#states.keys()) state.release();
      this.runtime.request({ release: { number: this.number } });
      this.runtime.free(this.bundle);
    }
    return Promise.resolve();
  }

  #open(): number {
    if (this.#isReleased) throw new MigxError("Argument", "the session is released");
    return this.number;
  }

  #run(feeds: Readonly<Tensors>, fetches: string[], givenState?: State): Tensors {
    const { runtime } = this;
    const session = this.#open();
    const state = givenState && this.#states.get(givenState);
    if (givenState && state === undefined) {
      throw new MigxError("Argument", "the state is released, or is another session's");
    }
    const positions = fetches.map((name) => this.#outputPosition(name));
    const inputs = [];
    try {
      for (const [name, tensor] of Object.entries(feeds)) {
        const { element, shape, bytes } = toPlain(this.#checked(name, tensor));
        inputs.push({ name, element, shape, data: runtime.copyIn(bytes) });
      }
      type Output = { shape: number[]; data: Region };
      const outputs = runtime.request<Output[]>({ run: { session, state, inputs } });
      const named = positions.map((position): [string, Tensor] => {
        const { name, type } = this.outputMetadata[position];
        const { shape, data } = outputs[position];
        return [name, fromPlain(type, shape, runtime.view(data).slice().buffer)];
      });
      return Object.fromEntries(named);
    } finally {
      for (const input of inputs) runtime.free(input.data);
    }
  }

  #outputPosition(name: string): number {
    const position = this.outputNames.indexOf(name);
    if (position >= 0) return position;
    const known = JSON.stringify(this.outputNames);
    throw new MigxError("Argument", `there is no output "${name}"; the model gives ${known}`);
  }

  /** The loader checks the rest, but sees strings as bytes. */
  #checked(name: string, tensor: unknown): Tensor {
    if (!(tensor instanceof Tensor)) throw new MigxError("Argument", `"${name}" is not a Tensor`);
    const { type } = tensor as Tensor;
    const expected = this.inputMetadata.find((input) => input.name === name)?.type ?? type;
    if (type === expected) return tensor as Tensor;
    throw new MigxError("Argument", `input "${name}" has type ${type}, expected ${expected}`);
  }
}
