"""Pushing an export to the Hugging Face hub."""

import tempfile
from collections.abc import Collection
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from mmcontent.export.folder import CARD_FILE, LISTING_FILE, Listing
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.hashing import file_digest

STATUS_CAUSES = {
    401: "the hub does not accept your token. Log in again with `hf auth login`",
    403: "your token may not write there. Use a write token, and a name under your account",
    429: "the hub is limiting your requests. Wait a few minutes",
}


def require_repo_id(repo: str) -> None:
    try:
        validate_repo_id(repo)
        is_valid = "/" in repo
    except HFValidationError:
        is_valid = False
    if not is_valid:
        raise UserError(f"'{repo}' is not a repository's name. Write it as OWNER/NAME.")


def push(folder: Path, repo: str, public: bool, overwrite: bool = False) -> str:
    """Upload an export's files in one commit, and return its address.

    The commit also deletes what an earlier export listed and this one lacks. Other files stay. A card that was
    edited on the hub is replaced only with `overwrite`.
    """
    intact = f"The export in {folder} is whole; run the command again to push it."
    if not get_token():
        raise UserError(f"Cannot push to {repo}: there is no token. Run `hf auth login`, or set HF_TOKEN. {intact}")
    api = HfApi()
    listing = Listing.read(folder)
    try:
        api.create_repo(repo, private=not public, exist_ok=True)
        remote = api.model_info(repo)
        if not public and not remote.private:
            raise UserError(f"{repo} exists and is public. Add --public, or choose another name. {intact}")
        remote_files = {sibling.rfilename for sibling in remote.siblings or ()}
        earlier, card_digest = _earlier_export(api, repo, remote_files)
        is_edited = CARD_FILE in earlier.digests and card_digest not in (None, earlier.digests[CARD_FILE])
        if is_edited and not overwrite:
            raise UserError(f"{CARD_FILE} of {repo} has changed since it was pushed. Add --overwrite. {intact}")
        stale = sorted(remote_files.intersection(earlier.files).difference(listing.all_files))
        operations: list[CommitOperationAdd | CommitOperationDelete] = [
            *(CommitOperationAdd(name, folder / name) for name in listing.all_files),
            *(CommitOperationDelete(name) for name in stale),
        ]
        return api.create_commit(repo, operations, commit_message="Add a model exported by mmcontent").commit_url
    except UserError:
        raise
    except Exception as error:  # the client wraps those of its HTTP library and of its upload threads
        raise UserError(f"Cannot push to {repo}: {_cause(error)}. {intact}") from None


def _earlier_export(api: HfApi, repo: str, remote_files: Collection[str]) -> tuple[Listing, str | None]:
    """The listing of the export that a repository holds, and the digest of its card as it is now."""
    if LISTING_FILE not in remote_files:
        return Listing(), None
    with tempfile.TemporaryDirectory() as cache:
        listing = Listing.read(Path(api.hf_hub_download(repo, LISTING_FILE, cache_dir=cache)).parent)
        if CARD_FILE not in remote_files:
            return listing, None
        return listing, file_digest(Path(api.hf_hub_download(repo, CARD_FILE, cache_dir=cache)))


def _cause(error: BaseException) -> str:
    if status := getattr(getattr(error, "response", None), "status_code", None):
        return STATUS_CAUSES.get(status, f"the hub answered {status} ({first_line(error)})")
    if any(kind.__name__ == "TransportError" for kind in type(error).__mro__) or isinstance(error, ConnectionError):
        return f"the connection failed ({first_line(error)}). Check your network"
    return _cause(error.__cause__) if error.__cause__ else first_line(error)
