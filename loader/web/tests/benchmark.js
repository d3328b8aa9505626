// Times the package beside onnxruntime-web, on one thread. Usage: node benchmark.js NAME...
//
// Each measurement is a new process, the engines take turns, and each figure is the median of the
// rounds. A start is the import, the session and the first run, with all files in the page cache.

import { execFileSync } from "node:child_process";
import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { readFeeds } from "./tensor-files.js";

const ROUNDS = 9;
const RUNS = 15;
const folder = process.env.MIGX_WEB_FOLDER;
const distribution = (name) => join(folder, "node_modules", name, "dist");
const median = (values) => values.toSorted((left, right) => left - right)[values.length >> 1];

async function measure(engine, name) {
  const isOwn = engine === "migx-web";
  const begin = performance.now();
  const script = join(distribution(engine), isOwn ? "node.js" : "ort.node.min.mjs");
  const { InferenceSession, Tensor, env } = await import(script);
  env.wasm.numThreads = 1;
  const file = join(folder, isOwn ? `${name}.migx` : `${name}/model.onnx`);
  const session = await InferenceSession.create(file);
  const opened = performance.now() - begin;
  const feeds = readFeeds(Tensor, session, join(folder, name, "test_data_set_0"));
  const times = [];
  for (let run = 0; run < 2 * RUNS; run++) {
    const start = performance.now();
    await session.run(feeds);
    times.push(performance.now() - start);
  }
  return { opened, start: opened + times[0], warm: median(times.slice(RUNS)) };
}

function compare(name) {
  const inProcess = (engine) => {
    const words = [...process.execArgv, process.argv[1], "--engine", engine, name];
    return JSON.parse(execFileSync(process.execPath, words));
  };
  const rounds = Array.from({ length: ROUNDS }, () =>
    ["migx-web", "onnxruntime-web"].map(inProcess),
  );
  for (const figure of ["warm", "opened", "start"]) {
    const [own, peer] = [0, 1].map((engine) =>
      median(rounds.map((round) => round[engine][figure])),
    );
    const ratio = (peer / own).toFixed(2);
    console.log(
      `${name}, ${figure}: ${own.toFixed(1)} ms against ${peer.toFixed(1)}, ${ratio} times`,
    );
  }
}

/** What a page fetches. For the peer, that is its smallest build with the CPU alone. */
function showDownloads() {
  const own = readdirSync(distribution("migx-web")).filter((name) => !/^node|\.ts$/.test(name));
  const peer = ["ort.wasm.min.mjs", "ort-wasm-simd-threaded.mjs", "ort-wasm-simd-threaded.wasm"];
  for (const [engine, names] of Object.entries({ "migx-web": own, "onnxruntime-web": peer })) {
    const files = names.map((name) => readFileSync(join(distribution(engine), name)));
    const kilobytes = (all) => Math.round(Buffer.concat(all).length / 1000);
    const packed = files.map((file) => gzipSync(file));
    console.log(`${engine}: ${kilobytes(files)} kB, or ${kilobytes(packed)} kB with gzip`);
  }
}

const words = process.argv.slice(2);
if (words[0] === "--engine") {
  console.log(JSON.stringify(await measure(words[1], words[2])));
} else {
  words.forEach(compare);
  showDownloads();
}
