// The one instance of the loader that all sessions of a thread share.

import { type ErrorKind, MigxError, messageOf } from "./error.js";
import { type Exports, instantiate } from "./host.js";
import type { Platform } from "./platform.js";

/** Settings for all sessions, under onnxruntime-web's names. */
export const env: {
  wasm: {
    /** The default of `intraOpNumThreads`. */
    numThreads?: number;
    /** The URL of the folder that holds migx.wasm, if that is not beside this script. */
    wasmPaths?: string;
  };
} = { wasm: {} };

/** Part of the module's memory. */
export interface Region {
  address: number;
  bytes: number;
}

type Reply<Value> = { value: Value } | { error: string; kind: ErrorKind };

const STACK_BYTES = 1 << 20;
const INITIAL_PAGES = 32;
const MOST_PAGES = 1 << 16;

let platform: Platform;
let started: Promise<Runtime> | undefined;

export function usePlatform(chosen: Platform): void {
  platform = chosen;
}

export class Runtime {
  readonly platform = platform;
  #exports!: Exports;
  #lastNumber = 0;
  /** A trap may leave the module's data half changed. */
  #trap: MigxError | undefined;

  private constructor(
    private readonly module: WebAssembly.Module,
    private readonly memory: WebAssembly.Memory,
  ) {}

  static get(): Promise<Runtime> {
    started ??= Runtime.#start().catch((cause: unknown) => {
      started = undefined;
      if (cause instanceof MigxError) throw cause;
      const message = `cannot start WebAssembly with SIMD and shared memory: ${messageOf(cause)}`;
      throw new MigxError("NoDevice", message, { cause });
    });
    return started;
  }

  static async #start(): Promise<Runtime> {
    const folder = env.wasm.wasmPaths?.replace(/\/?$/, "/");
    const url = folder
      ? new URL(`${folder}migx.wasm`, globalThis.location?.href ?? import.meta.url)
      : new URL("./migx.wasm", import.meta.url);
    const module = await platform.compile(url);
    const limits = { initial: INITIAL_PAGES, maximum: MOST_PAGES, shared: true };
    const runtime = new Runtime(module, new WebAssembly.Memory(limits));
    const startWorker = (work: number) => runtime.#startWorker(work);
    runtime.#exports = await instantiate(module, runtime.memory, startWorker);
    return runtime;
  }

  /** If that fails, the pool's other threads take the worker's share. */
  #startWorker(work: number): boolean {
    let stack: Region | undefined;
    try {
      const own = (stack = this.allocate(STACK_BYTES + this.#exports.__tls_size.value));
      const stackEnd = own.address + STACK_BYTES;
      const assignment = { module: this.module, memory: this.memory, work, stackEnd };
      platform.startWorker(assignment, () => this.free(own));
      return true;
    } catch {
      if (stack) this.free(stack);
      return false;
    }
  }

  /** For a session or a state. */
  newNumber(): number {
    return ++this.#lastNumber;
  }

  allocate(bytes: number): Region {
    const address = bytes < 2 ** 31 ? this.#exports.migx_allocate(bytes) >>> 0 : 0;
    if (address === 0) {
      const limit = "WebAssembly has at most 4 GiB, in pieces of under 2 GiB";
      throw new MigxError("OutOfMemory", `cannot allocate ${bytes} bytes; ${limit}`);
    }
    return { address, bytes };
  }

  free({ address, bytes }: Region): void {
    if (!this.#trap) this.#exports.migx_free(address, bytes);
  }

  view({ address, bytes }: Region): Uint8Array {
    return new Uint8Array(this.memory.buffer, address, bytes);
  }

  copyIn(bytes: Uint8Array): Region {
    const region = this.allocate(bytes.length);
    this.view(region).set(bytes);
    return region;
  }

  /** Sends one of the requests of module/requests.rs. */
  request<Value = null>(request: object): Value {
    if (this.#trap) throw this.#trap;
    const text = this.copyIn(new TextEncoder().encode(JSON.stringify(request)));
    try {
      this.#exports.migx_request(text.address, text.bytes);
    } catch (cause) {
      const reason = this.#reply() || messageOf(cause);
      const message = `the loader stopped, and needs a new page or process: ${reason}`;
      throw (this.#trap = new MigxError("Internal", message, { cause }));
    }
    this.free(text);
    const reply = JSON.parse(this.#reply()) as Reply<Value>;
    if ("error" in reply) throw new MigxError(reply.kind, reply.error);
    return reply.value;
  }

  #reply(): string {
    const rest = new Uint8Array(this.memory.buffer, this.#exports.migx_reply() >>> 0);
    return new TextDecoder().decode(rest.slice(0, rest.indexOf(0)));
  }
}
