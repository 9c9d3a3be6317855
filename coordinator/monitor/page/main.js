// Polls the cluster, and asks for its key when it wants one.

const statuses = new StatusHistory();
const pipeline = new Pipeline();
new Chat();

function showState(state, detail = "", loaded = undefined) {
  document.body.dataset.state = state;
  setText(byId("state"), capitalized(state));
  byId("unlock").hidden = state !== "locked";
  byId("cluster").hidden = state === "locked";
  byId("notice").hidden = state === "ready";
  setText(byId("notice-title"), loaded ? `${percent(loaded)} loaded` : capitalized(state));
  setText(byId("notice-detail"), detail);
  byId("loaded").hidden = !loaded;
  byId("loaded").value = loaded ?? 0;
  for (const id of ["speeds", "pipeline", "counts"]) byId(id).hidden = !statuses.latest?.workers.length;
}

function showStatus(status) {
  statuses.add(status);
  showState(status.state, status.detail, status.loaded < 1 ? status.loaded : undefined);
  setText(byId("model"), status.model);
  document.title = joined(status.model, "Caravan");
  if (status.workers.length === 0) return;
  showFigures(statuses);
  pipeline.show(statuses);
}

function askForKey() {
  showState("locked");
  setText(byId("key-error"), savedKey() ? "That is not this cluster's key." : "");
  byId("key").select();
  return new Promise((resolve) => {
    byId("unlock").onsubmit = (event) => {
      event.preventDefault();
      saveKey(byId("key").value.trim());
      resolve();
    };
  });
}

while (true) {
  const status = await fetchStatus().catch((error) => error);
  if (!(status instanceof Error)) {
    showStatus(status);
  } else if (status.status === 401) {
    await askForKey();
    continue;
  } else {
    showState("unreachable", `${status instanceof ApiError ? status.message : "the cluster does not answer"}; trying again`);
  }
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
}
