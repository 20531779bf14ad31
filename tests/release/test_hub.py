"""The real Hub client, against a loopback server."""

import base64
import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
import torch
import yaml

from wavesearch.networks.published.config import PublishedConfig
from wavesearch.networks.published.model import WaveTransformer
from wavesearch.runs.hub import HubName

TOKEN = "hf_dummyTokenOfTheTests"
LOAD_PROGRAM = """
import sys, wavesearch as ws
planner = ws.load_planner(sys.argv[1], revision=(sys.argv[2:] or [None])[0])
print(planner.name, planner.route(ws.Map.from_mask([[0] * 9]), (0, 0), (0, 8)).status)
"""


class HubServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.created_repos, self.failure_mode, self.request_count = {}, [], None, 0

    def add_commit(self, files):
        sha = f"{len(self.commits) + 1:040x}"
        self.commits[sha] = files
        return sha


class HubHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        self.server.request_count += 1

    def respond(self, body, status=200, **headers):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(content)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if hub.failure_mode == "reject":
            self.respond({"error": f"{self.headers['Authorization']} may not write"}, 403)
        elif self.path == "/api/repos/create":
            hub.created_repos.append(json.loads(body))
            self.respond({"url": f"{hub.url}/owner/net"})
        elif "/preupload/" in self.path:
            mode = "lfs" if hub.failure_mode == "lfs" else "regular"
            upload = {"uploadMode": mode, "shouldIgnore": False}
            self.respond(
                {"files": [{"path": file["path"]} | upload for file in json.loads(body)["files"]]}
            )
        elif self.path.endswith("/objects/batch"):
            actions = {"actions": {"upload": {"href": f"{hub.url}/storage?signature=secret"}}}
            self.respond({"objects": [item | actions for item in json.loads(body)["objects"]]})
        elif "/commit/" not in self.path:
            self.respond({})
        elif hub.failure_mode != "drop":
            uploads = [line["value"] for line in map(json.loads, body.splitlines())][1:]
            sha = hub.add_commit(
                {file["path"]: base64.b64decode(file["content"]) for file in uploads}
            )
            self.respond({"commitUrl": f"{hub.url}/owner/net/commit/{sha}", "commitOid": sha})

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.respond({"error": "Storage quota exceeded"}, 403)

    def do_GET(self):
        commits, path = self.server.commits, urlsplit(self.path).path
        match = re.search(r"/[0-9a-f]{40}", path)
        sha = match[0][1:] if match else max(commits, default=None)
        if "/owner/net" not in path or sha not in commits:
            return self.respond({"error": "Repository not found"}, 404, X_Error_Code="RepoNotFound")
        files = commits[sha]
        oids = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if "/resolve/" in path:
            name = path.split("/", 5)[5]
            return self.respond(files[name], X_Repo_Commit=sha, ETag=oids[name])
        if "/tree/" in path:
            return self.respond(
                [{"type": "file", "path": n, "size": len(files[n]), "oid": oids[n]} for n in files]
            )
        return self.respond({"id": "owner/net", "sha": sha})

    do_HEAD = do_GET


@pytest.fixture
def hub():
    with HubServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def run_python(hub, tmp_path):
    """Run a program in a subprocess, since the client reads its endpoint on import."""

    def run(program, *arguments, token=TOKEN):
        overrides = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "hf"), "HF_TOKEN": token}
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= overrides | {"HF_HUB_DISABLE_XET": "1", "NO_PROXY": "127.0.0.1"}
        command = [sys.executable, "-c", program, *map(str, arguments)]
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.fixture
def run_command(run_python):
    return partial(run_python, "import wavesearch.cli; wavesearch.cli.main()")


