// Draws each element that names a chart, from the JSON inside it. charts.py chooses the lines and their names.
// Each function in CHARTS returns Plotly's traces and layout.

const LINE_COLOURS = ["accent", "second", "third", "fourth", "faint"];
const LINE_SYMBOLS = ["circle", "square", "diamond", "cross", "x"]; // so that colour is not all that tells lines apart
const SCALES = {
  s: [[1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]],
  B: [[2 ** 30, "GiB"], [2 ** 20, "MiB"]],
};
const MANY_POINTS = 120;
const nightLinks = JSON.parse(document.querySelector("#night-links")?.textContent ?? "{}");

function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

function faded(name, opacity) {
  const channels = colour(name).match(/\w\w/g).map((hex) => parseInt(hex, 16));
  return `rgba(${channels},${opacity})`;
}

// Plotly reads tags and templates in labels, and users' text must stay text.
function plain(text) {
  return String(text).replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`);
}

function asDate(milliseconds) {
  return new Date(milliseconds).toISOString();
}

// The unit in which a typical value reads best, and the conversion into it.
function scaleFor(unit, typical) {
  const [size, name] = (SCALES[unit] ?? []).find(([size]) => typical >= size) ?? [1, plain(unit)];
  return { name, of: (value) => (value === null ? null : value / size) };
}

// The legend has each name once. What has no name is explained by the key under the chart.
function withOneLegendEntryEach(traces) {
  return traces.map((trace, place) => ({
    legendgroup: trace.name,
    showlegend: "name" in trace && traces.findIndex((other) => other.name === trace.name) === place,
    ...trace,
  }));
}

// What each line of nights has: its look, its tooltips, and the runs that a click on a point leads to.
function nightsTrace({ name, points }, place) {
  const tooltip = (at) => {
    const commit = points.commit?.[at]?.replace("+", " with uncommitted changes");
    const lines = [name, asDate(points.time[at]).slice(0, 10), points.state?.[at], commit && `commit ${commit}`];
    return lines.filter(Boolean).map(plain).join("<br>");
  };
  return {
    name: plain(name),
    x: points.time.map(asDate),
    text: points.time.map((_, at) => tooltip(at)),
    customdata: points.run,
    line: { color: colour(LINE_COLOURS[place % LINE_COLOURS.length]), width: 1.6 },
    marker: { size: points.time.length > MANY_POINTS ? 2.5 : 5, symbol: LINE_SYMBOLS[place % LINE_SYMBOLS.length] },
  };
}

function usualRange(points, scale) {
  if (!points.reference) return [];
  const along = (values) => ({ x: points.time.map(asDate), y: values.map(scale.of), mode: "lines", hoverinfo: "skip" });
  const edge = { width: 0, shape: "hvh" };
  const dashed = { ...edge, width: 1, dash: "dash", color: colour("faint") };
  return [
    { ...along(points.low), line: edge },
    { ...along(points.high), line: edge, fill: "tonexty", fillcolor: faded("accent", 0.11) },
    { ...along(points.reference), line: dashed },
  ];
}

// Marks on the points at which a change began, and on those that do not count.
function pointMarks(points, scale) {
  const kinds = [
    ["triangle-down", "bad", (at) => points.worse_at?.includes(points.time[at])],
    ["triangle-up", "good", (at) => points.better_at?.includes(points.time[at])],
    ["x-thin-open", "warn", (at) => !points.in_baseline[at]],
  ];
  return kinds.flatMap(([symbol, tone, applies]) => {
    const places = [...points.time.keys()].filter(applies);
    const x = places.map((at) => asDate(points.time[at]));
    const y = places.map((at) => scale.of(points.value[at]));
    const marker = { symbol, size: 12, color: colour(tone) };
    return places.length ? [{ x, y, marker, mode: "markers", hoverinfo: "skip" }] : [];
  });
}

// Diamonds along the top, on an axis of their own.
function environmentMarks(markers) {
  if (!markers.length) return [];
  return [{
    x: markers.map((marker) => asDate(marker.time)),
    y: markers.map(() => 1),
    yaxis: "y2",
    text: markers.map((marker) => marker.lines.map(plain).join("<br>")),
    mode: "markers",
    marker: { symbol: "diamond-open", size: 8, color: colour("text") },
    cliponaxis: false,
    hoverinfo: "text",
  }];
}

const CHARTS = {
  history({ unit, lines, markers }) {
    const lead = lines[0].points;
    const scale = scaleFor(unit, lead.value.at(-1));
    const values = lines.map((line, place) => ({
      ...nightsTrace(line, place),
      y: line.points.value.map(scale.of),
      mode: "lines+markers",
      hovertemplate: `<b>%{y:.4~r} ${scale.name}</b><br>%{text}<extra></extra>`,
    }));
    const marks = lines.flatMap((line) => pointMarks(line.points, scale));
    const traces = [...usualRange(lead, scale), ...values, ...marks, ...environmentMarks(markers)];
    return [traces, {
      xaxis: { type: "date", showgrid: false },
      yaxis: { title: { text: scale.name } },
      yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    }];
  },

  // The nights that took turns with the baseline, each with its 95% interval.
  ratio({ lines }) {
    const traces = lines.map((line, place) => {
      const { ratio, ratio_low: low, ratio_high: high } = line.points;
      const trace = nightsTrace(line, place);
      const interval = {
        array: ratio.map((value, at) => high[at] - value),
        arrayminus: ratio.map((value, at) => value - low[at]),
        color: faded(LINE_COLOURS[place % LINE_COLOURS.length], 0.4),
        thickness: 1,
        width: 0,
      };
      return {
        ...trace,
        y: ratio.map((value) => (value === null ? null : value - 1)),
        mode: "markers",
        marker: { ...trace.marker, color: trace.line.color },
        error_y: interval,
        hovertemplate: "<b>%{y:+.1%}</b> against the baseline<br>%{text}<extra></extra>",
      };
    });
    return [traces.filter((trace) => trace.y.some((value) => value !== null)), {
      xaxis: { type: "date", showgrid: false },
      yaxis: { title: { text: "loss against the baseline" }, tickformat: "+~%", zerolinecolor: colour("faint") },
    }];
  },

  samples(launches) {
    const scale = scaleFor("s", launches[0].step_seconds.at(-1));
    const names = [...new Set(launches.map((launch) => launch.name))];
    const traces = launches.map((launch) => ({
      name: plain(launch.name),
      x0: launch.first_step,
      y: launch.step_seconds.map(scale.of),
      mode: "lines",
      line: { width: 1, color: faded(LINE_COLOURS[names.indexOf(launch.name) % LINE_COLOURS.length], 0.75) },
      hovertemplate: `%{y:.4~r} ${scale.name}, step %{x} of launch ${launch.launch}<extra></extra>`,
    }));
    return [traces, { xaxis: { title: { text: "step" }, showgrid: false }, yaxis: { title: { text: scale.name } } }];
  },

  kernels(causes, element) {
    element.style.height = `${70 + 34 * causes.length}px`;
    const longestName = element.clientWidth < 600 ? 16 : 48;
    const shortened = ({ name }) => (name.length > longestName ? `${name.slice(0, longestName)}…` : name);
    const tooltip = (cause) => [
      cause.name,
      `${cause.kind}, ${cause.change}`,
      cause.where && `in ${cause.where}`,
      cause.kernel_before && `was ${cause.kernel_before}`,
      cause.kernel_after && `now ${cause.kernel_after}`,
    ].filter(Boolean).map((line) => plain(line.slice(0, 90))).join("<br>");
    const places = [...causes.keys()];
    const bars = {
      type: "bar",
      orientation: "h",
      x: causes.map((cause) => cause.delta_ms),
      y: places,
      text: causes.map((cause) => `${cause.delta_ms > 0 ? "+" : ""}${cause.delta_ms.toFixed(2)} ms`),
      marker: { color: causes.map((cause) => colour(cause.delta_ms > 0 ? "bad" : "good")) },
      hovertext: causes.map(tooltip),
      hoverinfo: "text",
      cliponaxis: false,
    };
    const ticktext = causes.map((cause) => `${plain(shortened(cause))} `);
    return [[bars], {
      showlegend: false,
      bargap: 0.35,
      xaxis: { title: { text: "change in ms a step" } },
      yaxis: { tickvals: places, ticktext, autorange: "reversed", showgrid: false, zeroline: false },
    }];
  },

  trials(all) {
    const timed = all.filter((trial) => trial.step_time !== null);
    const time = scaleFor("s", Math.min(...timed.map((trial) => trial.step_time)));
    const memory = scaleFor("B", Math.max(...timed.map((trial) => trial.peak_memory ?? 0)));
    const looks = { ok: ["circle", "accent", 10], pruned: ["circle-open", "faint", 10], winner: ["star", "good", 18] };
    const tooltip = (trial) => {
      const changed = Object.entries(trial.params).filter(([, value]) => value !== null);
      return [`trial ${trial.trial}`, ...changed.map(([name, value]) => plain(`${name}=${value}`))].join("<br>");
    };
    const byState = Map.groupBy(timed, (trial) => (trial.winner ? "winner" : trial.state));
    const traces = [...byState].map(([state, trials]) => {
      const [symbol, tone, size] = looks[state] ?? ["x", "warn", 10];
      return {
        name: state.replaceAll("_", " "),
        x: trials.map((trial) => memory.of(trial.peak_memory ?? 0)),
        y: trials.map((trial) => time.of(trial.step_time)),
        text: trials.map(tooltip),
        mode: "markers",
        marker: { symbol, size, color: colour(tone) },
        hoverinfo: "text",
      };
    });
    return [traces, {
      xaxis: { title: { text: `peak memory, ${memory.name}` } },
      yaxis: { title: { text: `step time, ${time.name}` }, rangemode: "tozero" },
    }];
  },
};

function draw(element, data) {
  const [traces, layout] = CHARTS[element.dataset.chart](data, element);
  const axis = { gridcolor: colour("line"), zerolinecolor: colour("line"), automargin: true };
  const whole = {
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    margin: { l: 10, r: 10, t: 16, b: 10 },
    font: { family: "system-ui, sans-serif", size: 12, color: colour("faint") },
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("text") }, align: "left" },
    hovermode: "closest",
    showlegend: true,
    legend: { orientation: "h", yref: "container", y: 0, x: 0, traceorder: "normal" },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger must be able to scroll the page
    ...layout,
    xaxis: { ...axis, ...layout.xaxis },
    yaxis: { ...axis, ...layout.yaxis },
  };
  Plotly.react(element, withOneLegendEntryEach(traces), whole, { responsive: true, displayModeBar: false });
}

// A ratio's chart has no data of its own: it shares that of the chart beside it.
const charts = [...document.querySelectorAll("[data-chart]")].map((element) => {
  const source = element.querySelector("script") ?? element.parentElement.querySelector("script");
  return [element, JSON.parse(source.textContent)];
});

for (const [element, data] of charts) {
  draw(element, data);
  document.addEventListener("themechange", () => draw(element, data));
  element.on("plotly_click", ({ points }) => {
    const night = nightLinks[points[0].customdata];
    if (night) location.assign(night);
  });
}
