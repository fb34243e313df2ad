import type { OutlineLine } from "../api";
import { asHex, asText } from "./bytes";

const DEEPEST = 32;
const MOST_SHOWN_BYTES = 64;
const [VARINT, FIXED_64, SIZED, FIXED_32] = [0, 1, 2, 5];

/** Protobuf without its schema: each field by its number. Undefined if the bytes cannot be that. */
export function protobufOutline(bytes: Uint8Array, depth = 0, name = ""): OutlineLine[] | undefined {
  let at = 0;
  function varint(): bigint {
    for (let [value, shift] = [0n, 0n]; at < bytes.length && shift < 70n; shift += 7n) {
      const byte = bytes[at++] ?? 0;
      value |= BigInt(byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    at = Infinity;
    return 0n;
  }

  const fields: OutlineLine[][] = [];
  while (at < bytes.length) {
    const tag = varint();
    const [number, type] = [String(tag >> 3n), Number(tag & 7n)];
    const integer = type === VARINT || type === SIZED ? varint() : 0n;
    const size = { [VARINT]: 0, [FIXED_64]: 8, [SIZED]: Number(integer), [FIXED_32]: 4 }[type];
    if (size === undefined || number === "0" || tag >= 1n << 32n || at + size > bytes.length)
      return undefined;
    const content = bytes.subarray(at, at + size);
    at += size;
    const view = new DataView(content.buffer, content.byteOffset, size);
    const line = (text: string): OutlineLine[] => [[depth + 1, number, text]];
    if (type === VARINT) fields.push(line(String(BigInt.asIntN(64, integer))));
    else if (type === FIXED_32)
      fields.push(
        line(
          `${Number(view.getFloat32(0, true).toPrecision(7))}, or as an integer ${view.getInt32(0, true)}`,
        ),
      );
    else if (type === FIXED_64)
      fields.push(line(`${view.getFloat64(0, true)}, or as an integer ${view.getBigInt64(0, true)}`));
    else {
      const text = asText(content);
      const inner =
        text === undefined && depth < DEEPEST ? protobufOutline(content, depth + 1, number) : undefined;
      const hex = `0x ${asHex(content.subarray(0, MOST_SHOWN_BYTES))}${size > MOST_SHOWN_BYTES ? " …" : ""}`;
      fields.push(inner ?? line(text === undefined ? hex : JSON.stringify(text)));
    }
  }
  return fields.length > 0 ? [[depth, name, `{${fields.length}}`], ...fields.flat()] : undefined;
}
