(() => {
  const COLOURS = { current: "#0072B2", frontier: "#F0E442", visited: "#A9B4C0", other: "#FFFFFF" };
  const LEGAL = "#009E73", WRONG = "#D55E00", INK = "#222222", FAINT = "#BBBBBB";
  const CIVIDIS = [[0, 34, 78], [67, 78, 108], [125, 124, 120], [188, 174, 108], [254, 232, 56]];
  const WIDTH = 400;

  // Labels and model text only ever become text nodes.
  function fill(node, attributes, children) {
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.append(...children);
    return node;
  }
  const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
  const svg = (tag, attributes = {}, ...children) =>
    fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
  const canvas = (height, name, parts) => svg("svg", { viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": name }, ...parts);
  const label = (x, y, text, anchor = "middle", more = {}) => svg("text", { x, y, "text-anchor": anchor, fill: INK, ...more }, text);
  const line = ([x1, y1], [x2, y2], stroke, more = {}) => svg("line", { x1, y1, x2, y2, stroke, ...more });
  const shares = (text) => Array.from(atob(text), (byte) => byte.charCodeAt(0) / 255);
  const fixed = (value, digits = 2) => value.toFixed(digits).replace("-", "−");
  const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
  const words = (name) => name.replaceAll("_", " ");

  function shortNames(nodes) {
    const noun = nodes[0].split(" ")[0] + " ";
    const names = nodes.every((node) => node.startsWith(noun)) ? nodes.map((node) => node.slice(noun.length)) : nodes;
    return names.map((name) => (name.length > 9 ? `${name.slice(0, 8)}…` : name));
  }

  function arrow(from, to, colour, width) {
    const length = Math.hypot(to[0] - from[0], to[1] - from[1]) || 1;
    const [dx, dy] = [(to[0] - from[0]) / length, (to[1] - from[1]) / length];
    const back = (along, across = 0) => [to[0] - along * dx - across * dy, to[1] - along * dy + across * dx];
    const head = [back(11), back(17 + width, 2 + width), back(17 + width, -2 - width)];
    return svg("g", {}, line(back(length - 11), back(17), colour, { "stroke-width": width }), svg("polygon", { points: head.join(" "), fill: colour }));
  }

  // A move with no edge is drawn as a jump, so that it cannot pass for a walk along the nodes beneath it.
  function jump(from, to) {
    const lift = (from[1] + to[1] > 200 ? -1 : 1) * Math.min(70, 20 + Math.abs(to[0] - from[0]) / 4);
    const bend = [(from[0] + to[0]) / 2 + (to[1] - from[1]) / 4, (from[1] + to[1]) / 2 + lift];
    const near = (end) => end.map((value, k) => value + ((bend[k] - value) * 17) / Math.hypot(bend[0] - end[0], bend[1] - end[1]));
    const curve = svg("path", { d: `M${near(from)} Q${bend} ${near(to)}`, fill: "none", stroke: WRONG, "stroke-width": 3 });
    return svg("g", {}, curve, arrow(bend, to, WRONG, 3).lastChild);
  }

  function loop([x, y]) {
    const curve = svg("path", { d: `M${x - 7},${y + 10} C${x - 30},${y + 44} ${x + 30},${y + 44} ${x + 10},${y + 15}`, fill: "none", stroke: WRONG, "stroke-width": 3 });
    return svg("g", {}, curve, arrow([x + 22, y + 36], [x, y], WRONG, 3).lastChild);
  }

  function placed(trial) {
    const spread = (axis, low, high) => {
      const values = trial.places.map((place) => place[axis]), least = Math.min(...values), span = Math.max(...values) - least;
      return values.map((value) => (span > 0.15 ? low + ((value - least) / span) * (high - low) : (low + high) / 2));
    };
    const [xs, ys] = [spread(0, 26, WIDTH - 26), spread(1, 30, 228)];
    return xs.map((x, at) => [x, ys[at]]);
  }

  function drawGraph(trial, step) {
    const places = placed(trial), at = (node) => places[trial.nodes.indexOf(node)], names = shortNames(trial.nodes);
    const parts = trial.best.slice(1).map((node, k) => line(at(trial.best[k]), at(node), "#FBE7BF", { "stroke-width": 11 }));
    for (const [u, v] of trial.edges) parts.push(trial.directed ? arrow(places[u], places[v], FAINT, 1) : line(places[u], places[v], "#999999"));
    const erred = trial.error_step && step.step >= trial.error_step && trial.steps[trial.error_step];
    if (erred && at(erred.current)) {
      const [cx, cy] = at(erred.current);
      parts.push(svg("circle", { cx, cy, r: 16, fill: "none", stroke: WRONG, "stroke-width": 2.5, "stroke-dasharray": "4 2", class: "first-error" }));
    }
    trial.nodes.forEach((node, k) => {
      const role = node === step.current ? "current" : step.visited.includes(node) ? "visited" : step.frontier.includes(node) ? "frontier" : "other";
      const [cx, cy] = places[k], inside = names[k].length < 3, end = node === trial.start ? "start" : node === trial.goal ? "goal" : "";
      parts.push(svg("circle", { cx, cy, r: 11, fill: COLOURS[role], stroke: INK, "data-role": role }, svg("title", {}, `${node}: ${role}`)));
      const half = 3.6 * names[k].length;
      parts.push(label(Math.min(Math.max(cx, half), WIDTH - half), cy + (inside ? 4 : 24), names[k], "middle", inside && role === "current" ? { fill: "#FFFFFF" } : {}));
      if (end) parts.push(label(cx, cy - 18, end, "middle", { "font-weight": 600 }));
    });
    if (at(step.current) && at(step.next)) {
      const [from, to] = [at(step.current), at(step.next)];
      parts.push(fill(step.valid ? arrow(from, to, LEGAL, 3) : step.next === step.current ? loop(from) : jump(from, to), { class: "move" }, []));
    }
    ["current", "frontier", "visited"].forEach((role, k) => {
      parts.push(svg("circle", { cx: 10 + 72 * k, cy: 278, r: 6, fill: COLOURS[role], stroke: INK }), label(20 + 72 * k, 282, role, "start"));
    });
    parts.push(line([218, 278], [236, 278], "#FBE7BF", { "stroke-width": 11 }), label(240, 282, "a best path", "start"));
    parts.push(svg("circle", { cx: 322, cy: 278, r: 7, fill: "none", stroke: WRONG, "stroke-width": 2, "stroke-dasharray": "4 2" }), label(334, 282, "first error", "start"));
    return [canvas(290, "The graph", parts), trial.mode === "replay"
      ? "The arrow is the correct move, which the model is made to read."
      : "The arrow is the model's move: straight and green if legal, curved and red if not."];
  }

  function drawText(trial, step, frame, box) {
    const shades = shares(frame.attention), [, , darkest, sink] = frame.range, last = step.step === trial.steps.length - 1;
    const marked = new Set(trial.steps.slice(0, step.step + 1).flatMap((one) => one.marked ?? []));
    const spans = trial.pieces.slice(0, last ? undefined : step.tokens).map((piece, k) => {
      const kinds = [k >= trial.answer && "written", k === step.query - 1 && shades.length && "query", k >= step.tokens && "later", marked.has(k) && "marked"];
      const span = html("span", { class: kinds.filter(Boolean).join(" ") }, piece), shade = shades[k - 1];
      if (shade) Object.assign(span, { title: percent(shade * shade * darkest) }).style.background = `rgba(230, 159, 0, ${shade.toFixed(2)})`;
      return span;
    });
    box.replaceChildren(...spans);
    const scale = `The boxed token is reading. The darkest gets ${percent(darkest)}, and the first token, unshaded, ${percent(sink)}.`;
    if (!shades.length && step.step) return [box, "Labels in a wrong field are red. Scroll up for the prompt."];
    return [box, `${step.step ? scale : "Attention is read from step 1 on."} Scroll up for the prompt.`];
  }

  function cividis(share) {
    const k = Math.min(3, Math.floor(4 * share)), rest = 4 * share - k;
    return `rgb(${CIVIDIS[k].map((value, c) => Math.round(value + rest * (CIVIDIS[k + 1][c] - value))).join(",")})`;
  }

  function drawSimilarity(trial, frame) {
    const n = trial.nodes.length, values = shares(frame.similarity), [low, high] = frame.range, names = shortNames(trial.nodes);
    const cell = 200 / n, left = 84, parts = [], brief = names.every((name) => name.length < 3);
    trial.order.forEach((a, row) => {
      if (cell >= 9) parts.push(label(left - 4, 4 + (row + 0.5) * cell + 4, names[a], "end"));
      if (cell >= 9 && brief) parts.push(label(left + (row + 0.5) * cell, 218, names[a], "middle", { "font-size": Math.min(10, 0.66 * cell) }));
      trial.order.forEach((b, column) => {
        if (a === b) return;
        const [i, j] = [Math.min(a, b), Math.max(a, b)], share = values[i * n - (i * (i + 1)) / 2 + j - i - 1];
        const title = svg("title", {}, `${trial.nodes[a]} and ${trial.nodes[b]}: ${fixed(low + share * (high - low), 3)}`);
        parts.push(svg("rect", { x: left + column * cell, y: 4 + row * cell, width: cell, height: cell, fill: cividis(share), "shape-rendering": "crispEdges" }, title));
      });
    });
    for (let k = 0; k < 20; k++) parts.push(svg("rect", { x: 300, y: 194 - 10 * k, width: 10, height: 10.5, fill: cividis(k / 19) }));
    parts.push(label(315, 13, fixed(high, 3), "start"), label(315, 204, fixed(low, 3), "start"), label(315, 108, "cosine", "start"));
    return [canvas(224, "Node similarity", parts), "After this step, with nodes in order of distance from the start."];
  }

  function drawDrift(trial, step, layer) {
    const points = trial.frames.map((frames, k) => [k, frames[layer].drift]).filter(([, value]) => value !== null);
    if (!points.length) return [html("p", {}, "This trace has no whole step with a Current label, so drift is undefined."), ""];
    const low = Math.min(0, Math.floor(2 * Math.min(...points.map(([, value]) => value))) / 2);
    const x = (k) => 46 + ((k - 0.5) / points.length) * 344, y = (value) => 188 - ((value - low) / (1 - low)) * 172;
    const parts = [line([46, y(0.6)], [390, y(0.6)], "#8A8A8A", { "stroke-dasharray": "5 4" }), line([46, 188], [390, 188], "#999999"), line([46, 16], [46, 188], "#999999")];
    for (const value of new Set([low, 0, 0.6, 1])) parts.push(label(41, y(value) + 4, fixed(value, 1), "end"));
    if (trial.error_step && trial.error_step <= points.length) {
      parts.push(line([x(trial.error_step), 14], [x(trial.error_step), 188], WRONG), label(x(trial.error_step), 10, "first error", "middle", { fill: "#B24400" }));
    }
    parts.push(svg("polyline", { points: points.map(([k, value]) => [x(k), y(value)]).join(" "), fill: "none", stroke: INK }));
    for (const [k, value] of points) {
      const size = k === step.step ? { r: 6, fill: COLOURS.current } : { r: 3, fill: INK };
      parts.push(svg("circle", { cx: x(k), cy: y(value), ...size }, svg("title", {}, fixed(value, 3))), label(x(k), 203, `${k}`));
    }
    parts.push(label(218, 219, "step"), label(0, 0, "cosine", "middle", { transform: "translate(12 102) rotate(-90)" }));
    return [canvas(224, "Drift", parts), "Each step's last token against step 1's Current. The paper's threshold is dashed."];
  }

  function describe(trial, step) {
    const whole = trial.steps.length - 1, listed = (nodes) => nodes.join(", ") || "none";
    const ending = trial.mode === "replay" ? "This scratchpad is the correct one, not the model's."
      : trial.error_step ? `The first error is at step ${trial.error_step}: ${words(trial.outcome)}.` : `It makes no error (${words(trial.outcome)}).`;
    if (!step.step) return `Before the first step, at ${trial.start}. ${whole ? "" : "The trace has no whole step. "}${ending}`;
    const move = trial.mode === "replay" ? `The correct move is to ${step.next}.` : step.next ? `It moves to ${step.next}, which is ${step.valid ? "legal" : "not legal"}.` : "It names no single move.";
    const fields = (step.wrong ?? "").replace(/\b\w/g, (letter) => letter.toUpperCase());
    const wrong = fields ? `${step.error === "serialization" ? "Wrong or unreadable" : "Wrong"} here: ${fields}. ` : "";
    return `Step ${step.step} of ${whole} shown, at ${step.current}. True frontier: ${listed(step.frontier)}. ${move} ${wrong}${ending}`;
  }

  function start(root) {
    const trials = JSON.parse(root.dataset.trials), brief = "brief" in root.dataset;
    delete root.dataset.trials;
    const pick = html("select", { name: "trial" }, ...trials.map((trial, value) => html("option", { value }, trial.trial)));
    pick.selectedIndex = Math.max(0, trials.findIndex((trial) => trial.mode !== "replay" && trial.steps.length > 3)); // with steps to go through
    const [step, layer] = ["step", "layer"].map((name) => html("input", { type: "range", name, "aria-label": name, min: 0, max: 999, value: name === "step" ? (brief && trials[0].error_step) || 1 : 999 }));
    const [stepName, layerName, box] = [html("span"), html("span"), html("div", { class: "text", tabindex: 0 })];
    const toError = html("button", { type: "button" }, "First error"), status = html("div", { class: "status", "aria-live": "polite" });
    const titles = brief ? ["The graph", "What the model wrote"] : ["The graph", "The text, shaded by attention", "Similarity of node states", "Drift"];
    const panels = titles.map(() => [html("div"), html("small")]);
    panels[1][0].append(box);

    function draw() {
      const trial = trials[pick.value];
      [step.max, layer.max, toError.disabled] = [trial.steps.length - 1, trial.layers.length - 1, !trial.error_step];
      const now = trial.steps[step.value], frame = trial.frames[step.value][layer.value];
      [stepName.textContent, layerName.textContent] = [`Step ${now.step}`, `Layer ${trial.layers[layer.value]}`];
      layer.setAttribute("aria-valuetext", layerName.textContent);
      status.textContent = describe(trial, now);
      status.classList.toggle("wrong", now.step > 0 && now.step === trial.error_step);
      const drawn = [drawGraph(trial, now), drawText(trial, now, frame, box), ...(brief ? [] : [drawSimilarity(trial, frame), drawDrift(trial, now, layer.value)])];
      drawn.forEach(([picture, note], k) => {
        if (picture !== box) panels[k][0].replaceChildren(picture);
        panels[k][1].textContent = note;
      });
    }

    // A new layer keeps the reader's place in the text. A new step or trial shows the step.
    function follow() {
      draw();
      const trial = trials[pick.value], end = box.children[trial.steps[step.value].tokens - 1];
      box.scrollTop = end.offsetTop + end.offsetHeight + (trial.steps.length > 1 ? 20 : 120) - box.clientHeight;
    }

    const nudge = (input, by, then) => () => { input.value = Number(input.value) + by; then(); };
    const turn = (by) => () => { pick.selectedIndex = (pick.selectedIndex + by + trials.length) % trials.length; pick.onchange(); };
    pick.onchange = () => { step.max = 999; step.value = 1; follow(); };
    toError.onclick = () => { step.value = trials[pick.value].error_step || step.value; follow(); };
    [step.oninput, layer.oninput] = [follow, draw];
    const keys = {
      ArrowLeft: nudge(step, -1, follow), ArrowRight: nudge(step, 1, follow), ArrowDown: nudge(layer, -1, draw), ArrowUp: nudge(layer, 1, draw),
      p: turn(-1), n: turn(1), e: toError.onclick,
    };
    root.onkeydown = (event) => {
      const taken = event.key.startsWith("Arrow") && (event.target.matches("select, input") || (event.target === box && /Up|Down/.test(event.key)));
      const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
      if (taken || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(keys, key)) return;
      event.preventDefault();
      event.stopPropagation();
      keys[key]();
    };
    fill(root, { tabindex: 0, role: "group", "aria-label": "Trace viewer" }, []).replaceChildren(
      html("div", { class: "controls" }, html("label", { class: "full" }, "Trial", pick), html("label", {}, stepName, step), html("label", { class: "full" }, layerName, layer), toError),
      status,
      html("div", { class: "panels" }, ...panels.map((panel, k) => html("figure", {}, html("strong", {}, titles[k]), ...panel))),
      html("small", { class: "keys full" }, "Keys, once the viewer has the focus: ← → step, ↑ ↓ layer, N and P trial, E first error."),
    );
    follow();
  }

  // Jupyter may run this script before it has put the output on the page.
  const startAll = () => document.querySelectorAll(".trace-viewer[data-trials]").forEach(start);
  startAll();
  for (const delay of [100, 1000]) setTimeout(startAll, delay);
})();
