// The server's public API.

import { parse } from "./json.js";
import { askForKey, credentials } from "./key.js";

const BASE = new URL("../../", import.meta.url);

async function send(method, path, body, signal) {
  const headers = { "content-type": "application/json", ...credentials() };
  const options = { method, headers, signal, body: JSON.stringify(body) };
  const response = await fetch(new URL(path, BASE), options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const { detail = `The server answered ${response.status}.` } = await response.json().catch(() => ({}));
  if (response.status === 401) {
    const keyHasChanged = headers.authorization !== credentials().authorization;
    if (keyHasChanged || (await askForKey(detail))) return send(method, path, body, signal);
  }
  throw Object.assign(new Error(detail), { status: response.status });
}

const read = async (response) => parse((await response.text()) || "null");

export const api = {
  get: (path, signal) => send("GET", path, undefined, signal).then(read),
  post: (path, body, signal) => send("POST", path, body, signal).then(read),
  delete: (path) => send("DELETE", path),

  /** For a route that replies with a stream, when it is enough that the request was accepted. */
  begin: (path, body) => send("POST", path, body).then((response) => response.body.cancel()),

  /** Yields `{event, data, id}`. EventSource would do this, but it cannot send a key. */
  async *events(path, signal) {
    const response = await send("GET", path, undefined, signal);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      const frames = (rest + chunk.value).split(/\r?\n\r?\n/);
      rest = frames.pop();
      for (const frame of frames) {
        const fields = Object.fromEntries(frame.split(/\r?\n/).map((line) => line.split(/: ?(.*)/s)));
        if (fields.event) yield { event: fields.event, id: fields.id, data: parse(fields.data) };
      }
    }
  },
};
