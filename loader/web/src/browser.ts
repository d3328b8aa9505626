// The package's entry in a browser.

import { download } from "./download.js";
import { usePlatform } from "./runtime.js";

export * from "./api.js";

usePlatform({
  cores: globalThis.crossOriginIsolated ? navigator.hardwareConcurrency : 1,
  async compile(url) {
    // Not streamed, which would fail wherever a server gives .wasm files the wrong type.
    let bytes = new Uint8Array();
    await download(url, (length) => (bytes = new Uint8Array(length)), {});
    return WebAssembly.compile(bytes);
  },
  read: download,
  startWorker(assignment, onEnd) {
    const worker = new Worker(new URL("./browser-worker.js", import.meta.url), { type: "module" });
    worker.onmessage = () => {
      worker.terminate();
      onEnd();
    };
    worker.postMessage(assignment);
  },
});
