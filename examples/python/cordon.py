"""A client of Cordon's sandbox routes that uses only the standard library."""

import http.client
import json
import urllib.parse


class Refusal(Exception):
    """The server's answer to a request that it did not carry out."""

    def __init__(self, status, body):
        self.status, self.code = status, body["code"]
        fix = f"; {body['fix']}" if body.get("fix") else ""
        super().__init__(f"{self.code}: {body.get('message', '')}{fix}")


class Client:
    """Acts with one token. It follows no redirect, and never repeats a request."""

    def __init__(self, url, token):
        self._url, self._token = urllib.parse.urlsplit(url), token
        if self._url.scheme != "https" and self._url.hostname not in ("127.0.0.1", "::1", "localhost"):
            raise ValueError("off loopback, the URL must be https")

    def request(self, method, path, body=None):
        kind = http.client.HTTPSConnection if self._url.scheme == "https" else http.client.HTTPConnection
        connection = kind(self._url.netloc)
        try:
            headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
            connection.request(method, self._url.path.rstrip("/") + path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            answer = json.load(response)
        finally:
            connection.close()
        if response.status // 100 == 2:
            return answer
        if isinstance(answer, dict) and "code" in answer:
            raise Refusal(response.status, answer)
        raise ValueError(f"the answer, HTTP {response.status}, is not Cordon's")

    def provision(self, **recipe):
        """Leases a sandbox. A recipe may have contract, resources and ttl."""
        return Sandbox(self, self.request("POST", "/v1/sandboxes", recipe)["id"])

    def sandboxes(self):
        return self.request("GET", "/v1/sandboxes")["sandboxes"]


class Sandbox:
    def __init__(self, client, id):
        self.id, self._client = id, client
        self._path = "/v1/sandboxes/" + urllib.parse.quote(id, safe="")

    def tools(self):
        return self._client.request("GET", self._path + "/tools")["tools"]

    def execute(self, name, input):
        """Returns text for a model. A failure is text too: "error (LAYER): message"."""
        try:
            return self._client.request("POST", self._path + "/execute", {"name": name, "input": input})["output"]
        except (Refusal, OSError, http.client.HTTPException, ValueError, KeyError, TypeError) as error:
            if not isinstance(error, Refusal) or error.status // 100 != 4:
                return f"error (transport): {error}; the call may have run, so check before you repeat it"
            layer = "credential" if error.status == 401 else "sandbox" if error.code == "NOT_FOUND" else "policy"
            return f"error ({layer}): {error}"

    def diff(self):
        return self._client.request("GET", self._path + "/diff")

    def close(self, discard=False):
        """Ends the sandbox. Unless discarded, its changes stay for `cordon apply RUN`."""
        return self._client.request("DELETE", self._path + ("?discard=true" if discard else ""))
