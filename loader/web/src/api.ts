// All that the package promises.

export { type ErrorKind, MigxError } from "./error.js";
export type { ProgressHandler } from "./platform.js";
export { env } from "./runtime.js";
export {
  InferenceSession,
  type Metadata,
  type RunOptions,
  type SessionOptions,
  type ValueMetadata,
} from "./session.js";
export type { State } from "./state.js";
export { Tensor, type TensorData, type TensorType } from "./tensor.js";
