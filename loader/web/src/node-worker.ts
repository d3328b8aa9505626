import { workerData } from "node:worker_threads";
import { type Assignment, serve } from "./host.js";

await serve(workerData as Assignment);
