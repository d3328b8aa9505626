/** As in the loader's other languages; `Internal` is a bug in this package. */
export type ErrorKind =
  | "Io"
  | "InvalidBundle"
  | "Version"
  | "Digest"
  | "NoDevice"
  | "Argument"
  | "Fault"
  | "OutOfMemory"
  | "Device"
  | "Internal";

/** Every failure of this package: a kind for programs, and a message for people. */
export class MigxError extends Error {
  override readonly name = "MigxError";

  constructor(
    readonly kind: ErrorKind,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
