// Waits for an answer that the server works out in the background. See viewer/runs/background.py.

import { page } from "passlens/page";

/** Asks until there is an answer. Resolves to null once `isWanted()` turns false, which lets the work end. */
export async function answerOf(name, json, { onProgress, isWanted = () => true } = {}) {
  while (isWanted()) {
    const { answer, progress } = await page.post(name, json);
    if (!isWanted()) break;
    if (answer !== null) return answer;
    onProgress?.(progress);
  }
  return null;
}
