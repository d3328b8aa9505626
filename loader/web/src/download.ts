import { MigxError, messageOf } from "./error.js";
import type { Download, Reserve } from "./platform.js";

/** Fetches a file, and names it in any failure. */
export async function download(
  url: string | URL,
  reserve: Reserve,
  { onProgress, signal }: Download,
): Promise<void> {
  const chunks: Uint8Array[] = [];
  let loaded = 0;
  try {
    const response = await fetch(url, { signal });
    if (!response.ok || !response.body) {
      throw new Error(`the server answered ${response.status} ${response.statusText}`.trim());
    }
    // The length of a compressed response says nothing of the file's.
    const length = Number(response.headers.get("Content-Length"));
    const total = length && !response.headers.has("Content-Encoding") ? length : undefined;
    const reader = response.body.getReader();
    for (let read = await reader.read(); !read.done; read = await reader.read()) {
      chunks.push(read.value);
      loaded += read.value.length;
      onProgress?.(loaded, total && Math.max(total, loaded));
    }
  } catch (cause) {
    signal?.throwIfAborted();
    throw new MigxError("Io", `cannot download ${String(url)}: ${messageOf(cause)}`, { cause });
  }
  const memory = reserve(loaded);
  let offset = 0;
  for (const chunk of chunks) {
    memory.set(chunk, offset);
    offset += chunk.length;
  }
}
