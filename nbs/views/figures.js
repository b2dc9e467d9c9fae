// Draws the book's figures, each with buttons that save it.
const page = location.pathname.split("/").pop().replace(".html", "") || "index";

// On a phone, long labels beside an axis would leave no room for the data.
function wrapped(label) {
  return label.replace(/(.{1,16})(?: |$)/g, "$1<br>").replace(/<br>$/, "");
}

function fitted(layout) {
  const labels = layout.yaxis?.ticktext;
  if (!labels) return layout;
  const ticktext = labels.map(wrapped), lines = Math.max(...ticktext.map((label) => label.split("<br>").length));
  const height = Math.max(layout.height, 150 + 14 * lines * labels.length);
  return { ...layout, height, yaxis: { ...layout.yaxis, ticktext } };
}

document.querySelectorAll(".plot").forEach((plot, index) => {
  const { data, layout } = JSON.parse(plot.dataset.figure), narrow = plot.clientWidth < 520;
  const shown = narrow ? { ...fitted(layout), font: { size: 11 }, dragmode: false } : structuredClone(layout);
  if (narrow && data.filter((trace) => trace.name && trace.showlegend !== false).length > 3) shown.height += 60;
  plot.style.height = `${shown.height}px`;
  Plotly.newPlot(plot, data, shown, { responsive: true, displayModeBar: false });
  const buttons = Object.assign(document.createElement("div"), { className: "downloads" });
  for (const format of ["svg", "png"]) {
    const options = { format, width: 760, height: layout.height, scale: format === "png" ? 3 : 1, filename: `${page}-${index + 1}` };
    const onclick = () => Plotly.downloadImage(narrow ? { data, layout } : plot, options);
    buttons.append(Object.assign(document.createElement("button"), { textContent: format.toUpperCase(), onclick }));
  }
  plot.after(buttons);
});
