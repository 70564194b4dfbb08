"""A model's text: what becomes of its Markdown, and that the rest stays text."""

import re

from markdown_it import MarkdownIt
from playwright.sync_api import expect

from support.browsing import ask

# The page renders these as CommonMark with GitHub's tables does.
STANDARD = [
    "**bold**, *slanted*, _too_, __strong__, ~~gone~~ and `a * <b> * c`",
    "**bold with *both* in it** and *slanted with **both** in it* and **ends *so***",
    "**`a**b`** and ``a ` b``",
    r"snake_case_name, 2 * 3 * 4, \*plain\*, C:\Users and $5 or *$6*",
    "[a **link**](https://example.org/a_(b)) <mailto:me@example.org>",
    "one\n\ntwo\n***\n> quoted\n> - item\n>\n> > deeper",
    "Steps:\n1. one\n   - inner\n   - more\n2. two\n\n   again\n\n- other\n* * *",
    "Code:\n\n    a *b*\n\n      c\n\nafter",
    "7. seven\n8. eight",
    "1. Run:\n   ```sh\n   a\n\n     b\n   ```\n2. Done",
    "````md\n```\n# inner\n```\n````\nafter",
    "```python\nunfinished = '**",
    "text\n| a | b |\n|:-|-:|\n| `x\\|y` | **z** |\n\nafter",
]
# And these as models mean them.
LENIENT = {
    "# One\n## C#": "<h3>One</h3><h4>C#</h4>",
    "1. one\n  - inner": "<ol><li>one<ul><li>inner</li></ul></li></ol>",
    "__init__.py": "__init__.py",
    "- [x] done": "<ul><li>☑ done</li></ul>",
    "**注意：**这里": "<strong>注意：</strong>这里",  # noqa: RUF001
    r"\(a_1 * b_2*\) $x^*_y*$ a*b*c": r"\(a_1 * b_2*\) $x^*_y*$ a*b*c",
    "$$\na\n- b\n$$": "$$\na\n- b\n$$",
    "(See http://example.org/a_b_.html.)": '(See <a href="http://example.org/a_b_.html">http://example.org/a_b_.html</a>.)',
    "a|b\n-|-\n1<br>2|`<br>`": "<table><thead><tr><th>a</th><th>b</th></tr></thead>"
    "<tbody><tr><td>1\n2</td><td><code>&lt;br&gt;</code></td></tr></tbody></table>",
}


def in_page(page, function, argument):
    imports = """const [{ markdown }, { html, update }] = await Promise.all(
        ["markdown", "dom"].map(name => import(`./page/${name}.js`)));"""
    return page.evaluate(f"async argument => {{ {imports} return ({function})(argument) }}", argument)


def essence(markup):
    """Without the wrappers, and the attributes that only concern looks."""
    markup = re.sub(r'<figcaption>.*?</figcaption>| (?!href|start="7)[\w-]+="[^"]*"', "", markup)
    markup = re.sub(r"\n(?=<)|(?<=>)\n", "", markup.replace("s>", "del>"))
    return re.sub(r"</?(p|div|figure)>", "", markup)


def test_markdown(page):
    reference = MarkdownIt("commonmark", {"xhtmlOut": False}).enable(["table", "strikethrough"])
    expected = {text: essence(reference.render(text)) for text in STANDARD} | LENIENT
    found = in_page(page, "texts => texts.map(text => html('div', {}, markdown(text)).innerHTML)", list(expected))
    assert dict(zip(expected, map(essence, found), strict=True)) == expected


def test_a_text_that_grows_looks_as_if_it_came_at_once(page):
    differing = """text => {
        const grown = html("div", {});
        return [...text].map((_, end) => text.slice(0, end + 1)).filter(start => {
            update(grown, markdown(start));
            return !grown.isEqualNode(html("div", {}, markdown(start)));
        });
    }"""
    assert in_page(page, differing, "\n\n".join([*LENIENT, *STANDARD])) == []


def test_a_model_that_repeats_itself_loses_no_text(page):
    texts = [
        f"{mark * 5000}end" for mark in ("> ", "- ", "[", "*a ", "**a `b` ", "_", "a` ``", "[a](", "\\(", " ", "|")
    ]
    ends = in_page(page, "texts => texts.map(text => html('div', {}, markdown(text)).textContent.slice(-3))", texts)
    assert ends == ["end"] * len(texts)


def test_a_models_text_stays_text(page, server):
    kept = (
        "<script>document.title = 'ran'</script> <img src=x onerror=\"document.title = 'ran'\"> &amp; "
        "[a](javascript:alert(1)) [b](JaVaScRiPt:x) [c](data:text/html,x) [d](/status) [e](//example.org)"
    )
    server.model.say(f"<think>{kept}</think>{kept}\n\n![picture]({server.url}/leak)")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    turn = ask(page, kept)
    turn.get_by_text("Reasoning").click()
    expect(turn.get_by_text(kept, exact=True)).to_have_count(3)
    expect(turn.locator("script, img")).to_have_count(0)
    expect(turn.get_by_role("link")).to_have_text(["picture"])
    expect(turn.get_by_role("link")).to_have_attribute("rel", "noopener noreferrer")
    assert (page.title(), f"{server.url}/leak" in requests) == ("ktransformers", False)
