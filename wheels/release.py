"""Publishing on GitHub, through its `gh` command."""

import json
import os

from doctor import matrix
from wheels.index import Link, local_links
from wheels.process import run
from wheels.targets import RELEASE, ROOT, TARGETS, WHEELHOUSE, Failure


def check_tag(tag: str) -> None:
    if tag != f"v{RELEASE}":
        raise Failure(f"The tag is {tag}, but pyproject.toml's version is {RELEASE}. Tag that commit v{RELEASE}.")
    if matrix.INDEX is None:
        raise Failure("Set `index` in wheels/matrix.json to the repository's Pages address, for the doctor to print.")


def publish(tag: str) -> None:
    check_tag(tag)
    names = [target.file_name(torch) for target in TARGETS for torch in target.torches]
    files = [WHEELHOUSE / name for name in (*names, f"ktransformers-{RELEASE}.tar.gz")]
    if missing := [file.name for file in files if not file.exists()]:
        raise Failure(f"The release lacks {len(missing)} files, such as {missing[0]}. Run `nox -s wheels sdist`.")
    _gh("release", "create", tag, "--verify-tag", "--generate-notes", *files)


def released_links() -> list[Link]:
    """The wheels of every release, so that an old pin keeps working."""
    pages = json.loads(_gh("api", "--paginate", "--slurp", "repos/{owner}/{repo}/releases"))
    assets = [asset for page in pages for release in page if not release["draft"] for asset in release["assets"]]
    built, links = {link.name: link.sha256 for link in local_links(WHEELHOUSE)}, []
    for asset in (asset for asset in assets if asset["name"].endswith(".whl")):
        kind, _, sha256 = (asset.get("digest") or "").partition(":")
        if kind != "sha256" or built.get(asset["name"], sha256) != sha256:
            raise Failure(f"GitHub's hash of {asset['name']} is missing, or not the built wheel's. Upload it again.")
        links.append(Link(asset["name"], sha256, asset["browser_download_url"]))
    return links


def _gh(*arguments: object) -> str:
    return run("gh", *arguments, env=os.environ, cwd=ROOT)
