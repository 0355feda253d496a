// What can be done to the thread on show.

import { api } from "../lib/api.js";
import { dialog, form, h } from "../lib/dom.js";
import { go } from "../lib/route.js";
import { resume, runAgain } from "../lib/runs.js";
import { editState } from "../parts/edit.js";
import { runForm } from "../parts/run-form.js";

export function threadActions(view) {
  const { watch } = view;
  const where = () => ({ checkpoint_id: view.past?.checkpoint_id });

  async function run(body) {
    await runAgain(watch.threadId, { assistant_id: view.assistant.id, ...where(), ...body });
    await view.showLatest();
  }

  return {
    run,
    // A refused answer means that the page is out of date, so it is refreshed then too.
    resume: (body) => resume(watch.threadId, body).finally(() => view.showLatest()),
    cancel: () => api.post(`${watch.path}/runs/${watch.activeRun.run_id}/cancel?wait=1`).finally(() => watch.refresh()),

    newInput() {
      const start = (body) => run(body).then(() => box.close());
      const box = dialog("New input", runForm(view.assistant.schemas, start, "as before"));
    },

    edit() {
      const { drawing, schemas } = view.assistant;
      const nodes = new Set(drawing.nodes.map(({ id }) => id.split(":")[0]).filter((name) => !name.startsWith("__")));
      const place = where();
      editState(view.state.values, schemas.state_schema, [...nodes], async (update) => {
        await api.post(`${watch.path}/state`, { ...update, ...place });
        await view.showLatest();
      });
    },

    remove() {
      const confirm = async () => {
        await api.delete(watch.path);
        box.close();
        go("threads");
      };
      const box = dialog(
        "Delete this thread?",
        form("form.fields", confirm, [
          h("p.hint", "Its state, history and runs go with it. This cannot be undone."),
          h("div.actions", h("button.danger", "Delete thread")),
        ]),
      );
    },
  };
}
