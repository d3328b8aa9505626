// The package's entry in Node.

import { open, readFile } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { Worker } from "node:worker_threads";
import { download } from "./download.js";
import { MigxError, messageOf } from "./error.js";
import type { Download, Reserve } from "./platform.js";
import { usePlatform } from "./runtime.js";

export * from "./api.js";

const PIECE_BYTES = 16 << 20;

async function readInPlace(path: string | URL, reserve: Reserve, options: Download): Promise<void> {
  const file = await open(path);
  try {
    const memory = reserve((await file.stat()).size);
    for (let loaded = 0; loaded < memory.length;) {
      options.signal?.throwIfAborted();
      const wanted = Math.min(PIECE_BYTES, memory.length - loaded);
      const { bytesRead } = await file.read(memory, loaded, wanted, loaded);
      if (bytesRead === 0) throw new Error("it became shorter");
      loaded += bytesRead;
      options.onProgress?.(loaded, memory.length);
    }
  } finally {
    await file.close();
  }
}

usePlatform({
  cores: availableParallelism(),
  compile: async (url) => WebAssembly.compile(await readFile(url)),
  async read(source, reserve, options) {
    if (/^https?:/.test(String(source))) return download(source, reserve, options);
    await readInPlace(source, reserve, options).catch((cause: unknown) => {
      if (cause instanceof MigxError || options.signal?.aborted) throw cause;
      throw new MigxError("Io", `cannot read ${String(source)}: ${messageOf(cause)}`, { cause });
    });
  },
  startWorker(assignment, onEnd) {
    const script = new URL("./node-worker.js", import.meta.url);
    // Flags such as --input-type are meant for the program, and would stop this script.
    const worker = new Worker(script, { workerData: assignment, execArgv: [] });
    worker.on("exit", onEnd).unref();
  },
});
