// The package in Node. tests/platforms/wasm has put the bundles into its folder.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { folder, migx } from "./package.js";
import { readAll, readFeeds } from "./tensor-files.js";

const { InferenceSession, Tensor } = migx;
const path = (name) => join(folder, `${name}.migx`);
const open = (name, options) => InferenceSession.create(path(name), options);
const failure = (kind, message) => ({ name: "MigxError", kind, message });
const stored = (name) => new URL(`../../../tests/bundles/${name}/model.migx`, import.meta.url);

const SEVEN = [..."11111000010001000100010000100001000"].map(Number);
const seven = () => ({ image: new Tensor("float32", SEVEN, [1, 1, 7, 5]) });

for (const name of ["minilm", "mobilenet"]) {
  test(`${name} agrees with ONNX Runtime, in the same bits on any threads`, async () => {
    const alone = await open(name, { intraOpNumThreads: 1 });
    const shared = await open(name, { intraOpNumThreads: 2 });
    const data = join(folder, name, "test_data_set_0");
    const feeds = readFeeds(Tensor, alone, data);
    const outputs = await alone.run(feeds);
    const [[output, , expected, dims]] = readAll(data, "output");
    assert.deepEqual(outputs[output].dims, dims);
    const largest = expected.reduce((most, value) => Math.max(most, Math.abs(value)));
    const isClose = (value, at) => Math.abs(value - expected[at]) <= 1e-4 * largest;
    assert.ok(outputs[output].data.every(isClose));
    for (let round = 0; round < 4; round++) assert.deepEqual(await shared.run(feeds), outputs);
    await Promise.all([alone.release(), shared.release()]);
  });
}

test("workers start with the first run, and end with the session", async (context) => {
  if (availableParallelism() < 2) return context.skip("there is one core");
  const session = await open("mobilenet", { intraOpNumThreads: 2 });
  const started = once(process, "worker");
  const feeds = readFeeds(Tensor, session, join(folder, "mobilenet/test_data_set_0"));
  await session.run(feeds);
  const [worker] = await started;
  worker.ref();
  await setTimeout(200);
  await session.run(feeds);
  await session.release();
  assert.deepEqual(await once(worker, "exit"), [0]);
});

test("a session describes its model, and takes bytes too", async () => {
  const session = await InferenceSession.create(readFileSync(path("digits")));
  assert.match(session.target, /^cpu:wasm32-/);
  assert.deepEqual(session.inputMetadata, [
    { name: "image", isTensor: true, type: "float32", shape: ["batch", 1, 7, 5] },
  ]);
  assert.deepEqual(session.entries, ["main"]);
  assert.deepEqual(await session.run(seven(), ["digit"]), { digit: new Tensor("int64", [7]) });
});

test("a wrong input is named, and leaves the session usable", async () => {
  const session = await open("digits");
  for (const [feeds, message] of [
    [{}, /image/],
    [{ picture: seven().image }, /picture/],
    [{ image: SEVEN }, /not a Tensor/],
    [{ image: new Tensor("int32", SEVEN, [1, 1, 7, 5]) }, /int32, expected float32/],
    [{ image: seven().image.reshape([1, 1, 5, 7]) }, /\[1, 1, 5, 7\]/],
  ]) {
    await assert.rejects(session.run(feeds), failure("Argument", message));
  }
  await assert.rejects(session.run(seven(), ["letter"]), failure("Argument", /no output "letter"/));
  assert.equal((await session.run(seven())).digit.data[0], 7n);
  await session.release();
  await session.release();
  await assert.rejects(session.run(seven()), failure("Argument", /released/));
});

test("a tensor checks its data", () => {
  assert.equal(new Tensor(new Uint8ClampedArray(6), [2, 3]).type, "uint8");
  assert.equal(new Tensor("int4", new Int8Array(2), [3]).size, 3);
  assert.throws(() => new Tensor("float32", [1, 2], [3]), /need 3 items, not 2/);
  assert.throws(() => new Tensor("float32", [], [-1, 0]), /whole numbers/);
  assert.throws(() => new Tensor("float16", [1]), /needs a Uint16Array/);
  assert.throws(() => new Tensor("float32", new Int32Array(1)), /needs a Float32Array/);
  assert.throws(() => new Tensor("constructor", []), /no tensor type/);
});

