// The latest responses of /status. Rates are computed from the differences between their counters.

const POLL_MILLISECONDS = 1000;
const KEPT_POLLS = 60;
const SMOOTHED_POLLS = 3; // counters advance only when a step ends or a heartbeat arrives

class StatusHistory {
  #samples = [];

  // Counters start again with a new coordinator, and mean something else under a new plan.
  add(status) {
    const previous = this.#samples.at(-1);
    if (previous && (status.steps < previous.steps || shapeOf(status) !== shapeOf(previous))) this.#samples = [];
    this.#samples.push({ ...status, seconds: performance.now() / 1000 });
    if (this.#samples.length > KEPT_POLLS + 1) this.#samples.shift();
  }

  get latest() {
    return this.#samples.at(-1);
  }

  // The growth of `amount` per unit of `time`, for each interval between polls. Both are functions of a status.
  series(amount, time = (status) => status.seconds) {
    return this.#samples.slice(1).map((status, i) => growth(this.#samples[i], status, amount, time));
  }

  // That rate over the last few intervals together.
  recent(amount, time = (status) => status.seconds) {
    return growth(this.#samples.at(-1 - SMOOTHED_POLLS) ?? this.#samples[0], this.latest, amount, time);
  }
}

function growth(before, after, amount, time) {
  const elapsed = time(after) - time(before);
  return elapsed > 0 ? Math.max(amount(after) - amount(before), 0) / elapsed : 0;
}

const shapeOf = (status) => JSON.stringify(status.workers.map((w) => [w.name, w.stage, w.layers, w.experts]));

