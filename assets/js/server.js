// Requests. Each fails with one line that a person can act on.

import { offline, settings } from "passlens/settings";

export const GONE = "the passlens server does not answer; start it again and reload the page";

export async function request(path, { query = {}, json } = {}) {
  const post = {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(json),
  };
  const response = await fetch(`/api/${path}?${new URLSearchParams(query)}`, json ? post : {}).catch(() => {
    throw new Error(GONE);
  });
  const reply = await response.json().catch(() => null);
  if (response.ok && reply) return reply;
  throw new Error(reply?.error ?? `the server failed with status ${response.status}; see its terminal`);
}

export async function ask(run, name, parts) {
  if (!offline) return request(`runs/${encodeURIComponent(run)}/${name}`, parts);
  if (name in settings.replies) return settings.replies[name];
  throw new Error("this needs the live page; open the model with `passlens view`");
}

/** Streams one file from disk. Unlike `fetch`, XMLHttpRequest tells how far it is. */
export function sendFile(upload, file, onProgress, signal) {
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open("PUT", `/api/uploads/${upload}?${new URLSearchParams({ name: file.name })}`);
    call.responseType = "json";
    call.upload.onprogress = (event) => onProgress(event.loaded);
    call.onload = () => (call.status === 200 ? resolve() : reject(new Error(call.response?.error ?? GONE)));
    call.onerror = () =>
      reject(new Error(`cannot send ${file.name}; if it is a folder, zip it or open it by path`));
    call.onabort = () => reject(signal.reason);
    signal.addEventListener("abort", () => call.abort());
    call.send(file);
  });
}
