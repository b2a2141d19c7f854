// Timing one item.

/** Resolves once what is in the document has been drawn. A hidden tab draws nothing, so there it waits. */
export async function painted() {
  // The first callback runs just before the frame is drawn, and the second just after.
  await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);
}

export class Clock {
  started = performance.now();
  #hidden = 0;
  #hiddenSince = document.hidden ? this.started : null;

  #onVisibility = () => {
    const now = performance.now();
    if (this.#hiddenSince !== null) this.#hidden += now - this.#hiddenSince;
    this.#hiddenSince = document.hidden ? now : null;
  };

  constructor() {
    document.addEventListener("visibilitychange", this.#onVisibility);
  }

  /** Seconds visible and hidden, up to `time` on the scale of performance.now(). */
  stop(time) {
    document.removeEventListener("visibilitychange", this.#onVisibility);
    this.#onVisibility();
    const seconds = (milliseconds) => Math.max(0, Math.round(milliseconds)) / 1000;
    return { seconds: seconds(time - this.started - this.#hidden), hidden_seconds: seconds(this.#hidden) };
  }
}
