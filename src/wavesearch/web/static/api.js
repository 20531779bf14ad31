// Requests to web/server.py. An error response is thrown as an Error with its `status`.

async function sendRequest(path, options) {
  const response = await fetch(`api/${path}`, options).catch(throwConnectionError);
  if (response.ok) return response;
  const { status } = response;
  const { detail } = await response.json().catch(() => ({}));
  const message = typeof detail === "string" ? detail : `The server failed with HTTP ${status}.`;
  throw Object.assign(new Error(message), { status });
}

function throwConnectionError(cause) {
  throw new Error("The server does not respond. Is `wavesearch serve` still running?", { cause });
}

const postJson = (path, data, signal) =>
  sendRequest(path, { method: "POST", body: JSON.stringify(data), signal });

export async function fetchSetup() {
  return (await sendRequest("setup")).json();
}

/** `prefer` names the price model that shades the map, or is empty. */
export async function fetchMap(key, prefer) {
  return (await sendRequest(`map?${new URLSearchParams({ key, prefer })}`)).json();
}

/** Returns the key of the map that the server built from `file`. */
export async function uploadFile(file) {
  const path = `upload?${new URLSearchParams({ name: file.name })}`;
  const response = await sendRequest(path, { method: "POST", body: file });
  return (await response.json()).key;
}

export async function fetchExport(format, searchRequest) {
  return (await postJson(`download/${format}`, searchRequest)).blob();
}

/** Yields each message as it arrives. Aborting `signal` disconnects, which stops the rollout. */
export async function* streamMessages(path, searchRequest, signal) {
  const response = await postJson(path, searchRequest, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  for (let chunk; !(chunk = await reader.read().catch(throwConnectionError)).done; ) {
    const lines = (partialLine + chunk.value).split("\n");
    partialLine = lines.pop();
    for (const message of lines.map((line) => JSON.parse(line))) {
      if (message.type === "error") throw new Error(message.detail);
      yield message;
    }
  }
}
