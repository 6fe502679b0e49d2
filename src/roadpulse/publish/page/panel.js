// The header and the tabs. On a phone the panel lies under the map, and folds down to its tabs.
import { currentChoice } from "./choice.js";
import { element } from "./dom.js";
import { countText, distanceText } from "./format.js";
import { change, state, TABS, watch } from "./state.js";
import { values } from "./unpack.js";

export function setUpPanel() {
  watch(["units"], () => {
    const { vehicles, distance_m: distanceM } = values.header;
    const distance = distanceM ? ` · ${distanceText(distanceM)} driven` : "";
    element("fleet").textContent = countText(vehicles, "vehicle") + distance;
  });

  for (const tab of TABS) {
    element(`show-${tab}`).addEventListener("click", () => {
      change({ tab });
      unfoldPanel(true);
    });
  }
  watch(["tab"], () => {
    for (const tab of TABS) {
      element(`show-${tab}`).ariaSelected = String(tab === state.tab);
      element(`tab-${tab}`).hidden = tab !== state.tab;
    }
  });

  element("fold").addEventListener("click", () => unfoldPanel(false));
  watch(["road", "street", "bottleneck"], () => {
    document.body.classList.toggle("has-card", currentChoice() !== null);
    if (currentChoice()) element("panel").scrollTop = 0;
  });
}

/** @param {boolean} isUnfolded */
function unfoldPanel(isUnfolded) {
  document.body.classList.toggle("unfolded", isUnfolded);
}
