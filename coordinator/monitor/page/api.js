// The cluster's HTTP API. Paths are relative, so the page also works below a proxy's prefix.

class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

const savedKey = () => sessionStorage.getItem("caravan-key");
const saveKey = (key) => sessionStorage.setItem("caravan-key", key);

async function call(path, signal, body) {
  const headers = { "Content-Type": "application/json" };
  if (savedKey()) headers.Authorization = `Bearer ${savedKey()}`;
  const method = body ? "POST" : "GET";
  const response = await fetch(path, { method, headers, signal, body: JSON.stringify(body), cache: "no-store" });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => null);
  throw new ApiError(refusal?.error?.message ?? `the server answered HTTP ${response.status}`, response.status);
}

const fetchStatus = async () => (await call("status", AbortSignal.timeout(10_000))).json();

// Yields the chunks of a chat completion, and throws unless it is complete.
async function* streamChat(body, signal) {
  const response = await call("v1/chat/completions", signal, { ...body, stream: true });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = (unfinished + piece.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((text) => text.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new ApiError(chunk.error.message);
      yield chunk;
    }
  }
  throw new ApiError("the answer was cut short; see the cluster's log");
}

