// Decoders for the arrays that web/messages.py encodes.

export function decodeBytes(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return bytes;
}

export const decodeUint32 = (base64) => new Uint32Array(decodeBytes(base64).buffer);

export async function inflateBytes(base64) {
  const stream = new Response(decodeBytes(base64)).body;
  const inflated = new Response(stream.pipeThrough(new DecompressionStream("deflate")));
  return new Uint8Array(await inflated.arrayBuffer());
}
