"""Functions that read and check a report page in the browser."""

from tests.browsing import FIND_LOW_CONTRAST_TEXTS, FIND_OVERFLOWING_ELEMENTS

PHONE = {"viewport": {"width": 390, "height": 800}}
A4_PAGE = {"viewport": {"width": 688, "height": 1000}}


def read_table_rows(page, selector):
    script = "all => all.map((row) => [...row.cells].map((cell) => cell.innerText))"
    return page.eval_on_selector_all(f"{selector} tbody tr", script)


def find_layout_problems(open_page, path):
    paper = open_page(path, **A4_PAGE)
    paper.emulate_media(media="print")
    phone = open_page(path, **PHONE)
    return (
        paper.evaluate(FIND_OVERFLOWING_ELEMENTS, False)
        + phone.evaluate(FIND_OVERFLOWING_ELEMENTS, True)
        + phone.evaluate(FIND_LOW_CONTRAST_TEXTS)
    )