def test_pushed_run_loads_by_name_by_revision_and_offline(
    hub, run_command, run_python, evaluated_run
):
    assert run_command("push", evaluated_run, "owner/net").returncode == 0
    (created,), ((first, files),) = hub.created_repos, hub.commits.items()
    assert created.get("private") is True or created.get("visibility") == "private"
    assert files["model.safetensors"] == (evaluated_run / "model.safetensors").read_bytes()
    assert files["search.gif"].startswith(b"GIF89a")
    assert not any(TOKEN.encode() in content for content in files.values())
    card = files["README.md"].decode()
    results = yaml.safe_load(card.split("---\n")[1])["model-index"][0]["results"]
    assert [result["metrics"][0]["value"] for result in results] == [100, 100]
    assert 'load_planner("owner/net")' in card

    assert run_python(LOAD_PROGRAM, "owner/net").stdout.split() == ["owner/net", "found"]
    saving = run_command("eval", "owner/net", "--save")
    assert (saving.returncode, "--out" in saving.stderr) == (2, True)
    hub.add_commit(files | {"model.safetensors": b"broken"})
    assert "corrupt" in run_python(LOAD_PROGRAM, "owner/net").stderr
    assert run_python(LOAD_PROGRAM, "owner/net", first).stdout.split() == ["owner/net", "found"]
    hub.add_commit(files)
    run_python(LOAD_PROGRAM, "owner/net")
    hub.shutdown(), hub.server_close()
    assert run_python(LOAD_PROGRAM, "owner/net").stdout.split() == ["owner/net", "found"]


def test_failed_push_prints_cause_and_retry_succeeds(hub, run_command, evaluated_run):
    without_token = run_command("push", evaluated_run, "owner/net", token="")
    assert (without_token.returncode, "hf auth login" in without_token.stderr) == (2, True)
    dry_run = run_command("push", evaluated_run, "owner/net", "--dry-run", token="")
    assert (dry_run.returncode, "model.safetensors" in dry_run.stdout, hub.request_count) == (
        0,
        True,
        0,
    )
    for hub.failure_mode in ("reject", "drop", "lfs"):
        failed = run_command("push", evaluated_run, "owner/net")
        assert (failed.returncode, "Traceback" in failed.stderr) == (2, False)
        assert "The push to owner/net failed" in failed.stderr.splitlines()[-1]
        assert TOKEN not in failed.stderr
    assert "HTTP 403" in failed.stderr
    assert "signature" not in failed.stderr
    hub.failure_mode = None
    assert run_command("push", evaluated_run, "owner/net", "--public").returncode == 0
    assert not hub.created_repos[-1].get("private")
    assert hub.created_repos[-1].get("visibility") != "private"
    assert len(hub.commits) == 1


def test_repository_of_published_checkpoints_loads_by_file_name(hub, run_python, tmp_path):
    model = WaveTransformer(
        config := PublishedConfig(window=32, patch=16, width=12, depth=1, heads=2)
    )
    model_config = {"img_size": 32, "patch_size": 16, "n_embd": 12, "enc_n_layer": 1, "n_head": 2}
    model_config["rel_pos_max_offset"] = config.max_offset
    torch.save(
        {"model_state_dict": model.state_dict(), "model_config": model_config}, tmp_path / "file"
    )
    content = (tmp_path / "file").read_bytes()
    program = (
        "import sys, wavesearch as ws; print(ws.load_planner(sys.argv[1], engine='torch').name)"
    )
    hub.add_commit({"wave.pt": content, "config.json": b"{}"})
    assert run_python(program, "owner/net").stdout == "wave\n"
    hub.add_commit({"wave.pt": content, "other.pt": content})
    assert "owner/net/other.pt, owner/net/wave.pt" in run_python(program, "owner/net").stderr
    assert run_python(program, "owner/net/other.pt").stdout == "other\n"


def test_unknown_repository_exits_with_code_2(run_command):
    failed = run_command("eval", "owner/nothing")
    assert (failed.returncode, "no run 'owner/nothing'" in failed.stderr) == (2, True)


def test_mistyped_path_is_not_parsed_as_hub_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trials").mkdir()
    for name in ("runs/typo", "trials/typo", "./a/b", "/a/b", "a/b/c", "gone/x.pt", tmp_path / "a"):
        assert HubName.parse(name) is None
    assert HubName.parse("trials/net@main") == HubName("trials/net", None, "main")
