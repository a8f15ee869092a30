"""An interactive report in one HTML file, which works offline."""

from rulemine._utils.messages import require_extra

require_extra("plot", "jinja2")
require_extra("plot", "matplotlib")

from rulemine.report._write import write

__all__ = ["write"]
