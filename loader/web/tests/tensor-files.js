// ONNX's tensor files, as `[name, type, data, dims]`.

import { readFileSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import protobuf from "protobufjs";

const TensorProto = protobuf
  .parse(
    `syntax = "proto3";
    message TensorProto {
      repeated int64 dims = 1; int32 data_type = 2; repeated float float_data = 4;
      repeated int32 int32_data = 5; repeated bytes string_data = 6; repeated int64 int64_data = 7;
      string name = 8; bytes raw_data = 9; repeated double double_data = 10;
      repeated uint64 uint64_data = 11;
    }`,
  )
  .root.lookupType("TensorProto");

/** By ONNX's number. */
const TYPES = `- float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32
  uint64 - - bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4
  float4_e2m1fn float8_e8m0fnu uint2 int2 float6_e2m3fn float6_e3m2fn`.split(/\s+/);

function arrayFor(type) {
  const bits = Math.max(Number(/\d+/.exec(type)?.[0] ?? 8), 8);
  if (type.startsWith("float") && bits >= 32) return globalThis[`Float${bits}Array`];
  return globalThis[
    `${bits === 64 ? "Big" : ""}${type.startsWith("int") ? "Int" : "Uint"}${bits}Array`
  ];
}

function read(path) {
  const file = TensorProto.decode(readFileSync(path));
  const type = TYPES[file.dataType];
  const dims = file.dims.map(Number);
  if (type === "string") return [file.name, type, file.stringData.map(String), dims];
  const array = arrayFor(type);
  const wide = [...file.int64Data, ...file.uint64Data].map(String);
  const listed = [...file.floatData, ...file.doubleData, ...file.int32Data, ...wide];
  const data = listed.length ? array.from(listed) : new array(Uint8Array.from(file.rawData).buffer);
  return [file.name, type, data, dims];
}

/** Reads KIND_0.pb, KIND_1.pb and so on. */
export function readAll(folder, kind) {
  const { length } = readdirSync(folder).filter((name) => name.startsWith(`${kind}_`));
  return Array.from({ length }, (_, position) => read(join(folder, `${kind}_${position}.pb`)));
}

export function write(path, name, { type, data, dims }) {
  const content =
    type === "string"
      ? { stringData: data.map((text) => Buffer.from(text)) }
      : { rawData: new Uint8Array(data.buffer) };
  const message = { name, dims, dataType: TYPES.indexOf(type), ...content };
  writeFileSync(path, TensorProto.encode(message).finish());
}

/** The inputs in a folder. A file with another name is that of a frozen input. */
export function readFeeds(Tensor, session, folder) {
  const named = readAll(folder, "input").map(([name, ...tensor], position) => [
    name || session.inputNames[position],
    new Tensor(...tensor),
  ]);
  return Object.fromEntries(named.filter(([name]) => session.inputNames.includes(name)));
}
