// Draws each element that names a chart, from the JSON inside it.
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const faded = (name, opacity) => `rgba(${colour(name).match(/\w\w/g).map((hex) => parseInt(hex, 16))},${opacity})`;
// Plotly reads tags and templates in labels.
const plain = (text) => String(text).replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`);
const settings = (params) => Object.entries(params).map(([name, value]) => plain(`${name}=${JSON.stringify(value)}`));

function scaleFor(unit, typical) {
  const scales = { s: [[1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]], B: [[2 ** 30, "GiB"], [2 ** 20, "MiB"]] };
  const [size, name] = (scales[unit] ?? []).find(([size]) => typical >= size) ?? [1, plain(unit)];
  return { name, of: (value) => (value === null ? null : value / size) };
}

const charts = {
  history({ series, changes }) {
    const scale = scaleFor(series[0].unit, series[0].value);
    const traces = [];
    const legend = new Set();
    const named = (name) => ({ name, legendgroup: name, showlegend: !legend.has(name) && Boolean(legend.add(name)) });
    series.forEach((one, place) => {
      const points = one.points;
      const x = points.time.map((time) => new Date(time).toISOString());
      const line = (values, more) => ({ x, y: values.map(scale.of), mode: "lines", hoverinfo: "skip", ...more });
      const tuned = one.variant === "tuned";
      const tone = place === 0 ? "accent" : tuned ? "second" : "faint";
      const stepped = { width: 0, shape: "hvh" };
      if (place === 0) {
        traces.push(
          line(points.low, { line: stepped, showlegend: false, legendgroup: "usual range" }),
          line(points.high, { line: stepped, fill: "tonexty", fillcolor: faded(tone, 0.11), ...named("usual range") }),
          line(points.reference, { line: { ...stepped, width: 1, dash: "dash", color: colour("faint") }, ...named("reference") }),
        );
      }
      const label = place === 0 ? one.variant : tuned ? "tuned" : "earlier series";
      traces.push(line(points.value, {
        mode: "lines+markers",
        line: { color: colour(tone), width: 1.6 },
        marker: { size: x.length > 120 ? 2 : 4.5, symbol: tuned ? "square" : "circle" },
        text: points.state.map((state) => [state, plain(one.hardware), ...settings({ ...one.params, ...one.tuned })].join("<br>")),
        hoverinfo: null,
        hovertemplate: `<b>%{y:.4~r} ${scale.name}</b> on %{x|%Y-%m-%d}<br>%{text}<extra></extra>`,
        ...named(label),
      }));
      const marks = [
        ["got worse", "triangle-down", "bad", (at) => ["opened", "worsened"].includes(points.event[at])],
        ["got better", "triangle-up", "good", (at) => ["improved", "recovered"].includes(points.event[at])],
        ["not in the baseline", "x-thin-open", "warn", (at) => !points.in_baseline[at]],
      ];
      for (const [name, symbol, shade, applies] of marks) {
        const values = points.value.map((value, at) => (applies(at) ? value : null));
        if (values.some((value) => value !== null)) {
          traces.push(line(values, { mode: "markers", marker: { symbol, size: 12, color: colour(shade) }, ...named(name) }));
        }
      }
    });
    const nights = Map.groupBy(changes.filter((change) => change.executor === series[0].executor), (change) => change.time);
    const times = [...nights.keys()].map((time) => new Date(time).toISOString());
    if (times.length) {
      traces.push({
        x: times, y: times.map(() => 1), yaxis: "y2", mode: "markers", cliponaxis: false, hoverinfo: "text",
        text: [...nights.values()].map((all) => all.slice(0, 8).map((c) => plain(`${c.name}: ${c.before ?? "absent"} → ${c.after ?? "absent"}`)).join("<br>")),
        marker: { symbol: "diamond-open", size: 8, color: colour("text") }, ...named("environment changed"),
      });
    }
    return [traces, {
      xaxis: { type: "date", showgrid: false },
      yaxis: { title: { text: scale.name } },
      yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
      shapes: times.map((x) => ({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, layer: "below", line: { width: 1, dash: "dot", color: faded("faint", 0.7) } })),
    }];
  },

  samples(launches) {
    const scale = scaleFor("s", launches[0].step_seconds.at(-1));
    const seen = new Set();
    const traces = launches.map((launch) => {
      const name = plain(`${launch.variant}${launch.purpose === "confirm" ? ", measured again" : ""}${launch.executor === "local" ? "" : ` on ${launch.executor}`}`);
      const tone = launch.variant === "tuned" ? "second" : launch.purpose === "confirm" ? "warn" : "accent";
      return {
        x0: launch.warmup_steps + 1, y: launch.step_seconds.slice(launch.warmup_steps).map(scale.of), mode: "lines",
        line: { width: 1, color: faded(tone, 0.7), dash: { accent: "solid", second: "dot", warn: "dash" }[tone] },
        name, legendgroup: name, showlegend: !seen.has(name) && Boolean(seen.add(name)),
        hovertemplate: `%{y:.4~r} ${scale.name}, step %{x} of launch ${launch.launch}<extra></extra>`,
      };
    });
    return [traces, { xaxis: { title: { text: "step" }, showgrid: false }, yaxis: { title: { text: scale.name } } }];
  },

  kernels(causes, element) {
    element.style.height = `${70 + 34 * causes.length}px`;
    const most = element.clientWidth < 600 ? 16 : 48;
    const places = causes.map((_, place) => place);
    const bars = {
      type: "bar", orientation: "h", y: places, x: causes.map((cause) => cause.delta_ms), cliponaxis: false,
      text: causes.map((cause) => `${cause.delta_ms > 0 ? "+" : ""}${cause.delta_ms.toFixed(2)} ms`), textposition: "auto",
      marker: { color: causes.map((cause) => colour(cause.delta_ms > 0 ? "bad" : "good")) }, hoverinfo: "text",
      hovertext: causes.map((cause) => [cause.name, `${cause.kind}, ${cause.change}`, cause.kernel_before && `was ${cause.kernel_before}`, cause.kernel_after && `now ${cause.kernel_after}`]
        .filter(Boolean).map((line) => plain(line.slice(0, 90))).join("<br>")),
    };
    const ticktext = causes.map(({ name }) => `${plain(name.length > most ? `${name.slice(0, most)}…` : name)} `);
    return [[bars], { showlegend: false, bargap: 0.35, xaxis: { title: { text: "change in ms a step" } }, yaxis: { tickvals: places, ticktext, autorange: "reversed", showgrid: false, zeroline: false } }];
  },

  trials(all) {
    const trials = all.filter((trial) => trial.step_time !== null);
    const time = scaleFor("s", Math.min(...trials.map((trial) => trial.step_time)));
    const memory = scaleFor("B", Math.max(...trials.map((trial) => trial.peak_memory ?? 0)));
    const looks = { ok: ["circle", "accent", 10], pruned: ["circle-open", "faint", 10], winner: ["star", "good", 18] };
    const traces = [...Map.groupBy(trials, (trial) => (trial.winner ? "winner" : trial.state))].map(([state, some]) => {
      const [symbol, tone, size] = looks[state] ?? ["x", "warn", 10];
      return {
        name: state.replaceAll("_", " "), mode: "markers", marker: { symbol, size, color: colour(tone) }, hoverinfo: "text",
        x: some.map((trial) => memory.of(trial.peak_memory ?? 0)), y: some.map((trial) => time.of(trial.step_time)),
        text: some.map((trial) => [`trial ${trial.trial}`, ...settings(trial.params)].join("<br>")),
      };
    });
    return [traces, { xaxis: { title: { text: `peak memory, ${memory.name}` } }, yaxis: { title: { text: `step time, ${time.name}` }, rangemode: "tozero" } }];
  },
};

const elements = [...document.querySelectorAll("[data-chart]")].map((element) => [element, JSON.parse(element.textContent)]);

function draw() {
  const axis = { gridcolor: colour("line"), zerolinecolor: colour("line"), automargin: true };
  for (const [element, data] of elements) {
    const [traces, layout] = charts[element.dataset.chart](data, element);
    Plotly.react(element, traces, {
      paper_bgcolor: "transparent", plot_bgcolor: "transparent", margin: { l: 10, r: 10, t: 16, b: 10 },
      font: { family: "system-ui, sans-serif", size: 12, color: colour("faint") },
      hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("text") }, align: "left" },
      showlegend: !element.closest(".grid"), legend: { orientation: "h", yref: "container", y: 0, x: 0, traceorder: "normal" },
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      ...layout, xaxis: { ...axis, ...layout.xaxis }, yaxis: { ...axis, ...layout.yaxis },
    }, { responsive: true, displayModeBar: false });
  }
}

draw();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
