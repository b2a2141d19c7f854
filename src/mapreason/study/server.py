"""Running the study page on a background thread."""

import errno
import logging
import socket
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from .._io.errors import InputError
from .answers import export_crowd
from .auth import Auth
from .database import recall, remember
from .forms import Form
from .opening import Opened, file_to_serve, open_study, where_to_serve
from .settings import Study, is_loopback
from .store import Store

_running: dict[Path, "Server"] = {}


class Server:
    """A running study page, made by `serve`.

    `url` is its address, and `reach` says who can open that. `links` maps each person to a personal link, and is empty
    unless the study is shared or the researcher has made one. `researcher_link` opens the page of everyone's progress.
    `crowd_link` is what a recruiting platform is given, or "". `database` is the study's file. `form` and `settings`
    are what is served, and `unapplied` names the given settings that the study, being fixed, did not take.
    """

    def __init__(self, store: Store, listener: socket.socket, opened: Opened) -> None:
        import uvicorn

        from .app import build_app

        settings = self.settings = opened.settings
        self.database, self.form, self.unapplied = store.path, opened.form, opened.unapplied
        self._port: int = listener.getsockname()[1]
        self._auth, root = Auth(store), address(settings, self._port)
        self.url = f"{root}{self._auth.passage}/" if self._auth.passage else root
        self.researcher_link, self.reach = f"{root}researcher#{self._auth.researcher}", reach(settings, self._port)
        name = settings.crowd and settings.crowd.id_parameter
        self.crowd_link = f"{root}?{name}={{{{%{name}%}}}}" if name else ""
        self.places = store.places
        config = uvicorn.Config(
            build_app(store, self._auth, {"url": self.url, "reach": self.reach, "crowd_link": self.crowd_link}),
            log_config=None,
            access_log=False,
            server_header=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=3,
        )
        self._uvicorn = uvicorn.Server(config)
        self._stopped = threading.Event()
        threading.Thread(target=self._run, args=(store, listener), name="study page", daemon=True).start()
        while not self._uvicorn.started:
            if self._stopped.wait(0.01):
                raise RuntimeError("the study page stopped while starting")

    @property
    def links(self) -> dict[str, str]:
        return {person: f"{self.url}#{token}" for person, token in self._auth.links.copy().items()}

    def _run(self, store: Store, listener: socket.socket) -> None:
        try:
            self._uvicorn.run([listener])
        finally:
            listener.close()
            try:
                store.close()
                export_crowd(store.path)
            except (InputError, OSError) as error:
                logging.getLogger(__name__).warning("%s", error)
            finally:
                self._stopped.set()

    def stop(self) -> None:
        """Finish the requests in hand and free the port. Harmless if already stopped."""
        self._uvicorn.should_exit = True
        self._stopped.wait()

    def wait(self) -> None:
        """Serve until `stop` or Ctrl-C, and return normally after either."""
        with suppress(KeyboardInterrupt):
            while not self._stopped.is_set():
                time.sleep(0.1)
        self.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        # No links: a notebook would save them in its output.
        return f"<study page {'stopped' if self._stopped.is_set() else 'at ' + self.url}>"


def serve(
    task: Form | None, database: Path | str, settings: Study | None = None, seed: int = 0, new: bool = False
) -> Server:
    """Start the page and return once it is listening. Answers go to `database`, and to the CSV of the same name.

    The first start begins a study, and fixes its items, images and settings. Later starts open that study, even with
    no `task`, and log what they could not apply. With `new`, another is begun in a file beside it, and is the one that
    is opened from then on. Settings that say where it is served stay as they were last set.
    A page that this process already serves from that database is replaced, so a notebook cell can be run again.
    """
    given, first = settings or Study(), Path(database).resolve()
    database, number = file_to_serve(task, Path(database), new)
    earlier, settings = _running.get(first), where_to_serve(database, given)
    port = settings.port
    if earlier is not None and not earlier._stopped.is_set() and port in (0, earlier._port):
        port = earlier._port  # pages that are open carry on
        earlier.stop()
    with ExitStack() as on_failure:
        listener = on_failure.enter_context(
            _listen(settings.host, port) if port else _any_port(settings.host, database)
        )
        opened = open_study(task, database, number, given, seed)
        store = Store(database, opened.form, opened.settings, opened.seed)
        on_failure.callback(store.close)
        if not settings.port:
            remember(database, "port", listener.getsockname()[1])
        server = _running[first] = Server(store, listener, opened)
        on_failure.pop_all()
    if earlier is not None:
        earlier.stop()
    for note in opened.notes:
        logging.getLogger(__name__).warning("%s", note)
    return server


def address(settings: Study, port: int) -> str:
    """Where people find the page."""
    host = socket.gethostname() if settings.host in ("0.0.0.0", "::") else settings.host
    return settings.public_url or f"http://{f'[{host}]' if ':' in host else host}:{port}/"


def reach(settings: Study, port: int) -> str:
    """Who can open the links, and what to set if that is too few."""
    host = urlsplit(address(settings, port)).hostname or ""
    if is_loopback(host):
        return (
            "Only this computer can open these links. To share them, set study.host=0.0.0.0 on a network that you "
            "trust, or study.public_url to the address of a tunnel or proxy."
        )
    if settings.public_url:
        return f"The links work wherever {settings.public_url} leads to port {port} of this computer."
    return (
        f"The links work for whoever can reach {host}. If others cannot, set study.public_url to an address that works."
    )


def _any_port(host: str, database: Path) -> socket.socket:
    """The one that this study had last, if it is free, so that people's links still work."""
    with suppress(InputError):
        return _listen(host, recall(database, "port", 0))
    return _listen(host, 0)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InputError(
                f"port {port} on {host} is in use, perhaps by a study that is still running; "
                "stop that, or set study.port to another number"
            ) from None
        raise InputError(
            f"cannot listen on {host}:{port} ({error.strerror}); check study.host and study.port"
        ) from None
    # asyncio leaves Nagle's algorithm on for a socket that it is handed, which holds each reply back 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
