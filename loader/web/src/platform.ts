// What differs between a browser and Node.

import type { Assignment } from "./host.js";

/** Told of the bytes that have arrived. `total` is undefined if the server does not say. */
export type ProgressHandler = (loaded: number, total: number | undefined) => void;

export interface Download {
  onProgress?: ProgressHandler;
  signal?: AbortSignal;
}

/** Gives memory of this size to fill. */
export type Reserve = (bytes: number) => Uint8Array;

export interface Platform {
  /** How many threads can run at once: one, on a page that may not share memory. */
  cores: number;
  compile(url: URL): Promise<WebAssembly.Module>;
  read(source: string | URL, reserve: Reserve, download: Download): Promise<void>;
  /** `onEnd` is called once the worker no longer uses its stack. */
  startWorker(assignment: Assignment, onEnd: () => void): void;
}
