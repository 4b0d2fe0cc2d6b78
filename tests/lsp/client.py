"""An editor, as far as the tests need one: JSON-RPC over a real server's standard streams."""

import json
import re
import subprocess
import sys
from itertools import count
from queue import Queue
from threading import Thread

NASDSL = "from nasdsl.cli import main; main()"
PATIENCE = 60


def position(text, offset, encoding="utf-16"):
    *above, line = re.split("\r\n|\r|\n", text[:offset])
    column = len(line.encode()) if encoding == "utf-8" else len(line.encode("utf-16-le")) // 2
    return {"line": len(above), "character": column}


def covered(text, span):
    """The text in a range, counted in UTF-16 units."""
    lines = [line.encode("utf-16-le") for line in re.findall(".*?(?:\r\n|\r|\n|$)", text)]
    start, end = (
        sum(map(len, lines[: at["line"]])) + 2 * at["character"]
        for at in (span["start"], span["end"])
    )
    return b"".join(lines)[start:end].decode("utf-16-le")


class Editor:
    def __init__(self, *flags, encoding="utf-16", stderr=None):
        command = [sys.executable, *flags, "-c", NASDSL, "lsp"]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=stderr)
        self.encoding, self.versions, self.published = encoding, {}, {}
        self._numbers, self._inbox = count(1), Queue()
        self._listener = Thread(target=self._listen, daemon=True)
        self._listener.start()
        capabilities = {"general": {"positionEncodings": [encoding]}}
        self.capabilities = self.request("initialize", capabilities=capabilities)["capabilities"]
        self.notify("initialized")

    def notify(self, method, **params):
        self._send({"method": method, "params": params})

    def request(self, method, **params):
        number = next(self._numbers)
        self._send({"id": number, "method": method, "params": params or None})
        while (message := self._receive()).get("id") != number:
            pass
        assert "error" not in message, message
        return message["result"]

    def write(self, uri, text):
        """Open the file with this text, or change it to that."""
        document = {"uri": uri, "version": next(self._numbers)}
        if uri in self.versions:
            changes = [{"text": text}]
            self.notify("textDocument/didChange", textDocument=document, contentChanges=changes)
        else:
            document |= {"languageId": "nas", "text": text}
            self.notify("textDocument/didOpen", textDocument=document)
        self.versions[uri] = document["version"]

    def close(self, uri):
        del self.versions[uri]
        self.published.pop(uri, None)
        self.notify("textDocument/didClose", textDocument={"uri": uri})

    def diagnostics(self, uri):
        """The next that are published for the file's latest text."""
        while uri not in self.published or self.published[uri].get("version") != self.versions.get(
            uri
        ):
            self._receive()
        return self.published.pop(uri)["diagnostics"]

    def ask(self, method, uri, marked):
        """Write the text, and ask about the place of its `§`."""
        self.write(uri, marked.replace("§", ""))
        return self.ask_at(method, uri, position(marked, marked.index("§"), self.encoding))

    def ask_at(self, method, uri, at):
        return self.request(f"textDocument/{method}", textDocument={"uri": uri}, position=at)

    def quit(self):
        with self.process:
            self.request("shutdown")
            self._send({"method": "exit"})
            self.process.stdin.close()
            self._listener.join(PATIENCE)
        return self.process.returncode

    def _send(self, message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def _listen(self):
        stream = self.process.stdout
        while headers := b"".join(iter(lambda: stream.readline().strip(), b"")):
            self._inbox.put(json.loads(stream.read(int(re.search(rb"Length: (\d+)", headers)[1]))))
        self._inbox.put(None)

    def _receive(self):
        message = self._inbox.get(timeout=PATIENCE)
        assert message is not None, "the server ended"
        assert message.get("method") != "window/showMessage", message
        if message.get("method") == "textDocument/publishDiagnostics":
            self.published[message["params"]["uri"]] = message["params"]
        return message
