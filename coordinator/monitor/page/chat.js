// The chat box. What the user and the model write only ever becomes text nodes.

// One answer as it streams in.
class Answer {
  #view = appendTemplate(byId("messages"), "answer-template");
  #content = this.#view.content.appendChild(new Text());
  #reasoning = this.#view.reasoning.appendChild(new Text());
  #asked = performance.now();
  #firstToken;
  #lastToken;
  #tokens = 0;
  #usage;
  #cutShort = false;

  constructor() {
    setText(this.#view.note, "Waiting");
  }

  take({ choices, usage, prompt_progress: progress }) {
    const view = this.#view;
    this.#usage = usage ?? this.#usage;
    if (progress) {
      Object.assign(view.progress, { hidden: false, max: progress.total, value: progress.processed });
      setText(view.note, `Reading the prompt: ${whole(progress.processed)} of ${counted(progress.total, "token")}`);
    }
    for (const { delta, token_ids, finish_reason } of choices) {
      if (delta.reasoning_content) view.thoughts.hidden = false;
      if (delta.content && this.#content.length === 0) view.thoughts.open = false;
      this.#reasoning.appendData(delta.reasoning_content ?? "");
      this.#content.appendData(delta.content ?? "");
      this.#cutShort ||= finish_reason === "length";
      if (!token_ids?.length) continue;
      this.#tokens += token_ids.length;
      this.#lastToken = performance.now();
      this.#firstToken ??= this.#lastToken;
      view.progress.hidden = true;
      setText(view.note, this.#speedNote());
    }
  }

  // Returns the message to add to the history. An empty answer is removed from the page, and returns nothing.
  end(ending) {
    const { root, progress, note } = this.#view;
    if (ending && this.#content.length + this.#reasoning.length === 0) return void root.remove();
    const cached = this.#usage?.prompt_tokens_details?.cached_tokens;
    const prompt =
      this.#usage &&
      `prompt of ${whole(this.#usage.prompt_tokens)}${cached ? ` (${whole(cached)} cached)` : ""} ` +
        `in ${((this.#firstToken - this.#asked) / 1000).toFixed(2)} s`;
    setText(note, joined(this.#speedNote(), prompt, this.#cutShort && "ended by the token limit", ending));
    progress.hidden = true;
    root.removeAttribute("aria-busy");
    return { role: "assistant", content: this.#content.data, reasoning_content: this.#reasoning.data || undefined };
  }

  #speedNote() {
    const seconds = (this.#lastToken - this.#firstToken) / 1000;
    return counted(this.#tokens, "token") + (seconds > 0 ? ` at ${speed((this.#tokens - 1) / seconds)}/s` : "");
  }
}

class Chat {
  #messages = [];
  #running = null; // the AbortController of the answer that is streaming

  constructor() {
    const form = byId("compose");
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      const text = byId("message").value;
      if (!this.#running && text.trim()) this.#say(text);
    });
    form.addEventListener("invalid", () => (byId("options").open = true), { capture: true });
    byId("message").addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      form.requestSubmit();
    });
    byId("chat").addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !event.isComposing) this.#running?.abort();
    });
    byId("stop").addEventListener("click", () => this.#running?.abort());
    byId("clear").addEventListener("click", () => {
      this.#messages = [];
      byId("messages").replaceChildren();
      setText(byId("chat-error"), "");
    });
  }

  // A message that gets no answer goes back into the box, so nothing typed is lost.
  async #say(text) {
    const [log, box] = [byId("messages"), byId("message")];
    const question = { role: "user", content: text };
    const bubble = Object.assign(append(log, "article", "question", text), { ariaLabel: "You", dir: "auto" });
    const answer = new Answer();
    log.scrollTop = log.scrollHeight;
    box.value = "";
    setText(byId("chat-error"), "");
    this.#setRunning(new AbortController());
    let ending;
    try {
      for await (const chunk of streamChat(this.#request(question), this.#running.signal)) {
        keepingTheEndInView(log, () => answer.take(chunk));
      }
    } catch (error) {
      ending = this.#running.signal.aborted ? "stopped" : "broken off";
      const reason = error instanceof ApiError ? error.message : "the cluster does not answer";
      if (!this.#running.signal.aborted) setText(byId("chat-error"), capitalized(reason));
    }
    const reply = keepingTheEndInView(log, () => answer.end(ending));
    if (reply) {
      this.#messages.push(question, reply);
    } else {
      bubble.remove();
      box.value = [text, box.value].filter(Boolean).join("\n");
    }
    this.#setRunning(null);
  }

  #request(question) {
    const number = (id) => (byId(id).value === "" ? undefined : byId(id).valueAsNumber);
    const system = byId("system").value.trim();
    return {
      messages: [...(system ? [{ role: "system", content: system }] : []), ...this.#messages, question],
      temperature: number("temperature"),
      max_tokens: number("max-tokens"),
      stream_options: { include_usage: true },
      return_token_ids: true,
      return_progress: true,
    };
  }

  // The focus must not stay on a button that is about to be hidden.
  #setRunning(controller) {
    if (document.activeElement.matches("#send, #stop")) byId("message").focus();
    this.#running = controller;
    byId("send").hidden = byId("clear").disabled = Boolean(controller);
    byId("stop").hidden = !controller;
  }
}

// Runs `change` and scrolls to the end of the log, unless the user has scrolled up.
function keepingTheEndInView(log, change) {
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  const result = change();
  if (atEnd) log.scrollTop = log.scrollHeight;
  return result;
}

