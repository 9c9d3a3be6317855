// Speeds beside the plan's prediction, and the counts of requests, caches and speculation.

const CHART_WIDTH = 240;
const CHART_HEIGHT = 40;

// A speed with a `phase` is measured over the time spent in that phase. One without is measured over wall time.
const SPEEDS = [
  {
    title: "Decode, each stream",
    phase: "decode",
    predicted: (prediction) => [prediction.decode, "for one stream"],
  },
  {
    title: "Prefill",
    phase: "prefill",
    predicted: (prediction) => [prediction.prefill, `for ${counted(prediction.prompt_tokens, "token")}`],
  },
  {
    title: "Decode, all streams",
    predicted: (prediction) => [prediction.streams_decode, `for ${counted(prediction.streams, "stream")}`],
  },
].map((kind) => ({ ...kind, view: appendTemplate(byId("speeds"), "speed-template") }));

function showSpeed({ title, phase, predicted, view }, history) {
  const status = history.latest;
  const tokens = phase ? (s) => s.measured[phase].tokens : (s) => s.tokens.generated;
  const seconds = phase && ((s) => s.measured[phase].seconds);
  const series = history.series(tokens, seconds);
  const now = history.recent(tokens, seconds);
  const mean = phase && tokens(status) / seconds(status);
  setText(view.title, !now && mean ? `${title}, on average` : title);
  setText(view.value, now || mean || !phase ? speed(now || mean || 0) : "–");

  const [expected, condition] = status.prediction ? predicted(status.prediction) : [];
  setText(view.prediction, expected ? `Predicted ${speed(expected)} ${condition}` : "No prediction");

  const top = 1.15 * Math.max(expected ?? 0, ...series, 1e-9);
  const y = (rate) => CHART_HEIGHT * (1 - rate / top);
  const pitch = CHART_WIDTH / KEPT_POLLS;
  const bar = (rate, i) => `M${CHART_WIDTH - (series.length - i - 0.5) * pitch} ${CHART_HEIGHT}V${y(rate)}`;
  view.bars.setAttribute("d", series.map(bar).join(""));
  view.line.setAttribute("d", expected ? `M0 ${y(expected)}H${CHART_WIDTH}` : "");
}

// Each function returns a figure and a note to show with it.
const COUNTS = Object.entries({
  Requests: (s) => [`${whole(s.running)} running`, `${whole(s.waiting)} waiting`],
  "Cache in use": (s) => [
    percent(1 - (s.free_pages * s.page_tokens) / s.cache_tokens),
    `of ${counted(s.cache_tokens, "token")}`,
  ],
  "Prompt cache": ({ prefix_cache, tokens: { prompt, cached, from_disk } }) => {
    if (!prefix_cache) return ["Off", ""];
    if (prompt + cached === 0) return ["–", "no prompt yet"];
    const reused = `${counted(cached, "token")} reused${from_disk ? `\n${whole(from_disk)} read from disk` : ""}`;
    return [`${percent(cached / (prompt + cached))} hits`, reused];
  },
  Speculation: ({ speculation, draft_model, tokens: { drafted, accepted } }) => {
    if (!speculation) return ["Off", ""];
    if (drafted === 0) return ["–", joined("no draft yet", draft_model)];
    return [`${percent(accepted / drafted)} right`, joined(`of ${whole(drafted)} drafted`, draft_model)];
  },
}).map(([title, describe]) => ({
  title,
  describe,
  view: appendTemplate(byId("counts").firstElementChild, "count-template"),
}));

function showFigures(history) {
  for (const kind of SPEEDS) showSpeed(kind, history);
  for (const { title, describe, view } of COUNTS) {
    const [value, note] = describe(history.latest);
    setText(view.title, title);
    setText(view.value, value);
    setText(view.note, note);
  }
}

