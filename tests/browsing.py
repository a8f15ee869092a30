"""Layout checks for the browser tests, and a skip condition for tests that need external programs."""

import os
from pathlib import Path

import pytest

AXE_CORE = Path(__file__).parents[1] / "node_modules/axe-core/axe.min.js"
HTML_LABEL = "</script><img src=x onerror=alert(1)><b>$&{{7*7}}"

# Returns the texts whose contrast ratio with their background is below WCAG's minimum of 4.5.
FIND_LOW_CONTRAST_TEXTS = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const computeLuminance = (colours) => {
    for (const colour of ["white", ...colours]) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((x) => x / 255)
      .map((x) => (x <= 0.04045 ? x / 12.92 : ((x + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const getBackgrounds = (node) =>
    (node ? [...getBackgrounds(node.parentElement), getComputedStyle(node).backgroundColor] : []);
  const texts = [...document.body.querySelectorAll(":not(script, noscript)")]
    .filter((node) => [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim()));
  return texts.filter((node) => {
    const backgrounds = getBackgrounds(node);
    const ratio = computeLuminance(backgrounds) / computeLuminance([...backgrounds, getComputedStyle(node).color]);
    return Math.max(ratio, 1 / ratio) < 4.5;
  }).map((node) => node.textContent);
}"""

# Returns the elements that overflow the viewport or are clipped. `allowScrolling` exempts scrollable containers.
FIND_OVERFLOWING_ELEMENTS = """(allowScrolling) => [...document.querySelectorAll("main *")].filter((node) => {
  if (allowScrolling && node.parentElement.closest(".scrolls")) return false;
  const box = node.getBoundingClientRect();
  const isClipped = node.matches("td, th, button") && node.scrollWidth > node.clientWidth + 1;
  return box.width && (box.left < 0 || box.right > innerWidth + 1 || isClipped);
}).map((node) => node.outerHTML.slice(0, 80))"""


def require_program(is_available, description):
    """Skip the test unless `is_available` is true or RULEMINE_NEEDS_PROGRAMS is set."""
    if not is_available and not os.environ.get("RULEMINE_NEEDS_PROGRAMS"):
        pytest.skip(f"needs {description}")


def find_accessibility_violations(page):
    """Return the id and the first element of each rule of axe-core that `page` violates."""
    require_program(AXE_CORE.exists(), "axe-core, from npm install")
    page.evaluate(AXE_CORE.read_text("utf-8"))
    violations = page.evaluate("axe.run({ resultTypes: ['violations'] }).then((results) => results.violations)")
    return [(violation["id"], violation["nodes"][0]["html"]) for violation in violations]


def normalize_whitespace(text):
    return " ".join(text.split())
