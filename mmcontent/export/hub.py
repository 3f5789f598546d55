"""Pushing an export to the Hugging Face hub."""

from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi, get_token
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from mmcontent.utils.errors import UserError, first_line

CAUSES = {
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


def push(folder: Path, repo: str, public: bool) -> str:
    """Upload the folder's files in one commit, and return its address."""
    intact = f"The export in {folder} is whole; run the command again to push it."
    if not get_token():
        raise UserError(f"Cannot push to {repo}: there is no token. Run `hf auth login`, or set HF_TOKEN. {intact}")
    api = HfApi()
    try:
        api.create_repo(repo, private=not public, exist_ok=True)
        if not public and not api.model_info(repo).private:
            raise UserError(f"{repo} exists and is public. Add --public, or choose another name. {intact}")
        files = [CommitOperationAdd(path.name, path) for path in sorted(folder.iterdir())]
        return api.create_commit(repo, files, commit_message="Add a model exported by mmcontent").commit_url
    except UserError:
        raise
    except Exception as error:  # the client wraps those of its HTTP library and of its upload threads
        raise UserError(f"Cannot push to {repo}: {_cause(error)}. {intact}") from None


def _cause(error: BaseException) -> str:
    if status := getattr(getattr(error, "response", None), "status_code", None):
        return CAUSES.get(status, f"the hub answered {status} ({first_line(error)})")
    if any(kind.__name__ == "TransportError" for kind in type(error).__mro__) or isinstance(error, ConnectionError):
        return f"the connection failed ({first_line(error)}). Check your network"
    return _cause(error.__cause__) if error.__cause__ else first_line(error)