test("a wrong bundle is refused with the reason", async () => {
  const bytes = readFileSync(path("digits"));
  for (const [source, options, kind, message] of [
    [path("missing"), {}, "Io", /cannot read .*missing/],
    [bytes.subarray(0, 70000), {}, "InvalidBundle", /truncated/],
    [Buffer.from("<html>"), {}, "InvalidBundle", /HTML/],
    [stored("version-1/static"), {}, "NoDevice", /--target wasm32/],
    [bytes, { digest: "0".repeat(64) }, "Digest", /another bundle/],
    [bytes, { entry: "decoder" }, "Argument", /no entry "decoder"/],
    [bytes, { intraOpNumThreads: -1 }, "Argument", /threads/],
  ]) {
    await assert.rejects(InferenceSession.create(source, options), failure(kind, message));
  }
});

test("the stored bundle still runs", async () => {
  const bundle = stored("version-2/added-programs");
  const session = await InferenceSession.create(bundle);
  const data = new URL("test_data_set_0", bundle).pathname;
  const [[, ...expected]] = readAll(data, "output");
  const outputs = await session.run(readFeeds(Tensor, session, data));
  assert.deepEqual(Object.values(outputs), [new Tensor(...expected)]);
});

test("a download shows its progress, and names its failure", async (context) => {
  const bytes = readFileSync(path("digits"));
  const server = createServer(({ url }, response) => {
    if (url === "/missing") return response.writeHead(404).end();
    response.writeHead(200, { "Content-Length": bytes.length });
    if (url === "/whole") response.end(bytes);
    else response.write(bytes.subarray(0, 100), () => response.destroy());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  context.after(() => server.close());
  const fetchBundle = (name, options) =>
    InferenceSession.create(`http://127.0.0.1:${server.address().port}/${name}`, options);
  const reports = [];
  await fetchBundle("whole", { onProgress: (...report) => reports.push(report) });
  assert.deepEqual(reports.at(-1), [bytes.length, bytes.length]);
  await assert.rejects(fetchBundle("missing"), failure("Io", /missing: the server answered 404/));
  await assert.rejects(fetchBundle("cut"), failure("Io", /cannot download .*cut/));
  await assert.rejects(fetchBundle("whole", { signal: AbortSignal.abort() }), {
    name: "AbortError",
  });
});

test("a state continues, and belongs to its session", async () => {
  const session = await open("growing");
  const state = session.newState();
  const append = async (...values) => {
    const { sum } = await session.run({ x: new Tensor("float32", values) }, { state });
    return sum.data[0];
  };
  assert.equal(await append(1, 2), 3);
  assert.equal(await append(4), 7);
  assert.equal(state.length, 3);
  state.truncate(1);
  assert.equal(await append(10), 11);
  state.reset();
  assert.equal(await append(5), 5);
  const other = await open("digits");
  await assert.rejects(other.run(seven(), { state }), failure("Argument", /another session/));
  await session.release();
  assert.throws(() => state.length, failure("Argument", /released/));
});

test("strings pass both ways", async () => {
  const session = await open("greeting");
  const { greeting } = await session.run({ name: new Tensor(["Zoë", "", "x".repeat(40)]) });
  assert.deepEqual(greeting.data, ["Hello, Zoë", "Hello, ", `Hello, ${"x".repeat(40)}`]);
});

test("random numbers follow the seed, and differ without one", async () => {
  const draw = async (seed) => (await (await open("noise", { seed })).run({})).noise.data;
  assert.deepEqual(await draw(7), await draw(7n));
  assert.notDeepEqual(await draw(), await draw());
});

test("a run that needs more memory than there is fails alone", async () => {
  const session = await open("outer");
  const run = (length) => session.run({ x: new Tensor(new Float32Array(length).fill(1)) });
  // The first product's bytes are a little over 2^32, and so would wrap to a few.
  for (const length of [32769, 23200]) await assert.rejects(run(length), { name: "MigxError" });
  assert.equal((await run(3)).total.data[0], 27);
});

test("released memory is used again", async () => {
  // Together these are more than WebAssembly has.
  const bytes = readFileSync(path("minilm"));
  for (let used = 0; used < 2 ** 32; used += bytes.length) {
    const session = await InferenceSession.create(bytes);
    assert.equal(session.outputNames.length, 1);
    await session.release();
  }
});
