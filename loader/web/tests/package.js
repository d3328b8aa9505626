// The package under test, as `npm install` unpacked it in the folder that MIGX_WEB_FOLDER names.

import { createRequire } from "node:module";
import { join } from "node:path";

export const folder = process.env.MIGX_WEB_FOLDER;
export const migx = await import(createRequire(join(folder, "any.js")).resolve("migx-web"));
