// Starts the page: waits for the frame, mounts each part, and opens the run that the URL names.

import { openFromAddress } from "passlens/address";
import { mountBridge } from "passlens/bridge";
import { byId, toast } from "passlens/dom";
import { Stage } from "passlens/graph/stage";
import { page } from "passlens/page";
import { offline, settings } from "passlens/settings";
import { mountExports } from "passlens/ui/exports";
import { mountHeader } from "passlens/ui/header";
import { mountKeys } from "passlens/ui/keys";
import { mountLeaps } from "passlens/ui/leaps";
import { mountOperators } from "passlens/ui/operators";
import { mountRemarks } from "passlens/ui/remarks";
import { mountSearch } from "passlens/ui/search";
import { mountSelection } from "passlens/ui/selection";
import { mountStageTools } from "passlens/ui/stage-tools";
import { mountStepCard } from "passlens/ui/step-card";
import { mountStepList } from "passlens/ui/step-list";
import { filteredNodes } from "passlens/ui/step-query";
import { mountTimeline } from "passlens/ui/timeline";
import { mountTransport } from "passlens/ui/transport";

const PATIENCE = 20_000; // ms

if (offline) {
  const component = React.createElement(dash_cytoscape.Cytoscape, { ...settings.graph, setProps() {} });
  ReactDOM.createRoot(byId("canvas")).render(component);
}
const complaint = setTimeout(toast, PATIENCE, "the graph component did not load; reload the page");
while (!byId("graph")?._cyreg?.cy)
  await new Promise((resolve) => setTimeout(resolve, byId("toast") ? 500 : 10));
clearTimeout(complaint);

const stage = new Stage(byId("graph")._cyreg.cy, filteredNodes);
mountHeader();
mountExports(stage);
mountStageTools(stage);
mountSearch();
mountStepList();
mountStepCard(stage);
mountOperators();
mountRemarks();
mountSelection();
mountTransport();
mountLeaps();
mountTimeline();
mountKeys(stage);
if (!offline) mountBridge();
await Promise.all(settings.panels.map((panel) => import(panel).catch(reportError)));
page.on("run renamed finished", () =>
  Object.assign(byId("frame").dataset, { run: page.run, finished: page.finished }),
);
await openFromAddress();
