"""Upload an exported folder. huggingface_hub finds the token, and it never passes through here."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from xlmindic.core.errors import XlmindicError
from xlmindic.hub.files import files_in

_LOG_IN = "Run `hf auth login`, or set HF_TOKEN, with a token that may write."
_TOKEN = re.compile(r"(?<=Bearer )\S+|hf_\w{16,}")


@dataclass(frozen=True)
class Repository:
    id: str  # OWNER/NAME
    public: bool


def check_repository(name: str, public: bool) -> Repository:
    """Refuses what would fail, or be published unasked, after the work. It changes nothing on the Hub."""
    try:
        huggingface_hub.utils.validate_repo_id(name)
    except errors.HFValidationError:
        raise XlmindicError(f"'{name}' cannot name a repository. Write OWNER/NAME.") from None
    api = huggingface_hub.HfApi()
    with _explained("the Hub did not accept the token", _LOG_IN):
        account = api.whoami()
    if account.get("auth", {}).get("accessToken", {}).get("role") == "read":
        raise XlmindicError(f"the Hub token may only read. {_LOG_IN}")
    owners = [account["name"], *(organisation["name"] for organisation in account.get("orgs", []))]
    full_name = name if "/" in name else f"{owners[0]}/{name}"
    if full_name.split("/")[0].lower() not in map(str.lower, owners):
        raise XlmindicError(f"the Hub token cannot write to {full_name}. It can to: {', '.join(owners)}.")
    repository = Repository(full_name, public)
    _check_visibility(api, repository)
    return repository


def push(folder: Path, repository: Repository) -> str:
    """All of the folder's files in one commit. Returns the repository's address."""
    api = huggingface_hub.HfApi()
    _check_visibility(api, repository)
    files = [huggingface_hub.CommitOperationAdd(*each) for each in files_in(folder).items()]
    remedy = "The exported folder is complete. Run the command again."
    with _explained(f"the upload to {repository.id} failed", remedy):
        api.create_repo(repository.id, private=not repository.public, exist_ok=True)
        api.create_commit(repository.id, files, commit_message="Export with xlmindic")
    return f"{api.endpoint}/{repository.id}"


def _check_visibility(api: huggingface_hub.HfApi, repository: Repository) -> None:
    """An upload keeps an existing repository's visibility, so that must be the one asked for."""
    with _explained(f"the Hub did not describe {repository.id}", "Check the network and the token."):
        try:
            is_public = not api.model_info(repository.id).private
        except errors.RepositoryNotFoundError:
            return
    if is_public and not repository.public:
        raise XlmindicError(f"{repository.id} exists and is public. Add --public, or name another.")
    if repository.public and not is_public:
        raise XlmindicError(
            f"{repository.id} exists and is private. Change its settings, or leave out --public."
        )


@contextlib.contextmanager
def _explained(what: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except errors.LocalTokenNotFoundError:
        raise XlmindicError(f"there is no Hub token. {_LOG_IN}") from None
    except Exception as error:  # the client raises its own errors and those of its HTTP library
        reason = " ".join(str(error).split()) or type(error).__name__
        raise XlmindicError(f"{what}: {_TOKEN.sub('***', reason)} {remedy}") from None
