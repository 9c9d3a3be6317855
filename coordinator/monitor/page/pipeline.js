// The pipeline: a map of the model, with layers across and experts down, and a row for each worker.

const STAGE_HUES = [45, 195, 85, 265, 150, 350];

class Pipeline {
  #shape;
  #stages = [];

  show(history) {
    const status = history.latest;
    if (this.#shape !== shapeOf(status)) this.#draw(status);
    for (const stage of this.#stages) {
      setText(stage.view.links, describeLinks(stage.members, stage === this.#stages.at(-1), history));
      for (const member of stage.members) showWorker(member, history);
    }
    const last = status.workers.at(-1);
    const shape = joined(
      `${counted(last.layers[1] + 1, "layer")} in ${counted(this.#stages.length, "stage")}`,
      counted(status.workers.length, "worker"),
      `context ${whole(status.context)}`,
    );
    setText(byId("shape"), shape);
  }

  #draw(status) {
    this.#shape = shapeOf(status);
    this.#stages = [];
    byId("map").replaceChildren();
    byId("stages").replaceChildren();
    for (const [index, worker] of status.workers.entries()) {
      const stage = (this.#stages[worker.stage] ??= drawStage(worker));
      const tile = append(stage.column, "div", "tile");
      tile.title = worker.name;
      tile.style.flexGrow = worker.experts ? sizeOf(worker.experts) : 1;
      append(tile, "span", "", worker.name);
      stage.members.push({ index, tile, view: appendTemplate(stage.view.members, "worker-template") });
    }
    byId("map").style.setProperty("--rows", Math.max(...this.#stages.map((stage) => stage.members.length)));
  }
}

function drawStage({ stage, layers }) {
  const view = appendTemplate(byId("stages"), "stage-template");
  setText(view.number, `${stage}`);
  setText(view.layers, spanned("Layer", layers));
  const segment = append(byId("map"), "div", "segment");
  segment.style.flexGrow = sizeOf(layers);
  const column = append(segment, "div", "column");
  append(segment, "span", "axis", span(layers));
  for (const element of [view.root, segment]) element.style.setProperty("--hue", STAGE_HUES[stage % STAGE_HUES.length]);
  return { view, column, members: [] };
}

function describeLinks(members, last, history) {
  const traffic = (counter) => {
    const rate = history.recent((status) => members.reduce((sum, { index }) => sum + status.workers[index][counter], 0));
    return rate > 0 && `${bytes(rate)}/s`;
  };
  const ways = new Set(members.map(({ index }) => history.latest.workers[index].group_link).filter(Boolean));
  const group = members.length > 1 && `group of ${members.length}${ways.size ? ` over ${[...ways].join(" and ")}` : ""}`;
  const [within, onward] = [traffic("group_bytes"), !last && traffic("pipeline_bytes")];
  return joined(group, within && `${within} within`, onward && `${onward} onward`);
}

function showWorker({ index, tile, view }, history) {
  const worker = history.latest.workers[index];
  const experts = worker.experts && (sizeOf(worker.experts) > 0 ? spanned("expert", worker.experts) : "no experts");
  setText(view.name, worker.name);
  setText(view.holds, joined(experts, counted(worker.threads, "thread"), worker.gpu && `GPU ${worker.gpu.index}`));
  setText(view.memory, `${bytes(worker.resident_bytes)} of ${bytes(worker.planned_bytes)}`);
  setShare(view.memoryMeter, worker.resident_bytes / worker.planned_bytes);

  const absent = worker.pid === null;
  const loading = history.latest.state !== "ready" && worker.loaded < 1;
  const share = loading ? worker.loaded : clampShare(history.recent((status) => status.workers[index].busy_seconds));
  setText(view.activity, absent ? "" : loading ? "Loading" : "Busy");
  setText(view.load, absent ? "Absent" : percent(share));
  for (const element of [view.loadMeter, tile]) setShare(element, absent ? 0 : share);
  for (const element of [view.root, tile]) element.classList.toggle("absent", absent);
}

