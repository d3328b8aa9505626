// `migx-aot run` through the package, for the tests that drive the command.

import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { migx } from "./package.js";
import { readFeeds, write } from "./tensor-files.js";

const text = { type: "string" };
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    data: { ...text, multiple: true },
    "output-dir": text,
    threads: text,
    seed: text,
    device: text,
    finish: text,
    "no-cache": { type: "boolean" },
    json: { type: "boolean" },
  },
});

try {
  const options = { intraOpNumThreads: Number(values.threads ?? 1), seed: values.seed };
  const session = await migx.InferenceSession.create(positionals[0], options);
  for (const [number, data] of values.data.entries()) {
    const outputs = await session.run(readFeeds(migx.Tensor, session, data));
    const folder = join(values["output-dir"], String(number));
    mkdirSync(folder, { recursive: true });
    for (const [position, name] of session.outputNames.entries()) {
      write(join(folder, `output_${position}.pb`), name, outputs[name]);
    }
  }
  console.log(JSON.stringify({ target: session.target }));
} catch (error) {
  console.error(`error: ${error.message}`);
  process.exitCode = 1;
}
