"use strict";
// Keys and client names are arbitrary, so whatever the proxy sends only ever becomes a text node.

const SPARK_POINTS = 60, LEAST_CHART_POINTS = 30, ADVISED_ROWS = 3;

function scaled(value, step, units) {
  let unit = 0;
  for (; value >= step && unit < units.length - 1; unit++) value /= step;
  return (unit && value < 100 ? value.toFixed(1) : Math.round(value)) + units[unit];
}
const count = value => scaled(value, 1000, ["", "k", "M", "G"]);
const bytes = value => scaled(value, 1024, [" B", " kB", " MB", " GB"]);
const micros = value => scaled(value, 1000, [" µs", " ms", " s"]);
const span = seconds => seconds < 120 ? `${seconds} s`
  : seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
const client = row => [row.addr, row.user !== "default" && row.user, row.name].filter(Boolean).join(" ");
const rule = row => row.owner ? `${row.rule} (${row.owner})` : row.rule;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function plot(className, lines, points, top) {
  const make = tag => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const svg = make("svg");
  svg.setAttribute("class", className);
  svg.setAttribute("viewBox", `0 -3 ${points - 1} 106`);
  svg.setAttribute("preserveAspectRatio", "none");
  lines.forEach((values, index) => {
    const line = make("polyline");
    line.setAttribute("class", `s${index}`);
    line.setAttribute("points", values.map(
      (value, at) => `${points - values.length + at},${100 - 100 * value / top}`).join(" "));
    svg.prepend(line);
  });
  return svg;
}

const CHARTS = [
  ["Commands a second", count, {commands: "all", hot_commands: "on hot keys"}],
  ["Latency", micros, {p50: "median", p99: "p99"}],
  ["Past a limit, a second", count, {observed: "observed", refused: "refused"}],
  ["Proxy memory", bytes, {memory: "resident", cache: "cached replies"}],
  ["Hot keys and jobs", count, {hot_keys: "hot keys", jobs: "jobs running"}],
  ["Clients", count, {clients: "connected", blocked: "blocked"}],
];

function chart([title, format, series], history) {
  const lines = Object.keys(series).map(name => history[name]);
  const points = Math.max(lines[0].length, LEAST_CHART_POINTS), top = Math.max(1, ...lines.flat());
  const legend = Object.values(series).map((label, index) =>
    element("span", "", element("b", `s${index}`, format(lines[index].at(-1) ?? 0)), ` ${label}`));
  return element("section", "", element("h2", "", title), element("div", "legend", ...legend),
    plot("plot", lines, points, top),
    element("div", "axis", element("span", "", `last ${span(points)}`),
      element("span", "", `top line: ${format(top)}`)));
}

let trails = new Map();
const identity = row => `${row.db} ${row.key_id}`;

function sparkline(row) {
  const trail = trails.get(identity(row));
  return plot("spark", [trail], Math.max(trail.length, 10), Math.max(1, ...trail));
}

function progress(job) {
  const bar = element("progress", "");
  Object.assign(bar, {max: job.total || 1, value: job.state === "done" ? job.total || 1 : job.total && job.done});
  return element("span", "", bar, ` ${count(job.done)}${job.total ? ` of ${count(job.total)}` : ""}`);
}

// A column is a heading, what fills it, and a class.
const KEY = ["Key", row => row.key ?? "", "key"], DB = ["Db", row => row.db ?? "", "number"];
const CLIENT = ["Top client", client], SEEN = ["Seen", row => `${span(row.seconds_ago)} ago`];
const TABLES = [
  ["hotkey", "Hot keys", "No key is hot.", [
    KEY, DB, ["A second", row => count(row.qps), "number"], ["", sparkline],
    ["Of its node", row => `${Math.round(row.share * 100)}%`, "number"],
    ["Mostly", row => row.command], ["Relief", row => row.action], CLIENT, ["Rule", rule]]],
  ["rejected_key", "Refusals", "No command has passed a limit.", [
    KEY, DB, ["Refused", row => count(row.refused), "number"],
    ["Observed", row => count(row.observed), "number"], ["Command", row => row.command],
    ["Limit", row => row.limit], ["Size", row => count(row.size), "number"], CLIENT, ["Rule", rule], SEEN]],
  ["bigkey", "Big keys", "No big key has been seen. keyweir scan looks for old ones.", [
    KEY, DB, ["Type", row => row.type], ["Elements", row => count(row.elements), "number"],
    ["Size", row => row.bytes ? bytes(row.bytes) : "", "number"], ["Limit", row => row.limit],
    CLIENT, ["Rule", rule], SEEN]],
  ["job", "Jobs", "No job is running.", [
    ["Job", row => row.id], ["Kind", row => row.kind], KEY, ["State", row => row.state],
    ["Progress", progress]]],
  ["node", "Nodes", "No node is known yet.", [
    ["Address", row => row.address], ["Role", row => row.role], ["Slots", row => row.slots || ""],
    ["State", row => element("span", row.state === "up" ? "" : "bad", row.state)]]],
];

function table([list, title, none, columns], status) {
  const rows = (status[list] ?? []).flatMap((row, index) => {
    const cells = columns.map(([, fill, kind]) => element("td", kind ?? "", fill(row) ?? ""));
    if (!row.advice || index >= ADVISED_ROWS) return [element("tr", "", ...cells)];
    const advice = Object.assign(element("td", "", row.advice), {colSpan: columns.length});
    return [element("tr", "", ...cells), element("tr", "advice", advice)];
  });
  const headings = columns.map(([heading, , kind]) => element("th", kind === "number" ? kind : "", heading));
  const body = rows.length ? element("table", "", element("tr", "", ...headings), ...rows)
    : element("p", "none", none);
  return Object.assign(element("section", "", element("h2", "", title), body), {id: list});
}

function showState(text) {
  const badge = document.getElementById("state");
  badge.textContent = text;
  badge.classList.toggle("bad", text !== "ready");
}

function show(status) {
  const fill = (id, children) => document.getElementById(id).replaceChildren(...children);
  trails = new Map((status.hotkey ?? []).map(row =>
    [identity(row), [...trails.get(identity(row)) ?? [row.qps], row.qps].slice(-SPARK_POINTS)]));
  showState(status.readiness);
  fill("about", [[status.keyweir_version, `${status.backend_mode} Redis`,
    status.policy_enforces === "yes" ? "enforcing" : "nothing is enforced",
    `up ${span(status.keyweir_uptime_in_seconds)}`].join(" · ")]);
  fill("notices", [...status.notices ?? []].map(text => element("li", "", text)));
  fill("charts", CHARTS.map(each => chart(each, status.history)));
  // Redrawing would drop the selection of someone who is copying a key or a command.
  if (getSelection().isCollapsed) fill("tables", TABLES.map(each => table(each, status)));
}

async function poll() {
  const status = await fetch("status.json", {signal: AbortSignal.timeout(5000)})
    .then(response => response.json()).catch(() => null);
  setTimeout(poll, 1000);
  document.body.classList.toggle("stale", !status);
  if (status) show(status);
  else showState("no answer from the proxy");
}
poll();
