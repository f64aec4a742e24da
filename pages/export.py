"""The exports: the model or the folder, its locked plan, the command that reproduces it, and a report."""

from components import shell
from components.panels import export
from components.panels.side import overrides

with shell.page("export") as bench:
    export.check_status(bench)
    overrides.warnings(bench.whole)
    if bench.folder:
        export.layout(bench, bench.folder)
    export.downloads(bench)
    export.offer_fusing(bench)
    export.to_path(bench)
    export.command(bench)
    export.node_lists(bench)
