const BYTES_A_LINE = 8;
/** By their first bytes. SVG is left out, as it is a program as much as a picture. */
const IMAGE_TYPES: [RegExp, string][] = [
  [/^.PNG\r\n/s, "png"],
  [/^\xff\xd8\xff/, "jpeg"],
  [/^GIF8[79]a/, "gif"],
  [/^RIFF.{4}WEBP/s, "webp"],
  [/^BM.{4}\0{4}/s, "bmp"],
];

export function fromBase64(text: string): Uint8Array<ArrayBuffer> {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = letters.charCodeAt(at);
  return bytes;
}

/** `start` is Base64. */
export const imageType = (start: string): string | undefined =>
  IMAGE_TYPES.find(([begins]) => begins.test(atob(start)))?.[1];

export const asHex = (bytes: Uint8Array): string =>
  Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");

export const asLossyText = (bytes: Uint8Array): string => new TextDecoder().decode(bytes);

/** Undefined if they are not text that people read. */
export function asText(bytes: Uint8Array): string | undefined {
  const text = asLossyText(bytes);
  return /\ufffd|[^\P{Cc}\t\n\r]/u.test(text) ? undefined : text;
}

export function asHexDump(bytes: Uint8Array): string {
  return Array.from({ length: Math.ceil(bytes.length / BYTES_A_LINE) }, (_, at) => {
    const line = bytes.subarray(at * BYTES_A_LINE, (at + 1) * BYTES_A_LINE);
    const offset = (at * BYTES_A_LINE).toString(16).padStart(4, "0");
    return `${offset}  ${asHex(line).padEnd(3 * BYTES_A_LINE)} ${String.fromCharCode(...line).replace(/[^ -~]/g, ".")}`;
  }).join("\n");
}
