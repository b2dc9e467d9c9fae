// Draws the book's figures, each with buttons that save it.
const page = location.pathname.split("/").pop().replace(".html", "") || "index";

// On a phone, long labels beside an axis would leave no room for the data.
function wrapped(label, width) {
  return label.replace(new RegExp(`(.{1,${width}})(?: |$)`, "g"), "$1<br>").replace(/<br>$/, "");
}

function fitted(data, original) {
  const layout = structuredClone(original), { xaxis = {}, yaxis = {} } = layout;
  const cells = data.find((trace) => trace.type === "heatmap");
  if (cells?.y.some((label) => label.length > 16)) Object.assign(yaxis, { tickvals: cells.y, ticktext: cells.y });
  if (cells && xaxis.dtick) xaxis.dtick = Math.ceil(cells.x.length / (yaxis.ticktext ? 4 : 9));
  if (xaxis.title?.text) xaxis.title.text = wrapped(xaxis.title.text, yaxis.ticktext ? 26 : 36);
  if (yaxis.ticktext) {
    yaxis.ticktext = yaxis.ticktext.map((label) => wrapped(label, 16));
    const lines = Math.max(...yaxis.ticktext.map((label) => label.split("<br>").length));
    layout.height = Math.max(layout.height, 150 + 14 * lines * yaxis.ticktext.length);
  }
  if (xaxis.title?.text?.includes("<br>")) layout.height += 16;
  return layout;
}

document.querySelectorAll(".plot").forEach((plot) => {
  const { data, layout } = JSON.parse(plot.dataset.figure), narrow = document.querySelector("main").clientWidth < 520;
  const shown = narrow ? { ...fitted(data, layout), font: { size: 11 }, dragmode: false } : structuredClone(layout);
  if (narrow && data.filter((trace) => trace.name && trace.showlegend !== false).length > 3) shown.height += 60;
  plot.style.height = `${shown.height}px`;
  Plotly.newPlot(plot, data, shown, { responsive: true, displayModeBar: false });
  const buttons = Object.assign(document.createElement("div"), { className: "downloads" });
  for (const format of ["svg", "png"]) {
    const options = { format, width: 760, height: layout.height, scale: format === "png" ? 3 : 1, filename: `${page}-${plot.dataset.number}` };
    const onclick = () => Plotly.downloadImage(narrow ? { data, layout } : plot, options);
    buttons.append(Object.assign(document.createElement("button"), { textContent: format.toUpperCase(), onclick }));
  }
  plot.after(buttons);
});

// A figure in a closed fold had no width to be drawn at.
document.addEventListener("shown.bs.collapse", (event) => event.target.querySelectorAll(".plot").forEach(Plotly.Plots.resize));
