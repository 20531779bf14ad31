"""Names of repositories on the Hugging Face Hub, and downloads from them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from wavesearch.errors import RunError
from wavesearch.files import get_packaged_path

_REPO_ID = r"(?a:\w[\w.-]*/\w[\w.-]*)"
_HUB_NAME = re.compile(rf"(?P<repo>{_REPO_ID})(/(?P<file>[\w./-]+\.pt))?(@(?P<revision>\S+))?")


def is_repo_id(name: str) -> bool:
    """Return whether `name` has the form OWNER/NAME."""
    return re.fullmatch(_REPO_ID, name) is not None


@dataclass(frozen=True)
class HubName:
    """A name of the form OWNER/NAME[/FILE.pt][@REVISION]."""

    repo: str
    file: str | None
    revision: str | None

    @classmethod
    def parse(cls, name: str | Path, revision: str | None = None) -> HubName | None:
        """Return the parsed `name`, or None if it is local.

        Without a revision, a name that begins with a local directory is local, so that a mistyped
        path never downloads another user's repository.
        """
        match = _HUB_NAME.fullmatch(name) if isinstance(name, str) else None
        if match is None and revision:
            raise RunError(f"{name} is not OWNER/NAME on the Hub. Omit the revision {revision!r}.")
        if match is None:
            return None
        hub_name = cls(match["repo"], match["file"], revision or match["revision"])
        if revision or (hub_name.revision and not Path(name).exists()):
            return hub_name
        owner = hub_name.repo.partition("/")[0]
        base_directories = (".", "runs", get_packaged_path("runs"))
        is_local = owner == "runs" or any(Path(base, owner).is_dir() for base in base_directories)
        return None if is_local or hub_name.repo.endswith(".pt") else hub_name

    def fetch(self, patterns: list[str]) -> Path:
        """Download the files that match `patterns`, and return their directory in the Hub's cache.

        Cached files are also found offline.
        """
        from huggingface_hub import snapshot_download

        with wrap_hub_errors(
            f"There is no run {self.repo!r} here, and downloading it from the Hub failed",
            "Check the name, the revision and the connection; for a private repository, log in "
            "with `hf auth login`.",
        ):
            return Path(
                snapshot_download(self.repo, revision=self.revision, allow_patterns=patterns)
            )


@contextmanager
def wrap_hub_errors(summary: str, hint: str) -> Iterator[None]:
    """Turn a Hub or connection error into a RunError of `summary`, the cause and `hint`."""
    import httpx2
    from huggingface_hub import get_token

    try:
        yield
    # The client raises RuntimeError when the upload of a large file fails.
    except (httpx2.HTTPError, OSError, RuntimeError, ValueError) as error:
        cause = _describe_error(error)
        if isinstance(error, RuntimeError) and error.__cause__:
            cause = f"{cause} ({_describe_error(error.__cause__)})"
        if token := get_token():
            cause = cause.replace(token, "…")
        raise RunError(f"{summary}: {cause}. {hint}") from None


def _describe_error(error: BaseException) -> str:
    """Return one line. An HTTP error's own text is not used, as it may hold a signed URL."""
    text = str(error)
    if (response := getattr(error, "response", None)) is not None:
        text = f"HTTP {response.status_code} {getattr(error, 'server_message', None) or ''}"
    return " ".join(text.split()).rstrip(".") or type(error).__name__
