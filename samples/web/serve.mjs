// Serves this folder to this machine. Usage: node serve.mjs [PORT]

import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { createServer } from "node:http";
import { extname } from "node:path";

const TYPES = {
  ".html": "text/html",
  ".js": "text/javascript",
  ".mjs": "text/javascript",
};

const server = createServer(async (request, response) => {
  // Parsing resolves each "..", so the path stays within the folder.
  const { pathname } = new URL(`http://host/${request.url.slice(1)}`);
  const file = new URL(
    `.${pathname === "/" ? "/index.html" : pathname}`,
    import.meta.url,
  );
  const found = await stat(file).catch(() => undefined);
  if (!found?.isFile()) return response.writeHead(404).end();
  response.writeHead(200, {
    "Content-Type": TYPES[extname(file.pathname)] ?? "application/octet-stream",
    "Content-Length": found.size,
    // Only a page with these two may use threads.
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
  });
  createReadStream(file).pipe(response);
});
server.listen(Number(process.argv[2] ?? 8000), "127.0.0.1", () =>
  console.log(`http://127.0.0.1:${server.address().port}/`),
);
