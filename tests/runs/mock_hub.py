"""The Hugging Face endpoints that a download uses, served in process from local directories."""

import hashlib
import re
from urllib.parse import unquote

import httpx2
from huggingface_hub.errors import OfflineModeIsEnabled

REPOSITORY = "owner/model"


class MockHub:
    def __init__(self):
        self.commits, self.refs, self.is_reachable = {}, {}, True

    def push_commit(self, directory, ref="main"):
        commit = str(len(self.commits) + 1) * 40
        self.commits[commit] = {
            file.relative_to(directory).as_posix(): file.read_bytes()
            for file in directory.rglob("*")
            if file.is_file()
        }
        self.refs[ref] = commit
        return commit

    def handle_request(self, request):
        if not self.is_reachable:
            raise OfflineModeIsEnabled("the mock hub is unreachable")
        route = rf"(?:/api/models)?/{REPOSITORY}(?:/(\w+)/([^/]+)/?(.*))?"
        match = re.fullmatch(route, request.url.raw_path.decode().partition("?")[0])
        if not match:
            return httpx2.Response(404)
        endpoint, revision, name = (unquote(group or "") for group in match.groups())
        commit = self.refs.get(revision or "main", revision)
        files = self.commits[commit]
        hashes = {path: hashlib.sha1(content).hexdigest() for path, content in files.items()}
        if endpoint == "tree":
            entries = [
                {"type": "file", "path": path, "size": len(content), "oid": hashes[path]}
                for path, content in files.items()
            ]
            return httpx2.Response(200, json=entries)
        if endpoint == "resolve":
            headers = {"ETag": hashes[name], "X-Repo-Commit": commit}
            return httpx2.Response(200, headers=headers, content=files[name])
        return httpx2.Response(200, json={"id": REPOSITORY, "sha": commit})
