"""The queries of the Grafana dashboards, as Grafana would send them."""

import json
import re

from pipeline.paths import shipped


def queries(db, **wanted):
    """Each with its title. A variable takes the value that is wanted, or else the first that its query gives."""
    for path in sorted(shipped("sql").glob("dashboards/*.json")):
        dashboard, chosen = json.loads(path.read_text()), {}

        def expand(query, chosen=chosen):
            query = query.replace("$__timeFilter(time)", "time BETWEEN now() - interval '90 days' AND now()")
            return re.sub(r"\$\{(\w+):sqlstring}", lambda found: "'" + chosen[found[1]].replace("'", "''") + "'", query)

        for variable in dashboard["templating"]["list"][1:]:
            yield f"{path.stem}: ${variable['name']}", expand(variable["query"])
            first = db.column(expand(variable["query"]))[0]
            chosen[variable["name"]] = str(wanted.get(variable["name"], first))
        for panel in dashboard["panels"]:
            yield f"{path.stem}: {panel['title']}", expand(panel["targets"][0]["rawSql"])
