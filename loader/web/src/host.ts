// What the loader's module imports, on each thread. Its side is loader/src/platform/webassembly.rs.
//
// WebAssembly passes addresses as signed numbers, so `>>> 0` restores those past 2 GiB.

export interface Exports {
  __stack_pointer: WebAssembly.Global<"i32">;
  __tls_size: WebAssembly.Global<"i32">;
  __wasm_init_tls(address: number): void;
  migx_allocate(bytes: number): number;
  migx_free(address: number, bytes: number): void;
  migx_request(address: number, bytes: number): void;
  migx_reply(): number;
  migx_serve(work: number): void;
}

/** All that a worker needs to join the pool of a session. */
export interface Assignment {
  module: WebAssembly.Module;
  memory: WebAssembly.Memory;
  work: number;
  /** The end of its stack, and the start of its thread-local data. */
  stackEnd: number;
}

type Kernel = (slots: number, task: bigint, scratch: number) => void;

/** SPEC.md fixes where a code object keeps its constants. */
const CONSTANTS_AT = 64;

/** A function of three vectors whose body is f32x4.relaxed_madd. */
// prettier-ignore
const RELAXED_SIMD = new Uint8Array([
  0, 97, 115, 109, 1, 0, 0, 0, 1, 8, 1, 96, 3, 123, 123, 123, 1, 123, 3, 2, 1, 0,
  10, 13, 1, 11, 0, 32, 0, 32, 1, 32, 2, 253, 133, 2, 11,
]);

export async function instantiate(
  module: WebAssembly.Module,
  memory: WebAssembly.Memory,
  startWorker: (work: number) => boolean,
): Promise<Exports> {
  const kernels = new Map<number, Kernel>();
  /** Inner loops, by their digests. Each lives as long as a kernel that calls it. */
  const loops = new Map<string, WeakRef<WebAssembly.Instance>>();
  const loopsOf = new WeakMap<Kernel, WebAssembly.Instance[]>();

  function loop(kernel: WebAssembly.Module, digest: string): WebAssembly.Instance {
    let instance = loops.get(digest)?.deref();
    if (!instance) {
      const [code] = WebAssembly.Module.customSections(kernel, digest);
      const env = { __linear_memory: memory };
      instance = new WebAssembly.Instance(new WebAssembly.Module(code), { env });
      loops.set(digest, new WeakRef(instance));
    }
    return instance;
  }

  function load(number: number, address: number, bytes: number): Kernel {
    const code = new Uint8Array(memory.buffer, address >>> 0, bytes).slice();
    const env = {
      __linear_memory: memory,
      __memory_base: address + CONSTANTS_AT,
      __stack_pointer: exports.__stack_pointer,
    };
    const compiled = new WebAssembly.Module(code);
    const wanted = WebAssembly.Module.imports(compiled).filter((it) => it.module === "shared");
    const own = wanted.map(({ name }) => loop(compiled, name));
    const shared = Object.fromEntries(wanted.map((it, at) => [it.name, own[at].exports.shared]));
    const kernel = new WebAssembly.Instance(compiled, { env, shared }).exports.kernel as Kernel;
    loopsOf.set(kernel, own);
    kernels.set(number, kernel);
    return kernel;
  }

  const host = {
    milliseconds: () => performance.now(),
    random_word: () => crypto.getRandomValues(new Uint32Array(1))[0],
    has_relaxed_simd: () => WebAssembly.validate(RELAXED_SIMD),
    start_worker: startWorker,
    load_kernel(number: number, address: number, bytes: number): boolean {
      try {
        return typeof load(number, address, bytes) === "function";
      } catch {
        return false;
      }
    },
    unload_kernel: (number: number) => kernels.delete(number),
    call_kernel(
      number: number,
      address: number,
      bytes: number,
      slots: number,
      task: bigint,
      scratch: number,
    ): void {
      (kernels.get(number) ?? load(number, address, bytes))(slots, task, scratch);
    },
  };
  const instance = await WebAssembly.instantiate(module, { env: { memory }, host });
  const exports = instance.exports as unknown as Exports;
  return exports;
}

/** The whole life of a worker. It returns when its session is released. */
export async function serve({ module, memory, work, stackEnd }: Assignment): Promise<void> {
  const exports = await instantiate(module, memory, () => false);
  exports.__stack_pointer.value = stackEnd;
  exports.__wasm_init_tls(stackEnd);
  exports.migx_serve(work);
}
