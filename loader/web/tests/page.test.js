// The sample page in Chromium. tests/platforms/wasm has copied it into the package's folder.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { chromium } from "playwright-core";
import { folder } from "./package.js";

const RANKING = ["0.65 The kitten is sleeping!", "0.02 Stocks fell sharply on Monday."];
let server, address, browser;

before(async () => {
  server = spawn(process.execPath, [join(folder, "serve.mjs"), "0"]);
  address = String(await once(server.stdout, "data")).trim();
  browser = await chromium.launch({
    executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
    args: ["--disable-gpu", "--disable-quic", "--disable-background-networking"],
  });
});

after(async () => {
  server.kill();
  await browser.close();
});

async function rank(page) {
  await page.evaluate(() => document.getElementById("ranking").replaceChildren());
  await page.click("#rank");
  await page.waitForSelector("#ranking li");
  return page.locator("#ranking li").allTextContents();
}

test("it ranks sentences, on threads and with relaxed SIMD", async () => {
  const page = await browser.newPage();
  const errors = [];
  page.on("pageerror", (error) => errors.push(error));
  await page.goto(address);
  assert.deepEqual(await rank(page), RANKING);
  assert.match(await page.textContent("#status"), /cpu:wasm32-relaxed-simd/);
  assert.equal(await page.$eval("#progress", (bar) => bar.position), 1);
  if (await page.evaluate(() => navigator.hardwareConcurrency > 1)) {
    if (page.workers().length === 0) await page.waitForEvent("worker");
    for (let round = 0; round < 5; round++) assert.deepEqual(await rank(page), RANKING);
  }
  await page.fill("#sentences", "<b>bold</b>");
  assert.match((await rank(page))[0], / <b>bold<\/b>$/);
  assert.deepEqual(errors, []);
});

test("it runs on one thread where the page is not isolated", async () => {
  const page = await browser.newPage();
  await page.route(address, (route) => route.fulfill({ path: join(folder, "index.html") }));
  await page.goto(address);
  assert.equal(await page.evaluate(() => crossOriginIsolated), false);
  assert.deepEqual(await rank(page), RANKING);
  assert.equal(page.workers().length, 0);
});

test("it says why a model cannot be started", async () => {
  for (const [file, answer, message] of [
    ["minilm.migx", { status: 404 }, /minilm.migx: the server answered 404/],
    ["minilm.migx", { body: "<!doctype html>" }, /HTML/],
    ["migx.wasm", { status: 500 }, /migx.wasm: the server answered 500/],
  ]) {
    const page = await browser.newPage();
    await page.route(`**/${file}`, (route) => route.fulfill(answer));
    await page.goto(address);
    assert.match(await page.textContent("#error:not(:empty)"), message);
    assert.ok(await page.isDisabled("#rank"));
  }
});
