import { type Assignment, serve } from "./host.js";

onmessage = async ({ data }: MessageEvent<Assignment>) => {
  await serve(data);
  postMessage("ended");
};
