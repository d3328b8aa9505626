import { MigxError } from "./error.js";

/** The array that holds each type. Where JavaScript lacks the type, the array holds its bits. */
const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  uint8: Uint8Array,
  int8: Int8Array,
  uint16: Uint16Array,
  int16: Int16Array,
  uint32: Uint32Array,
  int32: Int32Array,
  uint64: BigUint64Array,
  int64: BigInt64Array,
  bool: Uint8Array,
  float16: Uint16Array,
  bfloat16: Uint16Array,
  float8_e4m3fn: Uint8Array,
  float8_e4m3fnuz: Uint8Array,
  float8_e5m2: Uint8Array,
  float8_e5m2fnuz: Uint8Array,
  float8_e8m0fnu: Uint8Array,
  float6_e2m3fn: Uint8Array,
  float6_e3m2fn: Uint8Array,
  float4_e2m1fn: Uint8Array,
  uint4: Uint8Array,
  int4: Int8Array,
  uint2: Uint8Array,
  int2: Int8Array,
};

type NumericType = keyof typeof ARRAYS;
export type TensorType = NumericType | "string";
export type TensorData<Type extends TensorType = TensorType> = Type extends NumericType
  ? (typeof ARRAYS)[Type]["prototype"]
  : string[];

type List = readonly (number | bigint | boolean | string)[];

/** Types under 8 bits are packed, lowest bits first. */
function bitsOf(type: NumericType): number {
  return Number(/\d+/.exec(type)?.[0] ?? 8);
}

function refuse(message: string): never {
  throw new MigxError("Argument", message);
}

function typeOf(data: unknown): TensorType {
  if (Array.isArray(data) && typeof data[0] === "string") return "string";
  if (Array.isArray(data) && typeof data[0] === "boolean") return "bool";
  if (data instanceof Uint8ClampedArray) return "uint8";
  const found = Object.entries(ARRAYS).find(([, array]) => data instanceof array);
  return (found?.[0] as NumericType) ?? refuse("a tensor needs a type, or a typed array");
}

function convert(type: TensorType, data: unknown): TensorData {
  if (type === "string") {
    const isText = Array.isArray(data) && data.every((item) => typeof item === "string");
    return isText ? data : refuse("a string tensor needs an array of strings");
  }
  if (!Object.hasOwn(ARRAYS, type)) refuse(`there is no tensor type ${JSON.stringify(type)}`);
  const array = ARRAYS[type];
  if (data instanceof array) return data;
  if (type === "uint8" && data instanceof Uint8ClampedArray) return Uint8Array.from(data);
  const holdsBits = bitsOf(type) < 8 || (type.includes("float") && bitsOf(type) < 32);
  if (!Array.isArray(data) || holdsBits) refuse(`a ${type} tensor needs a ${array.name}`);
  return array === BigInt64Array || array === BigUint64Array
    ? array.from((data as List).map(BigInt))
    : (array as Float64ArrayConstructor).from((data as List).map(Number));
}

/** A dense, row-major tensor, as in onnxruntime-web. Without `dims` it is a vector. */
export class Tensor<Type extends TensorType = TensorType> {
  readonly type: Type;
  readonly data: TensorData<Type>;
  readonly dims: readonly number[];
  /** The number of elements. */
  readonly size: number;

  constructor(type: Type, data: TensorData<Type> | List, dims?: readonly number[]);
  constructor(data: TensorData | Uint8ClampedArray | readonly boolean[], dims?: readonly number[]);
  constructor(...given: unknown[]) {
    const [type, data, dims] = (
      typeof given[0] === "string" ? given : [typeOf(given[0]), ...given]
    ) as [Type, unknown, (readonly number[])?];
    this.type = type;
    this.data = convert(type, data) as TensorData<Type>;
    this.dims = [...(dims ?? [this.data.length])];
    if (!this.dims.every((size) => Number.isSafeInteger(size) && size >= 0)) {
      refuse(`found the dims [${this.dims.join(", ")}], expected whole numbers`);
    }
    this.size = this.dims.reduce((product, size) => product * size, 1);
    const bits = type === "string" ? 8 : Math.min(bitsOf(type), 8);
    const length = Math.ceil((this.size * bits) / 8);
    if (this.data.length !== length) {
      refuse(`the dims [${this.dims.join(", ")}] need ${length} items, not ${this.data.length}`);
    }
  }

  reshape(dims: readonly number[]): Tensor<Type> {
    return new Tensor(this.type, this.data, dims);
  }

  getData(): Promise<TensorData<Type>> {
    return Promise.resolve(this.data);
  }

  /** Does nothing, since the data is the garbage collector's. */
  dispose(): void {}
}

/** A tensor as the loader has it. */
export interface Plain {
  element: string;
  shape: readonly number[];
  bytes: Uint8Array;
}

/** Strings get another axis, along which zeros follow each one's UTF-8. */
export function toPlain({ type, data, dims }: Tensor): Plain {
  if (!Array.isArray(data)) {
    const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
    return { element: type, shape: dims, bytes };
  }
  if (data.some((text) => text.includes("\0"))) refuse("a string has a NUL character in it");
  const encoder = new TextEncoder();
  const lines = data.map((text) => encoder.encode(text));
  const longest = lines.reduce((most, line) => Math.max(most, line.length), 16);
  // Each width is a shape that needs a plan of its own, so few are used.
  const width = 2 ** Math.ceil(Math.log2(longest));
  if (lines.length * width > 2 ** 30) refuse("the strings take over 1 GiB, padded to the longest");
  const bytes = new Uint8Array(lines.length * width);
  lines.forEach((line, row) => bytes.set(line, row * width));
  return { element: "uint8", shape: [...dims, width], bytes };
}

export function fromPlain(type: TensorType, shape: number[], buffer: ArrayBuffer): Tensor {
  if (type !== "string") return new Tensor(type, new ARRAYS[type](buffer), shape);
  const dims = shape.slice(0, -1);
  const width = shape[dims.length];
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  const line = (_: unknown, row: number) =>
    decoder.decode(new Uint8Array(buffer, row * width, width)).split("\0", 1)[0];
  const length = dims.reduce((product, size) => product * size, 1);
  return new Tensor(type, Array.from({ length }, line), dims);
}
