"""A cached model's short name is its hub id without the owner, and without -GGUF. Case does not matter."""

import difflib
import re
from dataclasses import replace

from ktransformers.checkpoint.source import layouts
from ktransformers.checkpoint.source.hub_id import AmbiguousError, HubId
from ktransformers.checkpoint.source.inventory import CachedModel

_GGUF_ENDING = re.compile(r"(?<=\w)[-_.]gguf$", re.IGNORECASE)
_SIMILAR, _MAX_SUGGESTIONS, _LEAST_START = 0.75, 3, 6


def name_among(model: CachedModel, models: list[CachedModel]) -> str:
    """Its short name, or its hub id if another model has that name too."""
    short = _short_name(model.hub_id)
    return short if _matches(short, models) == [model] else str(model.hub_id)


def find(text: str, models: list[CachedModel]) -> CachedModel | None:
    """The model that has this short name or hub id."""
    matches = _matches(text, models)
    if matches[1:]:
        names = ", ".join(name_among(model, models) for model in matches)
        raise AmbiguousError(f"{text} fits several downloaded models: {names}. Give one of those names.")
    return matches[0] if matches else None


def in_known_repo(text: str, models: list[CachedModel]) -> HubId | None:
    """The hub id of a revision or a quantization that is not downloaded, from the short name of one that is."""
    if not (wanted := HubId.parse_short(text)):
        return None
    repos = sorted({model.hub_id.repo_id for model in models if _is_in(wanted, model)})
    if repos[1:]:
        raise AmbiguousError(f"{text} fits several repositories: {', '.join(repos)}. Give its whole hub id.")
    return replace(wanted, repo_id=repos[0]) if repos else None


def did_you_mean(text: str, models: list[CachedModel]) -> str:
    """A sentence with a space before it, or nothing."""
    typed, scores = text.lower(), {}
    for model in models:
        name = str(model.hub_id) if "/" in text else name_among(model, models)
        bare = model.hub_id.repo_id.lower(), _short_name(HubId(model.hub_id.repo_id)).lower()
        start = bare[1][: max(_LEAST_START, len(typed) + 1)]  # people leave out the end of a long name
        score = max(difflib.SequenceMatcher(None, typed, own).ratio() for own in (name.lower(), *bare, start))
        if name != text and (score >= _SIMILAR or (len(typed) > 2 and typed in name.lower())):
            scores[name] = score
    best = sorted(scores, key=lambda name: -scores[name])[:_MAX_SUGGESTIONS]
    return f" Did you mean {' or '.join(best)}?" if best else ""


def _short_name(hub_id: HubId) -> str:
    name = hub_id.repo_id.rpartition("/")[2]
    return str(replace(hub_id, repo_id=_GGUF_ENDING.sub("", name) if hub_id.quantization else name))


def _matches(text: str, models: list[CachedModel]) -> list[CachedModel]:
    if not (wanted := HubId.parse(text) or HubId.parse_short(text)):
        return []
    found = [model for model in models if _is_in(wanted, model) and wanted.revision in model.revisions]
    if "/" in wanted.repo_id:  # the cache has a folder for each spelling
        found = [model for model in found if model.hub_id.repo_id == wanted.repo_id] or found
    if not wanted.quantization:  # as in a hub id, safetensors come first
        return [model for model in found if not model.gguf] or found
    return [model for model in found if _has_quantization(model, wanted.quantization, found)]


def _is_in(wanted: HubId, model: CachedModel) -> bool:
    """Whether `wanted` names the model's repository."""
    repo_id = model.hub_id.repo_id.lower()
    name = repo_id.rpartition("/")[2]
    return wanted.repo_id.lower() in (repo_id, name, _GGUF_ENDING.sub("", name) if model.gguf else name)


def _has_quantization(model: CachedModel, quantization: str, others: list[CachedModel]) -> bool:
    """Among all files of its commit, so that Q4_K_XL never comes to mean UD-Q4_K_XL by being deleted."""
    known = layouts.gguf_models(model.repo.file_names(next(iter(model.copies)).name))
    known += [other.gguf for other in others if other.repo is model.repo and other.gguf not in ("", *known)]
    return model.gguf in layouts.with_quantization(known, quantization)
