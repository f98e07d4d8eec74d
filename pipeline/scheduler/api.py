"""The REST API of the Airflow that `up` runs."""

import json
from typing import Any

import httpx

from pipeline.errors import SetupError
from pipeline.scheduler import settings


class Api:
    def __init__(self, url: str, password: str | None = None) -> None:
        self._client = httpx.Client(base_url=url, timeout=60, trust_env=False)
        password = password or json.loads(settings.password_file().read_text())[settings.USER]
        token = self._send("POST", "/auth/token", json={"username": settings.USER, "password": password})
        self._client.headers["Authorization"] = f"Bearer {token['access_token']}"

    def get(self, path: str, **query: Any) -> Any:
        return self._send("GET", f"/api/v2/{path}", params=query)

    def send(self, method: str, path: str, **body: Any) -> Any:
        return self._send(method, f"/api/v2/{path}", json=body)

    def pools(self) -> dict[str, int]:
        return {pool["name"]: pool["slots"] for pool in self.get("pools", limit=100)["pools"]}

    def set_pool(self, name: str, slots: int) -> None:
        pool = {"name": name, "slots": slots, "description": "One slot for each GPU."}
        self.send(
            "PATCH", "pools", actions=[{"action": "create", "entities": [pool], "action_on_existence": "overwrite"}]
        )

    def _send(self, method: str, path: str, **options: Any) -> Any:
        try:
            reply = self._client.request(method, path, **options)
        except httpx.TransportError as error:
            raise SetupError(f"Airflow does not answer at {self._client.base_url}: {error}") from None
        if reply.is_error:
            raise SetupError(f"Airflow answered {reply.status_code} to {method} {path}: {reply.text[:500]}")
        return reply.json() if reply.content else None
